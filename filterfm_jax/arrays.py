"""Checks the arrays that callers hand to any filter, on the host or under their own `jit`."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> ModuleType:
    """`jax.numpy` if anything is being traced; otherwise `numpy`, which keeps float64."""
    return jnp if is_traced(*trees) else np


def as_floats(x: Any, name: str) -> Any:
    """`x` as a float64 array, or float32 if traced, with NaN for whatever is masked."""
    traced = not isinstance(x, np.ndarray) and is_traced(x)
    try:
        array = jnp.asarray(x) if traced else np.asanyarray(x)
        if array.dtype.kind not in "cmM":
            if traced:
                return array.astype(jnp.float32)
            return np.ma.filled(array.astype(np.float64, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers ({error}).") from error
    raise ValueError(f"{name} must hold real numbers, but has type {array.dtype}.")


def as_batch(y: Any, name: str = "y") -> tuple[Any, tuple[int, ...]]:
    """Readings as [series, steps, channels], and the shape that they came in."""
    y = as_floats(y, name)
    if not 1 <= y.ndim <= 3:
        raise ValueError(
            f"{name} must have shape [T], [T, M] or [B, T, M], but has shape {y.shape}."
        )
    if y.size == 0:
        raise ValueError(f"{name} is empty: it has shape {y.shape}.")
    return y.reshape({1: (1, -1, 1), 2: (1, *y.shape), 3: y.shape}[y.ndim]), y.shape


def like_input(x: Any, shape: tuple[int, ...]) -> Any:
    """Undoes `as_batch` on a result, which may have its own numbers of steps and columns."""
    if len(shape) == 3:
        return x
    return x[0, :, 0] if len(shape) == 1 and x.shape[2] == 1 else x[0]


def as_row(y: Any, channels: int) -> Any:
    """One step's readings as [channels]; a single channel's may be a scalar."""
    y = as_floats(y, "y")
    if y.shape != (channels,) and (y.shape, channels) != ((), 1):
        raise ValueError(f"y must have shape ({channels},), one per channel, but has {y.shape}.")
    return y.reshape(channels)
