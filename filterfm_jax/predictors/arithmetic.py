"""Arithmetic whose gradient stays finite at a missing reading, a zero or a tiny divisor."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_TINY = 1e-30


def known(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """NaN must go before any product, or it spoils the gradient even where it is not chosen."""
    return jnp.where(jnp.isfinite(x), x, 0)


def quotient(a: Array, b: Array) -> Array:
    """`a / b`, whose usual gradient squares `b`, and so overflows once that is below 1e-19."""
    size = jax.lax.stop_gradient(b)
    return a / size / (1 + (b - size) / size)


def root(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return (x > _TINY) * jnp.sqrt(jnp.where(x > _TINY, x, 1))


def inverse_root(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Zero at zero."""
    return (x > _TINY) * jax.lax.rsqrt(jnp.where(x > _TINY, x, 1))
