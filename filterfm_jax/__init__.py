"""FilterFM: one pretrained model that turns a noisy stream into a causal estimate of its state."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filterfm_jax import filters, systems
    from filterfm_jax.interface.contract import StateSpaceModel
    from filterfm_jax.interface.estimate import Estimate
    from filterfm_jax.learn.adaptation import adapt
    from filterfm_jax.learn.finetuning import finetune
    from filterfm_jax.learn.fitting import fit
    from filterfm_jax.model.assessment import assess
    from filterfm_jax.model.model import Model, load
    from filterfm_jax.systems import System

__all__ = [
    "Estimate",
    "Model",
    "StateSpaceModel",
    "System",
    "adapt",
    "assess",
    "filters",
    "finetune",
    "fit",
    "load",
    "systems",
]

_HOMES = {
    "Estimate": "interface.estimate",
    "StateSpaceModel": "interface.contract",
    "Model": "model.model",
    "load": "model.model",
    "assess": "model.assessment",
    "System": "systems",
    "adapt": "learn.adaptation",
    "finetune": "learn.finetuning",
    "fit": "learn.fitting",
}


def __getattr__(name: str) -> object:
    """Loads each name on first use: JAX alone takes seconds to import."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
