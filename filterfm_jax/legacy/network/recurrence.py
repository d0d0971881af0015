"""A gated recurrence along time: Eq. 9's gated correction, applied to its own last result."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.legacy.constants import SLOWEST_GATE
from filterfm_jax.legacy.network.layers import Layer


class Recurrence(Layer):
    """A GRU whose input projections are made for all steps at once, outside the loop."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "steps signals width"], hidden: Float[Array, "signals width"]
    ) -> tuple[Float[Array, "steps signals width"], Float[Array, "signals width"]]:
        width = self.config.width
        kernel = self.param("recurrent", nn.initializers.orthogonal(), (width, 3 * width))
        slowness = jnp.linspace(0.0, SLOWEST_GATE, width, dtype=jnp.float32)

        def step(hidden: Array, drive: Array) -> tuple[Array, Array]:
            reset, gate, candidate = jnp.split(drive, 3, axis=-1)
            by_reset, by_gate, by_candidate = jnp.split(hidden @ kernel, 3, axis=-1)
            candidate = jnp.tanh(candidate + jax.nn.sigmoid(reset + by_reset) * by_candidate)
            hidden += jax.nn.sigmoid(gate + by_gate - slowness + 1) * (candidate - hidden)
            return hidden, hidden

        drive = self.dense(x, "input", 3 * width).astype(jnp.float32)
        hidden, outputs = jax.lax.scan(step, hidden, drive)
        return outputs.astype(x.dtype), hidden
