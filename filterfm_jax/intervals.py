"""The typical time between rows, for a whole record on the host or a window under `jit`."""

from types import ModuleType
from typing import TypeVar

import numpy as np
import numpy.typing as npt

Intervals = TypeVar("Intervals", bound=npt.ArrayLike)

_ROWS_PER_OUTAGE = 40
_BURSTINESS = 8


def typical_interval(intervals: Intervals, xp: ModuleType = np) -> Intervals:
    """The median of the positive intervals along the last axis, or NaN if there is none.

    Rows that are stamped in bursts as they arrive have a median far below their true period. So
    the mean is taken where it is 8 times larger, even with one outage in 40 rows cut down to size.
    """
    count = (xp.asarray(intervals) > 0).sum(-1, keepdims=True)
    ordered = xp.sort(xp.where(xp.asarray(intervals) > 0, intervals, xp.inf))

    def at(rank: Intervals) -> Intervals:
        return xp.take_along_axis(ordered, xp.maximum(rank, 0), -1)

    median = xp.add(at((count - 1) // 2), at(count // 2)) / 2
    longest = at(count - 2 - count // _ROWS_PER_OUTAGE)
    total = xp.where(ordered < xp.inf, xp.minimum(ordered, longest), 0).sum(-1, keepdims=True)
    mean = total / xp.maximum(count, 1)
    return xp.where(count > 0, xp.where(mean > _BURSTINESS * median, mean, median), xp.nan)[..., 0]
