"""What real sensors do to a clean signal: noise, spikes, gaps, holds and coarse steps."""

import dataclasses

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy import signal

from filterfm_jax.systems.signals import Signals, log_uniform, smooth


@dataclasses.dataclass(frozen=True)
class Sensed:
    """Readings, with the true noise deviation and what a user might say of it (NaN: nothing)."""

    readings: Signals
    noise_std: Signals
    hint: Signals


def unit_noise(rng: Generator, steps: int, channels: int) -> Signals:
    """Noise of about unit variance: white, or with heavy tails, colour or a part in common."""
    shape = (steps + 32, channels)
    coloured = rng.random() < 0.3

    def draw() -> Signals:
        if rng.random() < (0.4 if coloured else 0.15):
            freedom = rng.uniform(2.5, 6)
            return rng.standard_t(freedom, shape) * np.sqrt(1 - 1.5 / freedom)
        return rng.standard_normal(shape)

    noise = draw()
    if coloured:
        memory, share = 1 - log_uniform(rng, 0.04, 0.7), rng.uniform(0.3, 1)
        slow = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], draw(), axis=0)
        noise = np.sqrt(1 - share) * noise + np.sqrt(share) * slow
    if rng.random() < 0.1:
        share, signs = rng.uniform(0.1, 0.6), rng.choice([-1, 1], rng.choice([1, channels]))
        noise = np.sqrt(1 - share) * noise + np.sqrt(share) * draw()[:, :1] * signs
    return noise[32:]


def sense(
    rng: Generator, states: Signals, level: Float[np.ndarray, "channels"], ideal: bool
) -> Sensed:
    """Reads `states` with noise of deviation `level`. An `ideal` sensor adds only white noise."""
    steps, channels = states.shape
    noise_std = np.broadcast_to(level, states.shape).copy()
    if ideal:
        readings = states + noise_std * rng.standard_normal(states.shape)
    else:
        if rng.random() < 0.1:
            noise_std[rng.integers(steps) :, _some(rng, channels)] *= log_uniform(rng, 0.1, 10)
        elif rng.random() < 0.15:
            noise_std *= np.exp(0.6 * smooth(rng, steps, channels, log_uniform(rng, 30, 500)))
        readings = states + noise_std * unit_noise(rng, steps, channels)
        if rng.random() < 0.1:
            step = level * log_uniform(rng, 0.5, 8) + 1e-9
            readings = np.round(readings / step + rng.uniform(-1, 1) * 1e-9) * step
            noise_std = np.sqrt(noise_std**2 + step**2 / 12)
        if rng.random() < 0.5:
            readings += spikes(rng, steps, channels) * level
        hold_or_lose(rng, readings)

    hint = np.full(states.shape, np.nan)
    if rng.random() < 0.15:
        known = _some(rng, channels)
        hint[:, known] = noise_std[:, known] * np.exp(rng.choice([0, 0.15]) * rng.standard_normal())
    return Sensed(readings, noise_std, hint)


def _some(rng: Generator, channels: int) -> np.ndarray:
    """All the channels, or a random part of them."""
    return rng.random(channels) < rng.choice([0.4, 1.0])


def spikes(rng: Generator, steps: int, channels: int) -> Signals:
    """Wild readings: on one channel or on much of a row, alone or in short bursts."""
    shape = steps, channels
    if rng.random() < 0.3:
        hit = rng.random((steps, 1)) < log_uniform(rng, 0.002, 0.02)
        hit = hit & (rng.random(shape) < rng.choice([0.6, 1.0]))
    else:
        hit = rng.random(shape) < log_uniform(rng, 0.003, 0.05)
    size = log_uniform(rng, 5, 40) if rng.random() < 0.85 else log_uniform(rng, 40, 1e4)
    signs = rng.choice([-1, 1], shape) if rng.random() < 0.7 else rng.choice([-1, 1])
    wild = hit * signs * size * np.exp(rng.choice([0, 0.4]) * rng.standard_normal(shape))
    if rng.random() < 0.2:
        wild[1:] += wild[:-1] * (rng.random((steps - 1, 1)) < 0.5) * rng.uniform(0.3, 1)
    return wild


def hold_or_lose(rng: Generator, readings: Signals) -> None:
    """Slow channels, scattered losses and gaps, in place."""
    steps, channels = readings.shape
    rows = np.arange(steps)
    if rng.random() < 0.1:
        slow, every = _some(rng, channels), round(log_uniform(rng, 2, 24))
        readings[:, slow] = readings[rows - rows % every][:, slow]
        if rng.random() < 0.5:
            readings[np.ix_(rows % every > 0, slow)] = np.nan
    if rng.random() < 0.3:
        lost = rng.random((steps, rng.choice([1, channels, channels]))) < rng.uniform(0.02, 0.5)
        readings[np.broadcast_to(lost, readings.shape)] = np.nan
    if rng.random() < 0.22:
        for _ in range(rng.integers(1, 4)):
            first = rng.integers(steps) if rng.random() < 0.9 else 0
            length = round(log_uniform(rng, 3, steps / 3))
            readings[first : first + length, _some(rng, channels)] = np.nan
