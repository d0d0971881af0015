"""What one sensor's readings show by themselves: coloured noise, a stuck value, and a tone."""

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

Readings = Float[np.ndarray, "_"]

_SEGMENT = 48
_LOWER, _UPPER = slice(8, 14), slice(17, 24)  # Cycles of 3.5 to 6 rows, and of 2 to 3.
_TILT, _DEVIATIONS = 1.3, 3.0
_FEWEST_SEARCHED, _MOST_SEARCHED = 256, 2**15
_SHARP, _SLOWER = 30.0, 0.02  # A line over its surroundings, and what is slower over the line.
_SHORTEST_STUCK, _TIMES_USUAL = 12, 6


def is_coloured(series: list[Readings]) -> bool:
    """Whether the fast end of the spectrum is clearly tilted, where white noise would level it.

    A signal that is itself rougher than its noise tilts it too. The median over short segments
    ignores brief peaks, and the one over frequencies a steady tone. Readings have no gaps.
    """
    segments = [
        sliding_window_view(x, _SEGMENT)[:: _SEGMENT // 3] for x in series if len(x) >= _SEGMENT
    ]
    if not segments:
        return False
    stacked = np.concatenate(segments)
    stacked = (stacked - stacked.mean(1, keepdims=True)) * np.kaiser(_SEGMENT, 9)
    power = np.abs(np.fft.rfft(stacked)) ** 2
    power = power[(power[:, _UPPER] > 0).all(1)]
    if len(power) < 8:
        return False
    levels = np.log(np.median(power, axis=0) + 1e-300)
    tilt = abs(np.median(levels[_LOWER]) - np.median(levels[_UPPER]))
    return bool(tilt > max(np.log(_TILT), _DEVIATIONS * 1.2 / len(power) ** 0.5))


def stuck_from(y: Readings) -> int | None:
    """The row at which a sensor that kept changing begins a far longer run of one value."""
    rows = np.flatnonzero(np.isfinite(y))
    starts = np.flatnonzero(np.diff(y[rows], prepend=np.nan) != 0)
    lengths = np.diff(starts, append=len(rows))
    if len(starts) < 2 * _SHORTEST_STUCK:
        return None
    stuck = lengths >= max(_SHORTEST_STUCK, _TIMES_USUAL * np.quantile(lengths, 0.95))
    stuck[:_SHORTEST_STUCK] = False
    return int(rows[starts[stuck.argmax()]]) if stuck.any() else None


def steady_tone(y: Readings) -> float | None:
    """The cycles per row of a sharp line that stands through the record, above a slower signal."""
    read = np.flatnonzero(np.isfinite(y))[-_MOST_SEARCHED:]
    if len(read) < _FEWEST_SEARCHED or np.ptp(read) > 2 * len(read):
        return None
    x = np.interp(np.arange(read[0], read[-1] + 1), read, y[read])
    x = x - np.median(x)
    x /= np.abs(x).max() or 1
    length = min(len(x) // 4, 4096)
    segments = sliding_window_view(x, length)[:: length // 2]
    power = (
        np.abs(np.fft.rfft((segments - segments.mean(1, keepdims=True)) * np.hanning(length))) ** 2
    )
    steady, total = power.min(0), power.mean(0)
    floor = np.median(sliding_window_view(np.pad(total, 12, "reflect"), 25), axis=1)
    peak = int(np.argmax(steady * (steady > _SHARP * floor) * (np.arange(len(total)) >= 8)))
    line, faster = total[max(peak - 2, 0) : peak + 3].sum(), total[peak // 2 :].sum()
    if not peak or line < faster / 3 or total[: peak // 5].sum() < _SLOWER * line:
        return None
    bins = np.arange(peak - 2, min(peak + 3, len(total)))
    return float(bins @ total[bins] / line / length)


def about_tone(y: Readings, dt: Readings, advice: str) -> str:
    """Empty without one. `advice` has places for its frequency. NaN in `dt` is one."""
    usual = float(np.median(np.nan_to_num(dt, nan=1)))
    if not usual > 0 or (cycles := steady_tone(y)) is None:
        return ""
    frequency = f"{cycles / usual:.3g}"
    return (
        f"a steady tone at {frequency} is kept as signal; if it is noise, pass "
        f"{advice.replace('{}', frequency)}"
    )
