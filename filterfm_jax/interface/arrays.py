"""Checks the arrays that callers hand to any filter, on the host or under their own `jit`."""

import datetime
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
import numpy.typing as npt
from jaxtyping import Float

if TYPE_CHECKING:
    from jax import Array

    Numbers = Array | np.ndarray
else:

    @runtime_checkable
    class Numbers(Protocol):
        """NumPy's in a bare call, and JAX's while being traced. Naming JAX's would import it."""

        shape: tuple[int, ...]
        dtype: np.dtype


@runtime_checkable
class _Offset(Protocol):
    """A fixed pandas offset, such as an index's `freq`."""

    @property
    def nanos(self) -> int: ...


Duration = npt.ArrayLike | datetime.timedelta | _Offset
"""A number in the unit of the times, or a duration, which counts in seconds."""


def is_traced(*trees: object) -> bool:
    """Nothing can be traced before JAX has been imported."""
    if (jax := sys.modules.get("jax")) is None:
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: object) -> ModuleType:
    """`jax.numpy` if anything is being traced; otherwise `numpy`, which keeps float64."""
    return sys.modules["jax.numpy"] if is_traced(*trees) else np


def with_columns(x: Numbers, columns: Sequence, parts: Numbers) -> Numbers:
    """A copy of `x` with `parts` at those places of its last axis."""
    if (xp := namespace(x, parts)) is not np:
        return xp.asarray(x).at[..., np.array(columns)].set(parts)
    copy = np.array(x)
    copy[..., columns] = parts
    return copy


def as_floats(x: object, name: str) -> Numbers:
    """`x` as a float64 array, or float32 if traced, with NaN for whatever is masked or NA."""
    if type(x) is np.ndarray and x.dtype == np.float64:
        return x
    traced = not isinstance(x, np.ndarray) and is_traced(x)
    try:
        array = namespace(x).asarray(x) if traced else np.asanyarray(x)
        if array.dtype.kind not in "cmM":
            if traced:
                return array.astype(np.float32)
            if array.dtype.kind == "O" and "pandas" in sys.modules:
                array = np.ma.where(sys.modules["pandas"].isna(array), np.nan, array)
            return np.ma.filled(array.astype(np.float64, copy=False), np.nan)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of numbers ({error}).") from error
    raise ValueError(f"{name} must hold real numbers, but has type {array.dtype}.")


def as_batch(
    y: object, name: str = "y"
) -> tuple[Float[Numbers, "series steps channels"], tuple[int, ...]]:
    """Readings with all three axes, and the shape that they came in."""
    array = as_floats(y, name)
    shape = array.shape
    if not 1 <= len(shape) <= 3:
        raise ValueError(f"{name} must have shape [T], [T, M] or [B, T, M], but has shape {shape}.")
    if array.size == 0:
        raise ValueError(f"{name} is empty: it has shape {shape}.")
    return array.reshape({1: (1, -1, 1), 2: (1, *shape), 3: shape}[len(shape)]), shape


def like_input(x: Float[Numbers, "series steps columns"], shape: tuple[int, ...]) -> Numbers:
    """Undoes `as_batch` on a result, which may have its own numbers of steps and columns."""
    if len(shape) == 3:
        return x
    return x[0, :, 0] if len(shape) == 1 and x.shape[2] == 1 else x[0]


def as_row(y: object, channels: int) -> Float[Numbers, "channels"]:
    """One step's readings; a single channel's may be a scalar."""
    row = as_floats(y, "y")
    if row.shape != (channels,) and (row.shape, channels) != ((), 1):
        raise ValueError(f"y must have shape ({channels},), one per channel, but has {row.shape}.")
    return row.reshape(channels)
