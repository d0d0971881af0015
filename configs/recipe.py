"""Turns a checked dataclass into the ConfigDict that command-line flags can override."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from filterfm_jax.store.settings import settings_of

if TYPE_CHECKING:
    from ml_collections import ConfigDict

Recipe = TypeVar("Recipe")


def variant_of(variants: Mapping[str, Callable[[], Recipe]], name: str) -> Recipe:
    if name not in variants:
        known = ", ".join(variant for variant in variants if variant)
        raise ValueError(f"There is no variant {name!r} of this config; choose from {known}.")
    return variants[name]()


def choose(variants: Mapping[str, Callable[[], object]], name: str) -> "ConfigDict":
    from ml_collections import ConfigDict  # configs/gpu.py has to load without it.

    return ConfigDict(_plain(variant_of(variants, name)))


def _plain(config: object) -> object:
    if not dataclasses.is_dataclass(config):
        return config
    parts = {name: _plain(value) for name, value in vars(config).items()}
    if dataclasses.is_dataclass(model := getattr(config, "model", None)):
        parts["model"] = settings_of(model, whole=True)
    return parts
