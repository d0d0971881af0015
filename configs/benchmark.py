"""Table 1: every method on the 14 systems. Variants: `:cpu`, `:smoke`.

`:shipped` has only the methods that need no training or tuning, and takes minutes.
"""

from ml_collections import ConfigDict

from configs import studies

METHODS = (
    *("raw", "trend", "autoregression"),
    *(name + suffix for name in studies.EQUATIONS for suffix in ("", "_paper")),
    *(*studies.PAPERS, *studies.LEARNED, "llmfilter_windows"),
)
_SMOKE = ("raw", "trend", "ekf", "enkf_paper", "paper_oracle", "mestimator")


def get_config(variant: str = "") -> ConfigDict:
    methods = {"smoke": _SMOKE, "shipped": ("raw", "trend", *studies.PAPERS, "ekf_paper")}
    return studies.variants(variant, lambda size: {"methods": methods.get(size, METHODS)})
