"""Retrieve: a gated read from a memory of one vector per channel (Eq. 6)."""

import flax.linen as nn
from jaxtyping import Array, Float

from filterfm_jax.legacy.network.layers import Layer


class Retrieve(Layer):
    """Each channel reads its own memory."""

    @nn.compact
    def __call__(
        self,
        query: Float[Array, "*batch channels width"],
        memory: Float[Array, "*#batch channels width"],
    ) -> Float[Array, "*batch channels width"]:
        normed, memory = self.norm(query, "norm"), self.norm(memory, "memory_norm")
        return self.feed_forward(self.gated_add(query, normed, self.dense(memory, "value")))
