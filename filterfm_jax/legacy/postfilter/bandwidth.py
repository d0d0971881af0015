"""The caller's `bandwidth`: a Butterworth filter of the second order, exact for any intervals."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from filterfm_jax.legacy.constants import RIPPLE, ROUGHNESS_SPAN
from filterfm_jax.legacy.predictors.arithmetic import averaged_size, bounded, chosen
from filterfm_jax.legacy.predictors.protocol import Flags, Signals


class LowPass(NamedTuple):
    """`bandwidth` is per unit of time, or zero. The filter's mode is `real + i imaginary`.

    `lag` is the usual size of what it takes off, and `noise` the same for the readings.
    """

    bandwidth: Signals
    real: Signals
    imaginary: Signals
    lag: Signals
    noise: Signals
    count: Signals  # type: ignore[assignment]


class Refined(NamedTuple):
    """`level` is an offset from the first network's estimate. Times are in periods."""

    level: Signals
    rate: Signals
    acceleration: Signals
    below: Signals
    above: Signals
    rate_reach: Signals
    noise: Signals
    noise_time: Signals


def init(bandwidth: Signals) -> LowPass:
    return LowPass(bandwidth, *[jnp.zeros_like(bandwidth)] * 5)


def step(
    state: LowPass,
    given: Refined,
    motion: Signals,
    residual: Signals,
    fresh: Flags,
    dt: Signals,
    period: Signals,
) -> tuple[LowPass, Refined]:
    """The estimate has moved by `motion`, evenly. `residual` is the reading less that estimate."""
    limited = state.bandwidth > 0
    pace = (2**0.5 * np.pi * jnp.where(limited, state.bandwidth, 1) * period).clip(1e-9, 1e3)
    x = jnp.minimum(pace * dt, 1e4)
    cos, sin, slow = jnp.exp(-x) * jnp.cos(x), jnp.exp(-x) * jnp.sin(x), x < 0.05
    twice = 2 * jnp.where(slow, 1, x)
    fed = (
        jnp.where(slow, 1 - x / 2 + x**3 / 12, (1 - cos + sin) / twice),
        jnp.where(slow, x / 2 - x * x / 3 + x**3 / 12, (1 - cos - sin) / twice),
    )
    real = bounded(state.real * cos - state.imaginary * sin + motion * fed[0])
    imaginary = bounded(state.real * sin + state.imaginary * cos + motion * fed[1])
    behind, count = real + imaginary, jnp.minimum(state.count + fresh, 4 * ROUGHNESS_SPAN)
    lag = averaged_size(state.lag, behind, fresh / count.clip(1))
    noise = averaged_size(state.noise, residual + behind, fresh / count.clip(1))
    ripple = RIPPLE * lag
    rate, acceleration = 2 * pace * imaginary, bounded(2 * pace * pace * (real - imaginary))
    found = given._replace(
        level=given.level - behind,
        rate=rate,
        acceleration=acceleration,
        below=given.below + ripple + (-2 * imaginary).clip(0),
        above=given.above + ripple + (2 * imaginary).clip(0),
        rate_reach=bounded(pace * (4 * ripple + given.below + given.above) / 2)
        + jnp.abs(acceleration) / pace,
        noise=jnp.maximum(given.noise, noise),
    )
    moved = LowPass(state.bandwidth, real, imaginary, lag, noise, count)
    return chosen(limited, (moved, found), (state, given))
