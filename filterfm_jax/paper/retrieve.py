"""Retrieve: a gated read from a memory of one vector per channel (Eq. 6)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from filterfm_jax.paper.layers import Layer, softmax


class Retrieve(Layer):
    """Every query attends to every valid channel, with a single head."""

    @nn.compact
    def __call__(
        self,
        query: Float[Array, "*batch queries width"],
        memory: Float[Array, "*batch channels width"],
        valid: Bool[Array, "channels"],
        bias: Float[Array, "queries channels"] | float = 0.0,
    ) -> Float[Array, "*batch queries width"]:
        normed, memory = self.norm(query, "norm"), self.norm(memory, "memory_norm")
        values = self.dense(memory, "value")
        logits = self.matches(normed, self.dense(memory, "key"), "query")
        logits = self.config.width**-0.5 * logits + jnp.asarray(bias, logits.dtype)
        return self.feed_forward(self.gated_add(query, normed, softmax(logits, valid) @ values))


def _strength(log_odds: float, valid: Bool[Array, "channels"]) -> Float[Array, ""] | float:
    """The bias that gives one channel these odds against all the others together."""
    return log_odds and log_odds + jnp.log(jnp.maximum(valid.sum(), 1))


def own_channel(
    log_odds: float, queries: int, valid: Bool[Array, "channels"]
) -> Float[Array, "queries channels"]:
    """A bias that makes query n prefer channel n. Zero is the paper."""
    return _strength(log_odds, valid) * jnp.eye(queries, len(valid))


def offsets(channels: Int[Array, ""] | int) -> tuple[Int[Array, ""] | int, ...]:
    """Where a state's neighbours lie, if the channels are a ring or two halves that pair up."""
    return 1, -1, -2, channels // 2


def channel_at(
    log_odds: float, queries: int, valid: Bool[Array, "channels"], offset: Int[Array, ""] | int
) -> Float[Array, "queries channels"]:
    """A bias that makes query n prefer channel n + `offset`, counting around the end."""
    wanted = (jnp.arange(queries) + offset) % jnp.maximum(valid.sum(), 1)
    return _strength(log_odds, valid) * (wanted[:, None] == jnp.arange(len(valid))[None])


def neighbour(
    log_odds: float, queries: int, valid: Bool[Array, "channels"], place: int
) -> Float[Array, "queries channels"]:
    """A bias that makes each query prefer its neighbour at that place in `offsets`."""
    choices = offsets(valid.sum())
    return channel_at(log_odds, queries, valid, choices[place % len(choices)])
