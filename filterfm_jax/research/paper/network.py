"""The paper's network, whole."""

import dataclasses
from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from filterfm_jax.contract import Params
from filterfm_jax.network.config import PaperConfig
from filterfm_jax.network.layers import Layer, rematerialised
from filterfm_jax.research.paper.encoder import EMBEDDING_INIT, Encoder
from filterfm_jax.research.paper.reconstruction import QuantileHead, Reconstruction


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
        posterior = prior
        for index in range(config.reconstruction_blocks):
            block = rematerialised(Reconstruction, config)(config, name=f"reconstruction{index}")
            prior, posterior = block(prior, posterior if index else None, memory, valid)
        return Quantiles(
            prior=QuantileHead(config, name="prior_head")(prior)[:, :steps],
            posterior=QuantileHead(config, name="posterior_head")(posterior)[:, :steps],
        )


def init_params(config: PaperConfig, key: PRNGKeyArray) -> Params:
    plain = dataclasses.replace(config, fused_attention=False)
    readings = jax.ShapeDtypeStruct((config.patch_length, 1), jnp.float32)
    # Running only the initialisers, one by one, is far quicker than compiling them all.
    variables = PaperNetwork(plain).lazy_init(key, readings, jax.ShapeDtypeStruct((1,), bool), 1)
    return dict(variables["params"])


def apply(
    config: PaperConfig,
    params: Params,
    readings: Float[Array, "steps channels"],
    valid: Bool[Array, "channels"],
    states: int,
    numbers: Int[Array, "channels"] | None = None,
    rngs: dict[str, PRNGKeyArray] | None = None,
) -> Quantiles:
    found = PaperNetwork(config).apply(
        {"params": params}, readings, valid, states, numbers, rngs=rngs
    )
    return cast(Quantiles, found)
