"""Retrieve: a gated read from a memory of one vector per channel (Eq. 6)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.legacy.network.layers import Layer, softmax


class Retrieve(Layer):
    """With `valid`, queries attend to every valid channel; without, each reads its own memory."""

    @nn.compact
    def __call__(
        self,
        query: Float[Array, "*batch queries width"],
        memory: Float[Array, "*#batch channels width"],
        valid: Bool[Array, "channels"] | None = None,
        bias: Float[Array, "queries channels"] | float = 0.0,
    ) -> Float[Array, "*batch queries width"]:
        normed, memory = self.norm(query, "norm"), self.norm(memory, "memory_norm")
        found = self.dense(memory, "value")
        if valid is not None:
            logits = jnp.einsum(
                "...nd,...md->...nm", self.dense(normed, "query"), self.dense(memory, "key")
            )
            logits = self.config.width**-0.5 * logits + jnp.asarray(bias, logits.dtype)
            found = softmax(logits, valid) @ found
        return self.feed_forward(self.gated_add(query, normed, found))


def own_channel(
    log_odds: float, queries: int, valid: Bool[Array, "channels"]
) -> Float[Array, "queries channels"]:
    """A bias that makes query n prefer channel n to all the others together. Zero is the paper."""
    strength = log_odds and log_odds + jnp.log(jnp.maximum(valid.sum(), 1))
    return strength * jnp.eye(queries, len(valid))
