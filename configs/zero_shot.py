"""Flows from unseen base flows; add --config.recordings=FOLDER for real ones. `:cpu`, `:smoke`."""

from ml_collections import ConfigDict

from configs import studies

_METHODS = ("raw", "trend", "autoregression", "paper_oracle", "paper_causal")


def get_config(variant: str = "") -> ConfigDict:
    return studies.variants(
        variant, lambda size: {"methods": _METHODS[: 4 if size == "smoke" else 5]}
    )
