"""Turns a checked TrainConfig into the ConfigDict that command-line flags can override."""

import dataclasses
from collections.abc import Callable, Mapping

from ml_collections import ConfigDict

from filterfm_jax.network.config import settings_of
from filterfm_jax.training.config import TrainConfig


def choose(variants: Mapping[str, Callable[[], TrainConfig]], name: str) -> ConfigDict:
    if name not in variants:
        known = ", ".join(variant for variant in variants if variant)
        raise ValueError(f"There is no variant {name!r} of this config; choose from {known}.")
    config = variants[name]()
    return ConfigDict({**dataclasses.asdict(config), "model": settings_of(config.model)})
