"""FilterFM's streaming filter, with NumPy as its only dependency."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from filterfm_lite import _core  # type: ignore[attr-defined]

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Estimate", "Filter"]

_REAL = int, float, np.integer, np.floating
_MOST_CHANNELS = {"v4": 10_000, "micro": 1_000_000}
_VALUES_PER_CALL = 20_000  # Between calls, other threads run and Ctrl-C is heard.


class Estimate(NamedTuple):
    """`lower` and `upper` bound an 80% band. `rate` is per unit of `dt`."""

    value: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    rate: np.ndarray


def _floats(given: ArrayLike, name: str) -> np.ndarray:
    """None and masked values become NaN."""
    array = np.asanyarray(given)
    if array.dtype.kind not in "fiubO":
        raise TypeError(f"{name} must be real numbers, not {array.dtype}.")
    array = array.astype(np.float64, order="C")
    return array.filled(np.nan) if hasattr(array, "filled") else np.asarray(array)


class Filter:
    """One stream of `channels` numbers a row.

    Args:
        model: "v4", or "micro", which is smaller and faster and keeps its channels apart.
        period: The usual time between rows. By default it follows the intervals so far.
        steadiness: From 0, which has the least error, to 1, which has the least jitter.
        expect_outliers: Whether to doubt jumps from the first row.
    """

    def __init__(
        self,
        channels: int,
        model: str = "v4",
        *,
        period: float | None = None,
        steadiness: float = 0,
        expect_outliers: bool = False,
    ) -> None:
        if model not in _MOST_CHANNELS:
            raise ValueError(f'model must be "v4" or "micro", not {model!r}.')
        most = _MOST_CHANNELS[model]
        if not (isinstance(channels, int | np.integer) and 1 <= channels <= most):
            raise ValueError(f"channels must be a whole number from 1 to {most}, not {channels!r}.")
        if not (period is None or (isinstance(period, _REAL) and 0 < period < math.inf)):
            raise ValueError(f"period must be a positive number, not {period!r}.")
        self._channels, self._model = int(channels), model
        self._stream = _core.open(model == "micro", channels, period or math.nan)
        self.set_preferences(steadiness, expect_outliers)

    def set_preferences(self, steadiness: float = 0, expect_outliers: bool = False) -> None:
        """Sets both, from the next row on."""
        if not (isinstance(steadiness, _REAL) and 0 <= steadiness <= 1):
            raise ValueError(f"steadiness must be from 0 to 1, not {steadiness!r}.")
        _core.prefer(self._stream, steadiness, expect_outliers)

    def step(self, row: ArrayLike, dt: float | None = None) -> Estimate:
        """Takes one row, read `dt` after the last; one period later by default.

        NaN and None are no reading. With one channel, the row may be a plain number.
        """
        y = _floats(row, "A row")
        if y.ndim > 1 or y.size != self._channels:
            raise ValueError(f"A row must have shape ({self._channels},), not {y.shape}.")
        interval = _floats(math.nan if dt is None else dt, "dt")
        if interval.ndim or float(interval) < 0 or float(interval) == math.inf:
            raise ValueError(f"dt must be one finite number, zero or more, not {dt!r}.")
        results = np.empty((len(Estimate._fields), *y.shape))
        _core.process(self._stream, y, interval, results)
        return Estimate(*results)

    def advance(self, rows: ArrayLike, dt: ArrayLike | None = None) -> Estimate:
        """Like `step` for each of `rows`, which is [T, channels], or [T] for one channel.

        `dt` is one interval for all of them, or the interval before each.
        """
        y, channels = _floats(rows, "rows"), self._channels
        if not y.ndim or (y.shape[1:] or (1,)) != (channels,):
            raise ValueError(f"rows must have shape (T, {channels}), not {y.shape}.")
        intervals = _floats(math.nan if dt is None else dt, "dt")
        if intervals.shape not in ((), (len(y),)):
            raise ValueError(f"dt must be a number or of shape ({len(y)},), not {intervals.shape}.")
        if np.any((intervals < 0) | (intervals == math.inf)):
            raise ValueError("dt must be finite, and zero or more.")
        intervals = np.full(len(y), intervals)
        results = np.empty((len(Estimate._fields), *y.shape))
        length = max(_VALUES_PER_CALL // channels, 1)
        for first in range(0, len(y), length):
            part = slice(first, first + length)
            piece = np.empty_like(results[:, part], order="C")
            _core.process(self._stream, y[part], intervals[part], piece)
            results[:, part] = piece
        return Estimate(*results)

    def save(self) -> bytes:
        """The stream and its options, with a version, the weights' identity and a checksum."""
        return _core.save(self._stream)

    def restore(self, saved: bytes) -> None:
        """Carries on from what a filter of the same model and channels saved, in any port."""
        _core.restore(self._stream, saved)

    def __reduce__(self) -> tuple:
        """A copy gets a state of its own."""
        return type(self), (self._channels, self._model), self.save()

    __setstate__ = restore
