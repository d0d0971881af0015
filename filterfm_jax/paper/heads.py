"""The quantile heads (D.5)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.paper.layers import Layer

LEVELS = (0.1, 0.5, 0.9)


class QuantileHead(Layer):
    """A median and two positive offsets from it, so that the quantiles cannot cross."""

    @nn.compact
    def __call__(
        self, tokens: Float[Array, "steps states width"]
    ) -> Float[Array, "3 steps states"]:
        outputs = nn.Dense(3, name="project")(self.norm(tokens, "norm").astype(jnp.float32))
        median, below, above = jnp.unstack(outputs, axis=-1)
        return jnp.stack([median - jax.nn.softplus(below), median, median + jax.nn.softplus(above)])
