"""The rate and the acceleration of a smoothed, evenly spaced channel.

What little noise is left in the value would swamp its derivatives. So it is smoothed further, as
far as that moves it by only a small share of its own error.
"""

import numpy as np
from jaxtyping import Float
from scipy.interpolate import CubicSpline
from scipy.linalg import solveh_banded

from filterfm_jax.interface.estimate import BAND_DEVIATIONS
from filterfm_jax.stages.protocol import Answer

Curve = Float[np.ndarray, "steps"]

_THIRD_DIFFERENCE = np.array([-1.0, 3.0, -3.0, 1.0])
_BANDWIDTHS = (0.015, 3.0)  # In radians per row.
_HALVINGS = 6
_RATE_REACH = 1.8  # A brick wall gives pi over root three.
_RATE_SHARE, _ACCELERATION_SHARE = 0.15, 0.22


def _whittaker(x: Curve, bandwidth: float) -> Curve:
    """Least squares with a penalty on third differences, which leaves the ends unbiased."""
    bands = np.correlate(_THIRD_DIFFERENCE, _THIRD_DIFFERENCE, "full")[3:, None] * np.ones(
        len(x) - 3
    )
    bands[0] += bandwidth**6
    return x - np.convolve(solveh_banded(bands, np.diff(x, 3), lower=True), _THIRD_DIFFERENCE)


def _smoothest(x: Curve, tolerance: float) -> Curve:
    (low, high), best = _BANDWIDTHS, x
    for _ in range(_HALVINGS if len(x) > 7 else 0):
        middle = (low * high) ** 0.5
        if np.std((found := _whittaker(x, middle)) - x) < tolerance:
            high, best = middle, found
        else:
            low = middle
    return best


def derivatives(
    x: Curve, error: float, at: Float[np.ndarray, "points"]
) -> tuple[np.ndarray, np.ndarray]:
    """Per row, at the fractional row numbers `at`. `error` is the deviation of the error in `x`."""
    rows = np.arange(len(x))
    rate = CubicSpline(rows, _smoothest(x, _RATE_SHARE * error))(at, 1)
    slower = CubicSpline(rows, _smoothest(x, _ACCELERATION_SHARE * error))(rows, 1)
    return rate, CubicSpline(rows, slower)(
        at.clip(1, len(x) - 2), 1
    )  # A spline swings at its ends.


def rate_reach(answer: Answer, period: float) -> np.ndarray:
    """Of the smoothed rate's band. The error fills the frequencies that the smoother lets through,
    and its share of the noise's variance tells how wide those are.
    """
    reach, noise = np.asarray(answer.upper - answer.lower) / 2, np.asarray(answer.noise)
    passed = (
        np.divide(reach / BAND_DEVIATIONS, noise, out=np.ones_like(reach), where=noise > 0) ** 2
    )
    usual = np.median(np.nan_to_num(passed), axis=0)
    return _RATE_REACH * reach * np.minimum(passed, 2 * usual).clip(max=0.7) / period
