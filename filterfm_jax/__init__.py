"""FilterFM: one pretrained model that turns a noisy stream into a causal estimate of its state."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from filterfm_jax.contract import Estimate, StateSpaceModel
from filterfm_jax.model.model import Model, load

if TYPE_CHECKING:
    from filterfm_jax import filters, systems
    from filterfm_jax.systems import System

__all__ = ["Estimate", "Model", "StateSpaceModel", "System", "filters", "load", "systems"]


def __getattr__(name: str) -> ModuleType | type:
    """Loads the simulators and classical filters on first use, so that filtering starts fast."""
    if name in ("filters", "systems"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "System":
        return importlib.import_module(f"{__name__}.systems").System
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
