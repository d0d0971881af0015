"""Figures 11 and 12: patch attention and prototype maps. Variants: `:cpu`, `:smoke`."""

from ml_collections import ConfigDict

from configs import studies


def get_config(variant: str = "") -> ConfigDict:
    return studies.variants(variant, lambda _: {})
