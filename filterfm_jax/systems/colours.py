"""Noise that is filtered, averaged, resampled, differenced, counted or drifting."""

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy import signal

from filterfm_jax.systems.signals import log_uniform

Noise = Float[np.ndarray, "steps"]
_SETTLING = 200


def _white(rng: Generator, steps: int) -> Noise:
    return (
        rng.standard_t(rng.uniform(3, 8), steps) if rng.random() < 0.12 else rng.normal(size=steps)
    )


def lagged(rng: Generator, steps: int) -> Noise:
    """Behind one or two first-order lags."""
    x = _white(rng, steps)
    for _ in range(rng.choice([1, 1, 1, 2])):
        x = signal.lfilter([1], [1, -np.exp(-1 / log_uniform(rng, 0.7, 8))], x)
    return x


def anti_aliased(rng: Generator, steps: int) -> Noise:
    """The filter may have run at a higher rate than the log's."""
    order, faster = rng.choice([1, 2, 2, 3, 4, 4, 6, 8]), rng.choice([1, 1, 4])
    cutoff = (rng.uniform(0.2, 0.9) if rng.random() < 0.7 else log_uniform(rng, 0.06, 0.4)) / faster
    family = rng.choice(["butter", "butter", "bessel", "cheby1"])
    sections = signal.iirfilter(order, cutoff, 0.2, btype="low", ftype=family, output="sos")
    return signal.sosfilt(sections, _white(rng, steps * int(faster)))[::faster]


def averaged(rng: Generator, steps: int) -> Noise:
    length = round(log_uniform(rng, 1.8, 12))
    window = np.ones(length) if rng.random() < 0.8 else np.hanning(length + 3)
    return signal.lfilter(window, [1], _white(rng, steps))


def interpolated(rng: Generator, steps: int) -> Noise:
    return np.interp(np.arange(steps) / rng.uniform(1.1, 6), np.arange(steps), _white(rng, steps))


def differenced(rng: Generator, steps: int) -> Noise:
    """Of a speed from positions, perhaps over several rows."""
    taps = np.zeros(rng.choice([2, 2, 2, 2, 3, 5]))
    taps[[0, -1]] = 1, -min(rng.uniform(0.4, 1.2), 1)
    return signal.lfilter(taps, [1], _white(rng, steps))


def drifting(rng: Generator, steps: int) -> Noise:
    """A white floor under slow error."""
    memory = np.exp(-1 / log_uniform(rng, 1.5, 30))
    slow = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], _white(rng, steps))
    return _white(rng, steps) + log_uniform(rng, 0.3, 3) * slow


def resonant(rng: Generator, steps: int) -> Noise:
    """A mount that rings, broadly."""
    angle, radius = rng.uniform(0.6, 2.8), rng.uniform(0.4, 0.8)
    return signal.lfilter([1], [1, -2 * radius * np.cos(angle), radius**2], _white(rng, steps))


_COLOURS = {lagged: 0.22, anti_aliased: 0.34, averaged: 0.15, interpolated: 0.03}
_COLOURS |= {differenced: 0.13, drifting: 0.1, resonant: 0.03}


def coloured_noise(rng: Generator, steps: int) -> Noise:
    """Of unit deviation. A converter after the filter may add a white floor."""
    colour = list(_COLOURS)[rng.choice(len(_COLOURS), p=list(_COLOURS.values()))]
    x = colour(rng, steps + _SETTLING)[_SETTLING:]
    x = x / x.std() + (rng.random() < 0.2) * log_uniform(rng, 0.01, 0.5) * rng.normal(size=steps)
    return x / x.std()


def counted(rng: Generator, speed: Noise, level: float) -> Noise:
    """The error of a speed that is the whole counts of an encoder since the row before."""
    count = level * 6**0.5
    speed = speed + count * rng.uniform(0, 20)
    travel = np.cumsum(speed / count) + log_uniform(rng, 0.01, 0.3) * rng.normal(size=len(speed))
    return count * np.diff(np.round(travel), prepend=0) - speed
