"""Self-attention followed by a feed-forward network (Eq. 3)."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from filterfm_jax.legacy.network.layers import Layer

Sequences = Float[Array, "*batch length width"]
Heads = Float[Array, "... heads size"]


class _Attention(Layer):
    @nn.nowrap
    def split_heads(self, x: Sequences) -> Heads:
        return x.reshape(*x.shape[:-1], self.config.heads, -1)

    @nn.nowrap
    def attend(
        self, query: Heads, key: Heads, value: Heads, mask: Array | None, bias: Array | None = None
    ) -> Heads:
        """Flax's, since JAX's own takes a single batch axis."""
        weights = nn.dot_product_attention_weights(
            query, key, bias, mask, dtype=query.dtype, force_fp32_for_softmax=True
        ).astype(value.dtype)
        return jnp.einsum("...hqk,...khc->...qhc", weights, value)

    @nn.nowrap
    def finish(self, x: Sequences, mixed: Heads) -> Sequences:
        return self.feed_forward(x + self.dense(mixed.reshape(x.shape), "out"))


class AttentionBlock(_Attention):
    """Attends along the second-to-last axis."""

    @nn.compact
    def __call__(self, x: Sequences) -> Sequences:
        normed = self.norm(x, "norm")
        query, key, value = (self.split_heads(self.dense(normed, name)) for name in "qkv")
        return self.finish(x, self.attend(query, key, value, None))


class WindowedBlock(_Attention):
    """Causal attention that reaches `cache`'s length into the past, with learned relative lags.

    The cache holds the keys and values of the latest positions, oldest first.
    """

    @nn.compact
    def __call__(
        self, x: Sequences, cache: Float[Array, "*batch window 2*width"], position: Int[Array, ""]
    ) -> tuple[Sequences, Array]:
        window, length = cache.shape[-2], x.shape[-2]
        normed = self.norm(x, "norm")
        query = self.split_heads(self.dense(normed, "q"))
        fresh = self.dense(normed, "kv", 2 * self.config.width)
        pairs = jnp.concatenate([cache.astype(fresh.dtype), fresh], axis=-2)
        latest = pairs[..., length:, :].astype(cache.dtype)

        # Long inputs attend block by block, which keeps the cost linear in their length.
        block = window if length % window == 0 else length
        starts = np.arange(0, length, block)
        spans = starts[:, None] + np.arange(window + block)
        key, value = map(self.split_heads, jnp.split(pairs[..., spans, :], 2, axis=-1))
        lag = np.arange(block)[:, None] + window - np.arange(window + block)
        exists: Bool[Array, "blocks 1 1 span"] = (position + spans >= window)[:, None, None]
        table = self.param("lag_bias", nn.initializers.zeros, (self.config.heads, window + 1))
        mixed = self.attend(
            query.reshape(*x.shape[:-2], len(starts), block, *query.shape[-2:]),
            key,
            value,
            mask=exists & (lag >= 0) & (lag <= window),
            bias=table[:, lag.clip(0, window)],
        )
        return self.finish(x, mixed), latest
