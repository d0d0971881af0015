"""The rhythm of a clock, over a whole record."""

from typing import NamedTuple

import numpy as np

from filterfm_jax.interface.arrays import Numbers

_BURSTINESS = 3.5  # The mean interval over the short ones. Random arrivals have 2.
_ROWS_PER_OUTAGE = 64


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


def rhythm(intervals: Numbers) -> Rhythm:
    """Along the last axis. NaN stands for no interval."""
    known = intervals >= 0
    count, zeros = known.sum(-1, keepdims=True), (intervals == 0).sum(-1, keepdims=True)
    ordered = np.sort(np.where(known, intervals, np.inf))

    def at(rank: Numbers) -> Numbers:
        found = np.take_along_axis(ordered, np.clip(rank, 0, ordered.shape[-1] - 1), -1)
        return np.where(count > zeros, found, np.nan)

    def median_from(first: Numbers | int) -> Numbers:
        return at((first + count - 1) // 2) / 2 + at((first + count) // 2) / 2

    pause = at(count - 2 - count // _ROWS_PER_OUTAGE)
    cut = np.where(known, np.minimum(intervals, pause), 0)
    plain_mean = cut.sum(-1, keepdims=True) / np.maximum(count, 1)
    pauses = np.cumsum(cut > plain_mean, -1)
    whole = known & (pauses > 0) & (pauses < pauses[..., -1:])
    mean = (cut * whole).sum(-1, keepdims=True) / np.maximum(whole.sum(-1, keepdims=True), 1)
    # In bursts of two the median lies between the two kinds of interval.
    short = at(2 * count // 5)
    in_bursts = (plain_mean > _BURSTINESS * short) & (mean > 0)
    return Rhythm._make(x[..., 0] for x in (median_from(zeros), in_bursts, pause, mean))
