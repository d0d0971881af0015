"""The caller's `bandwidth`: a Butterworth filter of the second order, exact for any intervals."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from filterfm_jax.core.arithmetic import averaged, root
from filterfm_jax.core.intake import PerChannel
from filterfm_jax.core.network import Readout
from filterfm_jax.core.observation import Observation

RIPPLE = 0.15  # The share of what it takes off that is still in the estimate.
RIPPLE_SPAN = 192.0


class LowPass(NamedTuple):
    """The filter's mode is `real + i imaginary`, and `level` is the last that it was given.

    `lag` is the mean square of what it takes off that, and `noise` the same for the readings.
    """

    level: PerChannel
    real: PerChannel
    imaginary: PerChannel
    lag: PerChannel
    noise: PerChannel
    readings: PerChannel


def step(
    s: LowPass, found: Readout, seen: Observation, bandwidth: PerChannel
) -> tuple[LowPass, Readout]:
    """The estimate is taken to have moved evenly since the row before."""
    pace = (2**0.5 * np.pi * bandwidth * seen.stride).clip(1e-9, 1e3)
    x, motion = jnp.minimum(pace * seen.dt, 1e4), found.level - s.level
    cos, sin, slow = jnp.exp(-x) * jnp.cos(x), jnp.exp(-x) * jnp.sin(x), x < 0.05
    twice = 2 * jnp.where(slow, 1, x)
    real = s.real * cos - s.imaginary * sin
    real += motion * jnp.where(slow, 1 - x / 2 + x**3 / 12, (1 - cos + sin) / twice)
    imaginary = s.real * sin + s.imaginary * cos
    imaginary += motion * jnp.where(slow, x / 2 - x * x / 3 + x**3 / 12, (1 - cos - sin) / twice)
    behind, count = real + imaginary, jnp.minimum(s.readings + seen.fresh, RIPPLE_SPAN)
    lag, noise = (
        jnp.where(seen.fresh > 0, averaged(old, new**2, count, RIPPLE_SPAN), old)
        for old, new in ((s.lag, behind), (s.noise, seen.reading - found.level + behind))
    )
    ripple, acceleration = RIPPLE * root(lag), 2 * pace**2 * (real - imaginary)
    return LowPass(
        found.level - seen.origin_step, real, imaginary, lag, noise, count
    ), found._replace(
        level=found.level - behind,
        rate=2 * pace * imaginary,
        acceleration=acceleration,
        reach=found.reach + ripple + 2 * jnp.abs(imaginary),
        rate_reach=pace * (2 * ripple + found.reach) + jnp.abs(acceleration) / pace,
        noise=jnp.maximum(found.noise, root(noise)),
    )
