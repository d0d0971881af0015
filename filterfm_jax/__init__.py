"""FilterFM: one pretrained model that turns a noisy stream into a causal estimate of its state."""

import importlib
from typing import TYPE_CHECKING, Any

from filterfm_jax.contract import Estimate, StateSpaceModel
from filterfm_jax.model.model import Model, load

if TYPE_CHECKING:
    from filterfm_jax import filters, systems
    from filterfm_jax.systems import System
    from filterfm_jax.training.finetune import finetune

__all__ = [
    "Estimate",
    "Model",
    "StateSpaceModel",
    "System",
    "filters",
    "finetune",
    "load",
    "systems",
]


def __getattr__(name: str) -> Any:
    """Loads what filtering does not need on first use, so that filtering starts fast."""
    if name in ("filters", "systems"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "System":
        return importlib.import_module(f"{__name__}.systems").System
    if name == "finetune":
        return importlib.import_module(f"{__name__}.training.finetune").finetune
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
