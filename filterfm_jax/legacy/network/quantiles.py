"""The quantile heads' parametrisation, which both presets share."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def ordered_quantiles(
    median: Float[Array, "*shape"], below: Float[Array, "*shape"], above: Float[Array, "*shape"]
) -> Float[Array, "3 *shape"]:
    """The 0.1, 0.5 and 0.9 quantiles from unconstrained offsets; they cannot cross."""
    return jnp.stack([median - jax.nn.softplus(below), median, median + jax.nn.softplus(above)])
