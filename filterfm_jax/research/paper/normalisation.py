"""The two ways of normalising the inputs and outputs of the paper's network."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.network.config import PaperConfig

_SMALLEST_STD = 1e-6


class Scaling(NamedTuple):
    """A reversible per-channel normalisation."""

    mean: Float[Array, "#steps channels"]
    std: Float[Array, "#steps channels"]

    def apply(self, x: Array) -> Array:
        return (x - self.mean) / self.std

    def undo(self, x: Array) -> Array:
        return x * self.std + self.mean


def whole_window(x: Float[Array, "steps channels"]) -> Scaling:
    """The oracle protocol's statistics: they see the future, and of the state, the truth."""
    return Scaling(x.mean(0, keepdims=True), jnp.maximum(x.std(0, keepdims=True), _SMALLEST_STD))


def running(readings: Float[Array, "steps channels"]) -> Scaling:
    """The mean and deviation of the readings up to each step; NaN before a channel's first."""
    present = jnp.isfinite(readings)
    first = jnp.take_along_axis(readings, present.argmax(0)[None], axis=0)
    offsets = jnp.where(present, readings - first, 0)
    count = jnp.cumsum(present, axis=0)
    mean = jnp.cumsum(offsets, axis=0) / count
    variance = jnp.cumsum(offsets**2, axis=0) / count - mean**2
    return Scaling(first + mean, jnp.sqrt(jnp.maximum(variance, _SMALLEST_STD**2)))


def scalings(config: PaperConfig, readings: Array, states: Array) -> tuple[Scaling, Scaling]:
    """How the network's inputs and outputs are normalised. Only the oracle looks at `states`."""
    if config.normalisation == "oracle":
        return whole_window(readings), whole_window(states)
    return running(readings), running(readings)
