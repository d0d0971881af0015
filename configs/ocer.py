"""Table 6: more noise than the methods assume. Variants: `:cpu`, `:shipped`, `:smoke`."""

from ml_collections import ConfigDict

from configs import studies

_METHODS = (
    "trend",
    "paper_oracle",
    "paper_causal",
    "enkf_paper",
    "enkfs_paper",
    "hubenkf_paper",
    "ekf",
)
_SYSTEMS = (
    *("tracking", "selkov", "oscillator", "hopf", "lorenz96"),
    *("vl20", "lorenz_uv40", "vanderpol64", "rossler96", "cubic100"),
)


def _changes(size: str) -> dict:
    if size == "smoke":
        return {"methods": _METHODS[:4]}
    if size == "shipped":
        return {"methods": _METHODS[:3], "systems": _SYSTEMS}
    return {"methods": (*_METHODS, "llmfilter_windows"), "systems": _SYSTEMS}


def get_config(variant: str = "") -> ConfigDict:
    return studies.variants(variant, _changes)
