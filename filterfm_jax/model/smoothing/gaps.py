"""Fills gaps. Far from a reading both passes only guess, and a straight line may do better."""

import numpy as np
from jaxtyping import Float, Int

from filterfm_jax.interface.estimate import BAND_DEVIATIONS
from filterfm_jax.model.smoothing.screening import Curve, short_way
from filterfm_jax.stages.protocol import Answer

Missing = Float[np.ndarray, "missing"]

_UNFORESEEN = 0.2  # The line's error, as a share of a change that neither pass saw coming.
_SWITCH = 8.0  # In the median change between readings.
_LONE = 4.0  # In the larger of the changes before and after.


def _chord_error(level: Curve, read: np.ndarray, half: int) -> float:
    """The mean squared miss, half way along, of a line across so many rows to either side."""
    spans = read[: -2 * half] & read[half:-half] & read[2 * half :]
    misses = (level[: -2 * half] + level[2 * half :]) / 2 - level[half:-half]
    return float(np.mean(misses[spans if spans.any() else slice(None)] ** 2))


def _midway_error(level: Curve, is_read: np.ndarray, spans: Int[np.ndarray, "missing"]) -> Missing:
    """That of lines across gaps of so many rows. It is measured once for each octave."""
    octaves = np.log2(spans / 2)
    halves = 2 ** np.arange(int(np.ceil(octaves.max(initial=0))) + 1)
    errors = [_chord_error(level, is_read, min(int(x), (len(level) - 1) // 2)) for x in halves]
    return np.exp(np.interp(octaves, np.log2(halves), np.log(np.add(errors, 1e-300))))


def fill(answer: Answer, ahead: Answer, back: Answer, y: Curve, times: Curve, wraps: bool) -> None:
    """Changes one channel's `answer` in place.

    The line counts as a third estimate, whose error is that of such lines elsewhere in the record.
    """
    value, lower, upper = (np.asarray(x) for x in answer[:3])
    is_read = np.isfinite(y)
    if is_read.sum() < 2 or not np.isfinite(value).all():
        return
    read, level = np.flatnonzero(is_read), np.unwrap(value) if wraps else value
    rows = np.setdiff1d(np.arange(read[0], read[-1]), read)
    after = np.searchsorted(read, rows)
    first, last = read[after - 1], read[after]
    spans = times[last] - times[first]
    along = np.divide(times[rows] - times[first], spans, out=0 * spans, where=spans > 0)
    line = level[first] + along * (level[last] - level[first])

    # Each pass shows at the far end how wrong it has gone, whatever its band says.
    ends = (np.asarray(x.prior)[end] - value[end] for x, end in ((ahead, last), (back, first)))
    misses = [np.nan_to_num(short_way(x, wraps)) for x in ends]
    astray = 2 * np.abs(np.prod(misses, 0)) / (np.hypot(*misses) + 1e-300)  # The smaller counts.

    # A slow sensor's level often switches just as it is read. It then stands until that reading,
    # since a slope would pass through values that it never had.
    # The passes can foresee a switch that repeats, which then shows by the calm on both sides.
    sizes = np.abs(np.diff(level[read], prepend=np.nan, append=np.nan))
    changes, beside = sizes[after], np.maximum(sizes[after - 1], sizes[after + 1])
    regular = last - first == np.median(np.diff(read))
    sudden = regular & (changes > _SWITCH * np.nanmedian(sizes))
    sudden &= (astray > changes) | (changes > _LONE * beside)
    midway = _midway_error(level, is_read, last - first)
    if sudden.any():  # The other short gaps are known to hold no switch.
        rises = np.diff(level, prepend=level[0])
        rises[rows[sudden]] = rises[last[sudden]] = 0
        midway[regular] = _midway_error(rises.cumsum(), is_read, (last - first)[regular])

    variance = ((upper - lower) / (2 * BAND_DEVIATIONS)) ** 2
    doubt = 4 * along * (1 - along) * midway + (variance[first] + variance[last]) / 4
    variance[rows] = np.maximum(variance[rows], (along * (1 - along) * astray) ** 2)
    share = variance[rows] / np.maximum(variance[rows] + doubt, 1e-300)
    value[rows] += share * short_way(line - value[rows], wraps)
    unforeseen = along * (1 - along) * (_UNFORESEEN * astray) ** 2
    reach = BAND_DEVIATIONS * np.sqrt(np.minimum(variance[rows], doubt + unforeseen))

    carried, most = np.asarray(ahead.value), along * np.nan_to_num(beside)
    standing = value[first] + short_way(carried[rows] - carried[first], wraps).clip(-most, most)
    value[rows], reach = np.where(sudden, (standing, changes), (value[rows], reach))
    lower[rows], upper[rows] = value[rows] - reach, value[rows] + reach
