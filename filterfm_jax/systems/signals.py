"""Random clean signals of the kinds that real sensors see and chaotic flows do not cover.

Every family takes a period in samples, which sets its time scale, and returns independent columns.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy import fft, signal

Signals = Float[np.ndarray, "steps channels"]
Family = Callable[[Generator, int, int, float], Signals]

PERIODS = (5.0, 1000.0)


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def standardised(x: Signals) -> Signals:
    return (x - x.mean(0)) / (x.std(0) + 1e-9)


def _from_spectrum(
    rng: Generator, steps: int, channels: int, amplitude: Callable[[np.ndarray], np.ndarray]
) -> Signals:
    size = fft.next_fast_len(2 * steps, real=True)  # Twice as long, so the end does not wrap.
    gain = amplitude(fft.rfftfreq(size)[:, None])
    noise = rng.standard_normal((len(gain), 2 * channels)).view(complex)
    return standardised(fft.irfft(noise * gain, size, axis=0)[:steps])


def smooth(rng: Generator, steps: int, channels: int, period: float) -> Signals:
    """Low-pass noise, from once differentiable to almost band-limited."""
    slope, knee = log_uniform(rng, 1.3, 10), rng.choice([2, 2, 6])
    return _from_spectrum(
        rng, steps, channels, lambda f: (1 + (f * period) ** knee) ** (-slope / knee)
    )


def rough(rng: Generator, steps: int, channels: int, period: float) -> Signals:
    """Noise whose power falls only as f to the -1 to -4, so that it moves from row to row."""
    slope = rng.uniform(0.5, 2)
    return _from_spectrum(rng, steps, channels, lambda f: (1 + (f * period) ** 2) ** (-slope / 2))


def resonant(rng: Generator, steps: int, channels: int, period: float) -> Signals:
    """One to four lightly or heavily damped modes, driven by noise."""

    def amplitude(f: np.ndarray) -> np.ndarray:
        power = np.zeros_like(f)
        for mode in range(rng.choice([1, 1, 2, 2, 3, 4])):
            ratio = f * max(period * (log_uniform(rng, 0.25, 5) if mode else 1), 3)
            quality, share = log_uniform(rng, 1, 200), log_uniform(rng, 0.02, 1)
            power += share / quality / ((1 - ratio**2) ** 2 + (ratio / quality) ** 2)
        return np.sqrt(power) / (1 + (f * period / log_uniform(rng, 1.2, 20)) ** 4)

    return _from_spectrum(rng, steps, channels, amplitude)


def _cycles(rng: Generator, steps: int, period: float) -> Float[np.ndarray, "steps 1"]:
    """Phase in cycles, at a pace that wanders a little."""
    wander = log_uniform(rng, 1e-3, 0.15) * smooth(rng, steps, 1, period * log_uniform(rng, 2, 40))
    return rng.uniform() + np.cumsum(np.exp(wander), axis=0) / period


def _envelope(rng: Generator, steps: int, period: float, depth: float) -> Signals:
    return np.exp(depth * smooth(rng, steps, 1, period * log_uniform(rng, 2, 40)))


def harmonic(rng: Generator, steps: int, channels: int, period: float) -> Signals:
    """A repeating shape; its columns share their phase."""
    orders = np.arange(1, max(2, min(rng.choice([2, 3, 5, 12]), int(period / 3))))
    weights = rng.standard_normal((len(orders), 2 * channels)).view(complex)
    weights /= orders[:, None] ** rng.uniform(0.5, 2.5)
    shape = (np.exp(2j * np.pi * _cycles(rng, steps, period) * orders) @ weights).real
    return standardised(shape * _envelope(rng, steps, period, log_uniform(rng, 0.01, 0.6)))


def pulses(rng: Generator, steps: int, channels: int, period: float) -> Signals:
    """A few narrow and wide bumps per cycle, on a drifting baseline."""
    period = float(np.clip(period, 16, 300))
    count = rng.integers(1, 6)
    widths = np.exp(rng.uniform(np.log(max(1 / period, 0.008)), np.log(0.12), count))
    centres = np.cumsum(widths * rng.uniform(1, 4, count))
    distance = (_cycles(rng, steps, period) - centres + 0.5) % 1 - 0.5
    heights = rng.standard_normal((count, channels)) / np.sqrt(widths)[:, None]
    shape = np.exp(-0.5 * (distance / widths) ** 2) @ heights
    shape *= _envelope(rng, steps, period, log_uniform(rng, 0.01, 0.3))
    drift = log_uniform(rng, 0.02, 1) * smooth(rng, steps, channels, period * 5)
    return standardised(standardised(shape) + drift)


def walk(rng: Generator, steps: int, channels: int, period: float) -> Signals:
    """A random walk in level, in velocity or in both, with light or heavy tails."""
    shape = (2, steps, channels)
    kicks = rng.standard_t(3, shape) if rng.random() < 0.25 else rng.standard_normal(shape)
    velocity = signal.lfilter([1], [1, -np.exp(-1 / period)], kicks[0], axis=0)
    return standardised(np.cumsum(velocity + rng.choice([0, 5, 1e3]) * kicks[1], axis=0))


def switching(rng: Generator, steps: int, channels: int, period: float) -> Signals:
    """Steps, ramps or knocks at random times, seen directly or through a lag or a resonance."""
    period = max(period, 20)
    events = rng.random((steps, channels)) < 2 / min(period, steps)
    events[rng.integers(steps), :] = True
    x = events * rng.standard_normal((steps, channels))
    order = rng.choice([0, 1, 1, 1, 2])
    for _ in range(order):
        x = signal.lfilter([1], [1, -np.exp(-0.2 / period)], x, axis=0)
    if order == 0 or rng.random() < 0.7:
        decay = np.exp(-1 / (period * log_uniform(rng, 0.02, 0.5)))
        turn = rng.choice([0, 0, log_uniform(rng, 0.05, 1)])
        poles = [1, -decay] if rng.random() < 0.3 else [1, -2 * decay * np.cos(turn), decay**2]
        x = signal.lfilter([1], poles, x, axis=0)
    return standardised(x)


_FAMILIES: dict[Family, float] = {
    smooth: 0.24,
    resonant: 0.24,
    harmonic: 0.14,
    pulses: 0.12,
    walk: 0.12,
    switching: 0.14,
}


def _source(rng: Generator, steps: int, channels: int) -> Signals:
    """One family's columns, perhaps with a second family added, bursts or saturation."""

    def draw() -> Signals:
        family = list(_FAMILIES)[rng.choice(len(_FAMILIES), p=list(_FAMILIES.values()))]
        limits = PERIODS if rng.random() < 0.6 else (15, 200)
        return family(rng, steps, channels, log_uniform(rng, *limits))

    x = draw()
    if rng.random() < 0.25:
        x = x + log_uniform(rng, 0.05, 1) * draw()
    twist = rng.random()
    if twist < 0.08:
        x = x * _envelope(rng, steps, steps / 30, rng.uniform(0.5, 1.5))
    elif twist < 0.12:
        x = np.minimum(x, rng.uniform(0.3, 1.5))
    elif twist < 0.16:
        x = np.tanh(x * rng.uniform(0.7, 3))
    elif twist < 0.2:
        x = np.exp(x.clip(-4, 4) * rng.uniform(0.3, 1.2))
    return standardised(x)


