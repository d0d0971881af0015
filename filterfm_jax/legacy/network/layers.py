"""The small pieces that every block uses: projections, feed-forward networks and gates."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.legacy.network.config import LayerConfig

Vectors = Float[Array, "*tokens width"]


class Layer(nn.Module):
    """A module that builds its parts at the configured precision."""

    config: LayerConfig

    @nn.nowrap
    def dense(self, x: Array, name: str, size: int = 0, bias: float = 0.0) -> Array:
        layer = nn.Dense(
            size or self.config.width,
            dtype=self.config.precision,
            bias_init=nn.initializers.constant(bias),
            name=name,
        )
        # On CPUs the gradients of a plain matrix product take a third less time.
        return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)

    @nn.nowrap
    def norm(self, x: Vectors, name: str) -> Vectors:
        return nn.LayerNorm(dtype=self.config.precision, name=name)(x)

    @nn.nowrap
    def mlp(self, x: Array, name: str, hidden: int = 0, bias: float = 0.0) -> Vectors:
        inner = getattr(jax.nn, self.config.activation)(self.dense(x, f"{name}_in", hidden))
        return self.dense(inner, f"{name}_out", bias=bias)

    @nn.nowrap
    def feed_forward(self, x: Vectors) -> Vectors:
        """The residual FFN that closes Eqs. 3, 5 and 6."""
        return x + self.mlp(self.norm(x, "ffn_norm"), "ffn", self.config.ffn_width)

    @nn.nowrap
    def gated_add(
        self, x: Vectors, normed: Vectors, found: Float[Array, "*#tokens width"]
    ) -> Vectors:
        """x + sigmoid(MLP([x; found])) * W found, shared by Eqs. 5 and 6.

        `found` may have length-1 axes where `x` does not, and is then projected only once.
        """
        config = self.config
        gate = self.dense(normed, "gate_own") + self.dense(found, "gate_found")
        if config.gate_hidden:
            gate = self.dense(getattr(jax.nn, config.activation)(gate), "gate_out")
        return x + jax.nn.sigmoid(gate + config.gate_bias) * self.dense(found, "out")


def softmax(logits: Array) -> Array:
    """In float32, and returned in the logits' type."""
    return jax.nn.softmax(logits.astype(jnp.float32)).astype(logits.dtype)
