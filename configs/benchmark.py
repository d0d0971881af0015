"""Table 1: every method on the 14 systems. Variants: `:cpu`, `:smoke`."""

from ml_collections import ConfigDict

from configs import studies

METHODS = (
    *("raw", "trend", "autoregression", "filterfm"),
    *(name + suffix for name in studies.EQUATIONS for suffix in ("", "_paper")),
    *("paper_oracle", "paper_causal", *studies.LEARNED, "llmfilter_windows"),
)
_SMOKE = ("raw", "trend", "filterfm", "ekf", "enkf_paper", "paper_oracle", "mestimator")


def get_config(variant: str = "") -> ConfigDict:
    return studies.variants(
        variant, lambda size: {"methods": _SMOKE if size == "smoke" else METHODS}
    )