def random_signals(rng: Generator, steps: int, channels: int) -> Signals:
    """Channels that are unrelated, alike, redundant, delayed or each other's derivatives."""
    relation = rng.choice(5, p=[0.17, 0.2, 0.43, 0.1, 0.1]) if channels > 1 else 1
    if relation == 0:
        groups = np.array_split(np.arange(channels), min(channels, 6))
        x = np.concatenate([_source(rng, steps, len(group)) for group in groups], axis=1)
    elif relation == 1:
        x = _source(rng, steps, channels)
    elif relation == 2:
        rank = round(log_uniform(rng, 1, min(channels, 12)))
        factors = _source(rng, steps, rank) * rng.uniform(0.3, 1, rank)
        x = standardised(factors @ rng.standard_normal((rank, channels)))
        if rng.random() < 0.5:
            x += log_uniform(rng, 0.02, 0.7) * _source(rng, steps, channels)
    elif relation == 3:
        lags = rng.integers(0, rng.choice([4, 12, 32]), channels)
        x = _source(rng, steps + 32, 1)[np.arange(steps)[:, None] + lags, 0]
    else:
        velocity = _source(rng, steps, (channels + 1) // 2)
        position = signal.lfilter([1], [1, -rng.choice([0.95, 0.99, 1])], velocity, axis=0)
        x = np.concatenate([standardised(position), velocity], axis=1)[:, :channels]
    return x * rng.choice([-1, 1], channels)
