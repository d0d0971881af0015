"""Counts the matrix arithmetic in a function. XLA's own count takes every loop to run once."""

import math
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import PyTree

from experiments.timing.stopwatch import seconds


def peak_flops(dtype: jax.typing.DTypeLike) -> float:
    """The rate of one large product. A GPU's clock, and so its rate, depends on the values."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix, product = jax.random.normal(jax.random.key(0), (size, size), dtype), jax.jit(jnp.matmul)
    return 2 * size**3 / seconds(lambda: product(matrix, matrix), repeats=9)[0]


def matmul_flops(function: Callable[..., PyTree], *arguments: PyTree) -> int:
    return _count(jax.make_jaxpr(function)(*arguments).jaxpr)


def _count(jaxpr: core.Jaxpr) -> int:
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            left = cast(jax.core.ShapedArray, equation.invars[0].aval)
            result = cast(jax.core.ShapedArray, equation.outvars[0].aval)
            total += 2 * result.size * math.prod(left.shape[axis] for axis in contracted)
        repeats = equation.params["length"] if equation.primitive.name == "scan" else 1
        total += repeats * sum(map(_count, core.jaxprs_in_params(equation.params)))
    return total
