"""The model-free yardstick: per channel, the best of 54 polynomial-trend Kalman filters."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from filterfm_jax.contract import scan_steps

_GRID = [(order, width) for order in (1, 2, 3) for width in np.geomspace(0.003, 2.0, 18)]
_TRANSITION = np.array(
    [[1 / math.factorial(j - i) if j >= i else 0 for j in range(3)] for i in range(3)]
)

Series = Float[np.ndarray, "steps *channels"]


def _gains(steps: int) -> tuple[Float[np.ndarray, "steps grid 3"], Float[np.ndarray, "steps grid"]]:
    """Kalman gains and innovation variances for unit noise; they do not depend on the data."""
    process, cov = np.zeros((2, len(_GRID), 3, 3))
    for index, (order, width) in enumerate(_GRID):
        process[index, order - 1, order - 1] = width ** (2 * order)
        cov[index, :order, :order] = np.diag([1e6, 0.1 + width**2, 1e-3 + width**4][:order])
    gains, variances = np.empty((steps, len(_GRID), 3)), np.empty((steps, len(_GRID)))
    for step in range(steps):
        variances[step] = cov[:, 0, 0] + 1
        gains[step] = cov[:, 0] / variances[step, :, None]
        cov = cov - gains[step, :, :, None] * cov[:, None, 0]
        cov = _TRANSITION @ cov @ _TRANSITION.T + process
    return gains, variances


@jax.jit
def _run_grid(y: Array, gains: Array) -> tuple[Float[Array, "steps grid channels"], Array]:
    def step(mean: Array, reading: Array, gain: Array) -> tuple[Array, tuple[Array, Array]]:
        innovation = reading - mean[0]
        level, velocity, acceleration = mean + gain.T[..., None] * innovation
        ahead = [level + velocity + acceleration / 2, velocity + acceleration, acceleration]
        return jnp.stack(ahead), (level, innovation)

    return scan_steps(step, jnp.zeros((3, len(_GRID), y.shape[1]), y.dtype), y, gains)[1]


def _best_of_grid(y: ArrayLike, truth: ArrayLike | None) -> Series:
    readings = np.asarray(y, float)
    centred = (readings - readings[0]).reshape(len(readings), -1)
    gains, variances = _gains(len(readings))
    levels, innovations = map(np.asarray, _run_grid(centred, gains))
    if truth is None:
        squares = (innovations[1:] ** 2 / variances[1:, :, None]).sum(0)
        cost = (len(readings) - 1) * np.log(squares + 1e-300) + np.log(variances[1:]).sum(0)[
            :, None
        ]
    else:
        cost = ((levels - (np.asarray(truth) - readings[0]).reshape(len(centred), 1, -1)) ** 2).sum(
            0
        )
    best = levels[:, cost.argmin(0), np.arange(centred.shape[1])]
    return best.reshape(readings.shape) + readings[0]


def fitted_trend(y: Float[ArrayLike, "steps *channels"]) -> Series:
    """The filter of highest likelihood over the whole record, which must have no gaps."""
    return _best_of_grid(y, None)


def hindsight_trend(
    y: Float[ArrayLike, "steps *channels"], truth: Float[ArrayLike, "steps *channels"]
) -> Series:
    """The filter of least error against the truth: a bound on tuning, which no user can reach."""
    return _best_of_grid(y, truth)
