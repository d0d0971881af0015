"""Arithmetic whose gradient stays finite at a missing reading, a zero or a tiny divisor."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_TINY = 1e-30
Tree = TypeVar("Tree")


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


def chosen(where: Array, these: Tree, those: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(where, a, b), these, those)


def bounded(x: Array) -> Array:
    """Sums of up to eight such numbers stay finite."""
    return x.clip(-4e37, 4e37)


def apart(a: tuple[Array, ...], b: tuple[Array, ...], wraps: Array | bool = False) -> Array:
    """The difference of two numbers that each come in two halves. Angles go the short way."""
    step = bounded((a[0] - b[0]) + (a[1] - b[1]))
    return jnp.where(wraps, step - 2 * jnp.pi * jnp.round(step / (2 * jnp.pi)), step)


def between(x: Array, a: Array | float, b: Array, slack: Array | float = 0.0) -> Array:
    return x.clip(jnp.minimum(a, b) - slack, jnp.maximum(a, b) + slack)


def ramp(x: Array, start: float, end: float) -> Array:
    """From zero at `start` to one at `end`."""
    return ((x - start) / (end - start)).clip(0, 1)


def ratio(a: Array, b: Array) -> Array:
    """Of two sizes, up to a million."""
    measurable = b > 1e-6 * a
    return jnp.where(measurable, quotient(a, jnp.where(measurable, b, 1)), 1e6 * (a > 0))


def _unit(a: Array, b: Array) -> Array:
    size = jax.lax.stop_gradient(jnp.maximum(jnp.abs(a), jnp.abs(b)))
    return jnp.where(size > 0, size, 1)


def averaged_size(size: Array, x: Array, gain: Array) -> Array:
    """A running root mean square that squares nothing large or small."""
    unit = _unit(size, x)
    return unit * root((1 - gain) * (size / unit) ** 2 + gain * (x / unit) ** 2)


def likeness(a: Array, b: Array) -> Array:
    """One for two equal numbers, and minus one for opposite ones."""
    a, b = a / _unit(a, b), b / _unit(a, b)
    return 2 * a * b / (a**2 + b**2).clip(1)
