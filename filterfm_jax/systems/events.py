"""Clean signals with real edges, brief peaks and calendars, which a filter must not erase."""

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy import signal

from filterfm_jax.systems.signals import Signals, log_uniform, smooth, standardised

Edged = tuple[Signals, Signals]
"""The smooth part of a signal, and its jumps, which have no rate. Both are in noise deviations."""


def _background(rng: Generator, steps: int, channels: int) -> Signals:
    size = log_uniform(rng, 0.3, 8) * (rng.random() < 0.7)
    return size * smooth(rng, steps, channels, log_uniform(rng, 20, 600))


def _moments(rng: Generator, steps: int, period: float, jitter: float) -> np.ndarray:
    gaps = period * np.exp(jitter * rng.standard_normal(int(2 * steps / period) + 4))
    rows = np.cumsum(np.maximum(gaps, 3)) - rng.uniform(0, period)
    return rows[(rows >= 1) & (rows < steps)].astype(int)


def loads(rng: Generator, steps: int, channels: int) -> Edged:
    """Appliances that switch between two or more levels, together or apart."""

    def one() -> Float[np.ndarray, "steps"]:
        moments = _moments(rng, steps, log_uniform(rng, 8, 250), rng.choice([0.02, 0.3, 0.8]))
        count = np.searchsorted(moments, np.arange(steps), "right")
        levels = rng.choice(
            [np.arange(len(moments) + 1) % 2, rng.standard_normal(len(moments) + 1)]
        )
        return levels[count] * log_uniform(rng, 5, 1000) * rng.choice([-1, 1])

    shared = rng.random() < 0.4
    jumps = (
        one()[:, None] * rng.normal(1, 0.4, channels)
        if shared
        else np.stack([one() for _ in range(channels)], 1)
    )
    return _background(rng, steps, channels), jumps


def sawtooth(rng: Generator, steps: int, channels: int) -> Edged:
    """Ramps that fall back: a wrapping counter, or a tank that is emptied."""
    period = np.exp(rng.uniform(np.log(12), np.log(300), channels))
    pace = np.exp(log_uniform(rng, 1e-3, 0.3) * smooth(rng, steps, channels, 400)) / period
    phase, size = np.cumsum(pace, axis=0) + rng.random(channels), log_uniform(rng, 8, 500)
    size *= rng.choice([-1, 1])
    return size * phase, -size * np.floor(phase)


def peaks(rng: Generator, steps: int, channels: int) -> Edged:
    """A shape of one to four rows that comes back: heel strikes, heartbeats, knocks."""
    moments = _moments(rng, steps, log_uniform(rng, 14, 160), log_uniform(rng, 0.004, 0.12))
    train = np.zeros(steps)
    train[moments] = np.exp(log_uniform(rng, 0.03, 0.35) * rng.standard_normal(len(moments)))
    shapes = rng.standard_normal((channels, rng.integers(1, 5)))
    shapes[:, 0] += np.sign(shapes[:, 0])
    shapes *= rng.uniform(0.4, 1) ** np.arange(shapes.shape[1]) * log_uniform(rng, 4, 80)
    jumps = np.stack([signal.lfilter(shape, [1], train) for shape in shapes], axis=1)
    return _background(rng, steps, channels), jumps


def calendar(rng: Generator, steps: int, channels: int) -> Signals:
    """Daily profiles with other days at the week's end, and weather on top; or tides."""
    day, rows = rng.choice([24, 48, 96, 144, log_uniform(rng, 10, 200)]), np.arange(steps)[:, None]
    phase = rows / day + 7 * rng.random()
    if rng.random() < 0.25:
        tones = np.concatenate([rng.normal(1, 0.04, 4), rng.normal(0.5, 0.03, 2), [2]])
        weights = rng.standard_normal((7, 2 * channels)).view(complex) * rng.random((7, 1)) ** 2
        x = (np.exp(2j * np.pi * phase * tones) @ weights).real
    else:
        orders = np.arange(1, min(rng.choice([3, 6, 14]), int(day / 3)) + 1)
        weights = rng.standard_normal((2, len(orders), 2 * channels)).view(complex)
        usual, other = (
            np.exp(2j * np.pi * phase * orders) @ (weights / orders[:, None] ** rng.uniform(0.8, 2))
        ).real
        weekend = signal.lfilter([0.3], [1, -0.7], 1.0 * (phase % 7 >= 5), axis=0) * (
            rng.random() < 0.6
        )
        x = usual + weekend * (0.4 * other - 0.4 * usual + rng.normal(size=channels))
        x = np.maximum(x, 0) if rng.random() < 0.15 else x
        x *= np.exp(
            log_uniform(rng, 0.02, 0.5)
            * smooth(rng, steps, channels, day * log_uniform(rng, 0.1, 6))
        )
    weather = log_uniform(rng, 0.03, 1) * smooth(
        rng, steps, channels, day * log_uniform(rng, 0.5, 10)
    )
    return standardised(standardised(x) + weather)
