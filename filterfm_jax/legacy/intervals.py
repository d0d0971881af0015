"""The rhythm of a clock, for a whole record on the host or for a window under `jit`."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.legacy.constants import (
    BURSTINESS,
    PERIOD_TOLERANCE,
    ROWS_PER_OUTAGE,
    V1_BURSTINESS,
)


class Rhythm(NamedTuple):
    """Each is NaN, or false, where no interval is positive.

    Attributes:
        median: Of the positive intervals.
        in_bursts: Whether the mean interval is 3.5 times the short ones, which are two fifths or
            more, even with the longest few cut down to `pause`.
        pause: The longest interval, leaving aside one outage and another for every 64 rows.
        mean: Over whole bursts.
    """

    median: Numbers
    in_bursts: Numbers
    pause: Numbers
    mean: Numbers


def far(interval: Numbers, period: Numbers, factor: float = PERIOD_TOLERANCE) -> Numbers:
    return (interval > factor * period) | (period > factor * interval)


def burstiness(revision: int) -> float:
    return V1_BURSTINESS if revision == 1 else BURSTINESS


def rhythm(intervals: Numbers, xp: ModuleType = np, revision: int = 2) -> Rhythm:
    """Along the last axis. NaN stands for no interval."""
    known = intervals >= 0
    count, zeros = known.sum(-1, keepdims=True), (intervals == 0).sum(-1, keepdims=True)
    ordered = xp.sort(xp.where(known, intervals, xp.inf))

    def at(rank: Numbers) -> Numbers:
        found = xp.take_along_axis(ordered, xp.clip(rank, 0, ordered.shape[-1] - 1), -1)
        return xp.where(count > zeros, found, xp.nan)

    def median_from(first: Numbers | int) -> Numbers:
        return at((first + count - 1) // 2) / 2 + at((first + count) // 2) / 2

    pause = at(count - 2 - count // ROWS_PER_OUTAGE)
    cut = xp.where(known, xp.minimum(intervals, pause), 0)
    plain_mean = cut.sum(-1, keepdims=True) / xp.maximum(count, 1)
    pauses = xp.cumsum(cut > plain_mean, -1)
    whole = known & (pauses > 0) & (pauses < pauses[..., -1:])
    mean = (cut * whole).sum(-1, keepdims=True) / xp.maximum(whole.sum(-1, keepdims=True), 1)
    # In bursts of two the median lies between the two kinds of interval.
    short = at(2 * count // 5)
    if revision == 1:
        short = xp.where(short > 0, short, median_from(0))
    in_bursts = (plain_mean > burstiness(revision) * short) & (mean > 0)
    return Rhythm._make(x[..., 0] for x in (median_from(zeros), in_bursts, pause, mean))
