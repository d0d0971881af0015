"""Keeps the smoothed estimate near what the two guarded passes and the readings allow."""

import numpy as np
from jaxtyping import Float

from filterfm_jax.constants import SUDDEN
from filterfm_jax.stages.protocol import Answer

Curve = Float[np.ndarray, "steps"]
_FEWEST_READINGS = 4


def _short_way(x: Curve, wraps: bool) -> Curve:
    return x - 2 * np.pi * np.round(x / (2 * np.pi)) if wraps else x


def hull(y: Curve, ahead: Answer, back: Answer, wraps: bool) -> tuple[Curve, Curve, Curve]:
    """A level, and the least and the most offset from it. All are one channel's, in order."""
    level = np.where(np.isnan(ahead.value), back.value, ahead.value)
    offsets = [_short_way(np.asarray(x) - level, wraps) for x in (level, back.value, y)]
    slack = np.fmax(ahead.upper - ahead.lower, back.upper - back.lower)
    # Where readings mostly repeat, one that either pass has kept as it is stays so.
    steps = np.diff(y[np.isfinite(y)])
    apart = np.fmin(np.abs(offsets[2]), np.abs(offsets[2] - offsets[1]))
    kept = (apart <= 1e-6 * np.abs(steps).max(initial=0)) & (
        10 * np.count_nonzero(steps) < len(steps)
    )
    room = np.fmin.reduce(offsets) - slack, np.fmax.reduce(offsets) + slack
    return level, np.where(kept, offsets[2], room[0]), np.where(kept, offsets[2], room[1])


def _shift(
    answer: Answer, rows: np.ndarray | slice, level: Curve, room: tuple[Curve, Curve], wraps: bool
) -> None:
    offset = _short_way(np.asarray(answer.value)[rows] - level, wraps)
    change = np.nan_to_num(offset.clip(*room) - offset)
    for field in answer[:3]:
        np.asarray(field)[rows] += change


def limit(answer: Answer, y: Curve, allowed: tuple[Curve, Curve, Curve], wraps: bool) -> None:
    """Changes one channel's `answer` in place.

    An empty row between two close readings stays near their estimates. Nobody can tell when a jump
    between them came, so the earlier level stands until the later one, and the band covers both.
    """
    _shift(answer, slice(None), allowed[0], allowed[1:], wraps)
    value, lower, upper, rate = (np.asarray(x) for x in answer[:4])
    read = np.flatnonzero(np.isfinite(y))
    if len(read) < _FEWEST_READINGS:
        return
    lengths, noise = np.diff(read), np.asarray(answer.noise)[read[1:]]
    seen, rise = (_short_way(np.diff(x[read]), wraps) for x in (y, value))
    speeds = np.pad(np.abs(seen) / lengths, 1, mode="reflect")
    usual = np.minimum(speeds[:-2], speeds[2:]) * lengths
    rows = np.setdiff1d(np.arange(read[0], read[-1]), read)
    gap = np.searchsorted(read, rows) - 1

    slack = np.where(lengths <= 2 * np.median(lengths), usual / 2 + noise / 2, np.inf)
    room = (rise.clip(max=0) - slack)[gap], (rise.clip(0) + slack)[gap]
    _shift(answer, rows, value[read[gap]], room, wraps)

    least = SUDDEN * np.maximum.reduce(
        [usual, 0.7 * noise, 0 * usual + np.median(np.abs(seen)) / 2]
    )
    jumped = (
        (np.minimum(np.abs(seen), np.abs(rise)) > least) & (lengths <= 4 * np.median(lengths))
    )[gap]
    rows, before, rise = rows[jumped], read[gap[jumped]], rise[gap[jumped]]
    value[rows], rate[rows] = value[before], 0
    lower[rows], upper[rows] = lower[before] + rise.clip(max=0), upper[before] + rise.clip(0)
