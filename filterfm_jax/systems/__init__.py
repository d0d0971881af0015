"""The paper's 14 benchmark systems, and the simulated data that models train on."""

from filterfm_jax.systems.benchmarks import get, names
from filterfm_jax.systems.system import Run, System

__all__ = ["Run", "System", "get", "names"]
