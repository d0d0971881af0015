"""Retrieve: a gated read from a memory of one vector per channel (Eq. 6)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.network.layers import Layer, softmax


class Retrieve(Layer):
    """With `valid`, queries attend to every valid channel; without, each reads its own memory."""

    @nn.compact
    def __call__(
        self,
        query: Float[Array, "*batch queries width"],
        memory: Float[Array, "*batch channels width"],
        valid: Bool[Array, "channels"] | None = None,
    ) -> Float[Array, "*batch queries width"]:
        normed, memory = self.norm(query, "norm"), self.norm(memory, "memory_norm")
        found = self.dense(memory, "value")
        if valid is not None:
            logits = jnp.einsum(
                "...nd,...md->...nm", self.dense(normed, "query"), self.dense(memory, "key")
            )
            found = softmax(self.config.width**-0.5 * logits, valid) @ found
        return self.feed_forward(self.gated_add(query, normed, found))
