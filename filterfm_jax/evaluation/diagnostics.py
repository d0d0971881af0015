"""What one sensor's readings show by themselves: noise that is not white, and a stuck value."""

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

Readings = Float[np.ndarray, "_"]

_SEGMENT = 48
_LOWER, _UPPER = slice(8, 14), slice(17, 24)  # Cycles of 3.5 to 6 rows, and of 2 to 3.
_TILT, _DEVIATIONS = 1.3, 3.0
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
