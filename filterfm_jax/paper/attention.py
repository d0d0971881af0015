"""Self-attention followed by a feed-forward network (Eq. 3)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.paper.layers import Layer, softmax

Sequences = Float[Array, "*batch length width"]


class AttentionBlock(Layer):
    """Attends along the second-to-last axis."""

    causal: bool = True

    @nn.compact
    def __call__(self, x: Sequences) -> Sequences:
        normed, length = self.norm(x, "norm"), x.shape[-2]
        shape = (*x.shape[:-1], self.config.heads, -1)
        query, key, value = (self.dense(normed, name).reshape(shape) for name in "qkv")
        if self.causal and self.config.fused_attention:
            flat = (part.reshape(-1, *part.shape[-3:]) for part in (query, key, value))
            mixed = jax.nn.dot_product_attention(*flat, is_causal=True, implementation="cudnn")
        else:
            logits = jnp.einsum("...qhc,...khc->...hqk", query * query.shape[-1] ** -0.5, key)
            weights = softmax(logits, jnp.tri(length, dtype=bool) if self.causal else True)
            self.sow("intermediates", "attention", weights)
            mixed = jnp.einsum("...hqk,...khc->...qhc", weights, value)
        return self.feed_forward(x + self.drop(self.dense(mixed.reshape(x.shape), "out")))
