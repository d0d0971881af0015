"""The model-free yardstick: per channel, the best of 54 polynomial-trend Kalman filters."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from filterfm_jax.filters.model_free import ChannelEstimate, ChannelFilter, Scalar
from filterfm_jax.interface.contract import scan_steps

_GRID = [(order, width) for order in (1, 2, 3) for width in np.geomspace(0.003, 2.0, 18)]
_TRANSITION = np.array(
    [[1 / math.factorial(j - i) if j >= i else 0 for j in range(3)] for i in range(3)]
)

Series = Float[np.ndarray, "steps *channels"]


def _grid() -> Float[np.ndarray, "2 grid 3"]:
    """Each filter's process variances and first variances, for unit noise."""
    process, first = np.zeros((2, len(_GRID), 3))
    for index, (order, width) in enumerate(_GRID):
        process[index, order - 1] = width ** (2 * order)
        first[index, :order] = [1e6, 0.1 + width**2, 1e-3 + width**4][:order]
    return np.stack([process, first])


@functools.lru_cache(4)
def _gains(steps: int) -> tuple[Float[np.ndarray, "steps grid 3"], Float[np.ndarray, "steps grid"]]:
    """Kalman gains and innovation variances for unit noise; they do not depend on the data."""
    process, cov = _grid()[..., None] * np.eye(3)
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


def _best_of_grid(y: ArrayLike, truth: ArrayLike | None) -> tuple[Series, np.ndarray, np.ndarray]:
    """The estimates, and each channel's place in the grid and estimated noise."""
    readings = np.asarray(y, float)
    if len(readings) < 2 or not np.isfinite(readings).all():
        raise ValueError("A trend filter is fitted on two or more rows with no gaps.")
    centred = (readings - readings[0]).reshape(len(readings), -1)
    gains, variances = _gains(len(readings))
    levels, innovations = map(np.asarray, _run_grid(centred, gains))
    noise = (innovations[1:] ** 2 / variances[1:, :, None]).mean(0)
    if truth is None:
        cost = np.log(noise + 1e-300) + np.log(variances[1:]).mean(0)[:, None]
    else:
        wanted = (np.asarray(truth) - readings[0]).reshape(len(centred), 1, -1)
        cost = ((levels - wanted) ** 2).sum(0)
    best, channels = cost.argmin(0), np.arange(centred.shape[1])
    estimates = levels[:, best, channels].reshape(readings.shape) + readings[0]
    return estimates, best, np.sqrt(noise[best, channels])


def fitted_trend(y: Float[ArrayLike, "steps *channels"]) -> Series:
    """The filter of highest likelihood over the whole record, which must have no gaps."""
    return _best_of_grid(y, None)[0]


def trend_innovations(y: Float[np.ndarray, "steps"]) -> Float[np.ndarray, "steps grid"]:
    """Each reading less each filter's prediction of it. There are no gaps."""
    size = np.abs(y - y[0]).max() or 1
    padded = np.zeros((1 << len(y).bit_length(), 1))  # So that few lengths are compiled.
    padded[: len(y), 0] = (y - y[0]) / size
    return size * np.asarray(_run_grid(padded, _gains(len(padded))[0])[1], float)[: len(y), :, 0]


def hindsight_trend(
    y: Float[ArrayLike, "steps *channels"], truth: Float[ArrayLike, "steps *channels"]
) -> Series:
    """The filter of least error against the truth: a bound on tuning, which no user can reach."""
    return _best_of_grid(y, truth)[0]


def trend(sample: Float[ArrayLike, "steps *channels"]) -> ChannelFilter:
    """For each channel, the Kalman filter of a level, a velocity or an acceleration that fits best.

    Args:
        sample: Readings to choose by, as [T] or [T, M], with no gaps.

    Returns:
        A filter with `init`, `step` and `filter`.

    Raises:
        ValueError: The sample has gaps, or is too short.

    Examples:
        >>> baseline = ffm.filters.trend(np.random.default_rng(0).normal(0, 1, 100))
    """
    _, best, noise_std = _best_of_grid(sample, None)

    def start(settings: Array) -> tuple[Array, Array]:
        return jnp.zeros(3), jnp.diag(settings[3:6])

    def advance(
        settings: Array, prior: tuple[Array, Array], y: Scalar
    ) -> tuple[tuple, ChannelEstimate]:
        (mean, cov), present, noise = prior, jnp.isfinite(y), settings[6]
        miss, doubt = y - mean[0], cov[0, 0] + 1
        gain = present * cov[0] / doubt
        mean, cov = mean + gain * jnp.nan_to_num(miss), cov - jnp.outer(gain, cov[0])
        ahead = _TRANSITION @ mean, _TRANSITION @ cov @ _TRANSITION.T + jnp.diag(settings[:3])
        deviation = noise * jnp.sqrt(cov[0, 0])
        return ahead, ChannelEstimate(mean[0], deviation, mean[1], miss / (noise * jnp.sqrt(doubt)))

    return ChannelFilter(np.column_stack([*_grid()[:, best], noise_std]), start, advance)
