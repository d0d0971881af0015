"""Arithmetic whose gradient stays finite at a missing reading, a zero or a tiny divisor."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

LARGEST = 4e37  # Sums of up to eight such numbers stay finite.
Tree = TypeVar("Tree")


def known(x: ArrayLike) -> Array:
    """NaN must go before any product, or it spoils the gradient even where it is not chosen."""
    return jnp.where(jnp.isfinite(x), x, 0)


def within(x: ArrayLike, limit: Array | np.ndarray | float) -> Array:
    return jnp.clip(x, -limit, limit)


def squashed(x: Array) -> Array:
    """Linear near zero, and logarithmic far from it."""
    sign = jnp.where(x < 0, -1.0, 1.0)
    return sign * jnp.minimum(jnp.log(1 + sign * x), 10)


def quotient(a: ArrayLike, b: Array) -> Array:
    """`a / b`, whose usual gradient squares `b`, and so overflows once that is below 1e-19."""
    size = jax.lax.stop_gradient(b)
    return jnp.divide(a, size) / (1 + (b - size) / size)


def root(x: Array) -> Array:
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def averaged(mean: Array, x: ArrayLike, count: Array, span: ArrayLike) -> Array:
    """A running mean: of all `count` values at first, and later of about the last `span`."""
    return mean + (x - mean) / jnp.clip(count, 1, span)


def difference(a: tuple[Array, Array], b: tuple[Array, Array], wraps: ArrayLike = False) -> Array:
    """Of two numbers that each come in two halves. Angles go the short way round."""
    step = within((a[0] - b[0]) + (a[1] - b[1]), LARGEST)
    return jnp.where(wraps, step - 2 * np.pi * jnp.round(step / (2 * np.pi)), step)


def chosen(where: Array, these: Tree, those: Tree) -> Tree:
    """`where` goes with the leading axes of each array."""

    def pick(a: Array, b: Array) -> Array:
        return jnp.where(where.reshape(where.shape + (1,) * (jnp.ndim(b) - where.ndim)), a, b)

    return jax.tree.map(pick, these, those)
