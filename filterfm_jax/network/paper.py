"""The paper's network, whole, and the two ways of normalising its inputs and outputs."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from filterfm_jax.network.config import PaperConfig
from filterfm_jax.network.encoder import EMBEDDING_INIT, Encoder
from filterfm_jax.network.layers import Layer, rematerialised
from filterfm_jax.network.reconstruction import QuantileHead, Reconstruction

_SMALLEST_STD = 1e-6


class Quantiles(NamedTuple):
    prior: Float[Array, "3 steps states"]
    posterior: Float[Array, "3 steps states"]


class PaperNetwork(Layer):
    """Normalised readings of one trajectory to quantiles of its normalised state."""

    config: PaperConfig

    @nn.compact
    def __call__(
        self,
        readings: Float[Array, "steps channels"],
        valid: Bool[Array, "channels"],
        states: int,
        numbers: Int[Array, "channels"] | None = None,
    ) -> Quantiles:
        """`numbers` says which of a system's channels and states these are, if not all."""
        config = self.config
        (steps, channels), length = readings.shape, config.patch_length
        for name, size, limit in (
            ("steps", steps, config.window),
            ("channels", channels, config.max_channels),
            ("states", states, config.max_states),
        ):
            if size > limit:
                raise ValueError(f"This model takes at most {limit} {name}, but was given {size}.")
        readings = jnp.pad(readings, ((0, -steps % length), (0, 0)))

        def table(name: str, rows: int) -> Array:
            return self.param(name, EMBEDDING_INIT, (rows, config.width))

        patches = table("patch", config.window // length)[: len(readings) // length]
        when = patches[:, None] + table("position", length)
        read, asked = (slice(size) if numbers is None else numbers for size in (channels, states))
        memory = Encoder(config, name="encoder")(readings, valid, when, read)

        identity = table("state", config.max_states)[asked] + table("query", 1)
        prior = (when.reshape(-1, 1, config.width) + identity).astype(config.precision)
        posterior: Any = None
        for index in range(config.reconstruction_blocks):
            block = rematerialised(Reconstruction, config)(config, name=f"reconstruction{index}")
            prior, posterior = block(prior, posterior, memory, valid)
        return Quantiles(
            prior=QuantileHead(config, name="prior_head")(prior)[:, :steps],
            posterior=QuantileHead(config, name="posterior_head")(posterior)[:, :steps],
        )


def init_params(config: PaperConfig, key: PRNGKeyArray) -> dict[str, Any]:
    plain = dataclasses.replace(config, fused_attention=False)
    readings = jax.ShapeDtypeStruct((config.patch_length, 1), jnp.float32)
    # Running only the initialisers, one by one, is far quicker than compiling them all.
    variables = PaperNetwork(plain).lazy_init(key, readings, jax.ShapeDtypeStruct((1,), bool), 1)
    return dict(variables["params"])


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
