"""Clips each window's gradient at every layer and row, on its way back through the network.

In a rare window the gradient explodes, through the recurrence or through a wild candidate's weight.
Clipping only the batch's sum would leave nothing of the other windows.
"""

import contextlib
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.module import InterceptorContext
from jaxtyping import Array, Float, PyTree

Outputs = Float[Array, "*windows units"]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _clipped(x: Outputs, limit: float) -> Outputs:
    return x


def _backward(limit: float, _: None, gradient: Outputs) -> tuple[Outputs]:
    norm = jnp.linalg.norm(gradient, axis=-1, keepdims=True)
    return (gradient * (limit / jnp.maximum(norm, limit)),)


_clipped.defvjp(lambda x, _: (x, None), _backward)


def gradients_clipped(limit: float) -> contextlib.AbstractContextManager:
    """Within it, the gradient of a window to a dense layer's outputs has at most that norm."""

    def intercept(call: Callable, args: tuple, kwargs: dict, context: InterceptorContext) -> PyTree:
        found = call(*args, **kwargs)
        is_layer = isinstance(context.module, nn.Dense) and context.method_name == "__call__"
        return _clipped(found, limit) if is_layer else found

    return nn.intercept_methods(intercept)
