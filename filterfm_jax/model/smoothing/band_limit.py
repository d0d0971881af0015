"""The caller's `bandwidth`, with no lag: a Butterworth filter forwards and backwards."""

import numpy as np
from jaxtyping import Float
from scipy import signal

from filterfm_jax.stages.protocol import Answer

_ORDER = 4
_RIPPLE = 0.15  # The share of what is taken off that is still in the estimate.
_LONGEST_GAP = 16.0  # In periods.


def limit(
    answer: Answer, dt: Float[np.ndarray, "steps"], period: float, bandwidth: float, wraps: bool
) -> None:
    """Changes one channel's `answer` in place. `dt` is in periods."""
    value, lower, upper, rate, _, acceleration, noise = map(np.asarray, answer[:7])
    places, cycles = (
        np.cumsum(dt.clip(max=_LONGEST_GAP)) - min(dt[0], _LONGEST_GAP),
        bandwidth * period,
    )
    if cycles >= 0.5 or places[-1] < 3 or not np.isfinite(value).all():
        return
    level, grid = (
        (np.unwrap(value) if wraps else value) - value[0],
        np.arange(np.ceil(places[-1]) + 1),
    )
    even, edge = np.interp(grid, places, level), int(min(1 / cycles + 2, len(grid)))
    # Each end is mirrored about the line that fits it, so that no single noisy row sets it.
    more, ends = int(min(4 / cycles, 4 * len(grid))), []
    for side in (even, even[::-1]):
        line = np.polynomial.Polynomial.fit(grid[:edge], side[:edge], 1)
        ends.append(
            line(-np.arange(1, more + 1))
            + np.pad(side[:edge] - line(grid[:edge]), (more, 0), "symmetric")[:more][::-1]
        )
    design = signal.butter(_ORDER, max(2 * cycles, 1e-6), output="sos")
    slow = signal.sosfiltfilt(design, np.concatenate([ends[0][::-1], even, ends[1]]), padlen=0)[
        more:-more
    ]
    change = np.interp(places, grid, slow) - level
    removed = float(np.sqrt(np.mean(change**2)))
    value += change
    lower += change - _RIPPLE * removed / 2
    upper += change + _RIPPLE * removed / 2
    noise[:] = np.hypot(noise, removed)
    rate[:] = np.interp(places, grid, slope := np.gradient(slow)) / period
    acceleration[:] = np.interp(places, grid, np.gradient(slope)) / period / period
