"""Clean signals of one channel, and the fine detail that rides on some of them."""

import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy import signal
from scipy.interpolate import CubicSpline

from filterfm_jax.systems import events, signals
from filterfm_jax.systems.signals import log_uniform

Curve = Float[np.ndarray, "steps"]
Shape = Callable[[Generator, int], Curve]

_FLOWS, _FLOW_STEPS = 192, 12_000
_BACKWARDS = 0.12  # The smoother runs the filter both ways.


def standardised(x: Curve) -> Curve:
    return (x - x.mean()) / (x.std() if x.std() > 1e-9 * np.abs(x).max() else 1)


def slow(rng: Generator, steps: int, low: float = 60, high: float = 3000) -> Curve:
    return signals.smooth(rng, steps, 1, log_uniform(rng, low, high))[:, 0]


def waves(rng: Generator, steps: int, low: float = 25, high: float = 2000) -> Curve:
    turns = [np.arange(steps) / log_uniform(rng, low, high) for _ in range(rng.integers(1, 4))]
    return np.sum([rng.uniform(0.2, 1) * np.sin(2 * np.pi * (x + rng.random())) for x in turns], 0)


def chirp(rng: Generator, steps: int) -> Curve:
    pace = np.linspace(rng.choice([0, 0.3]), 1, steps)[:: rng.choice([1, 1, -1])]
    return np.sin(2 * np.pi * np.cumsum(pace) / log_uniform(rng, 10, 400))


def ramp(rng: Generator, steps: int) -> Curve:
    rows = np.arange(steps) / steps
    return rows + rng.choice([0, 0, rng.normal()]) * rows**2


def rest(rng: Generator, steps: int) -> Curve:
    """Nearly constant, but for a rare step or a slow drift."""
    stepped = np.arange(steps) > rng.integers(8, steps) * rng.choice([1, 0.1])
    return 1.0 * stepped if rng.random() < 0.5 else slow(rng, steps, 2000, 20_000)


def levels(rng: Generator, steps: int) -> Curve:
    """Set points, switches and staircases, at steady or random times."""
    hold = log_uniform(rng, 6, 700)
    lengths = np.full(steps, round(hold))
    if rng.random() < 0.6:
        lengths = rng.integers(2, 12) + rng.geometric(1 / hold, steps)
    count = np.searchsorted(np.cumsum(lengths), np.arange(steps), "right")
    values = [
        rng.standard_normal(steps),
        rng.integers(0, 5, steps),
        np.arange(steps) % 2,
        np.cumsum(rng.lognormal(0, 0.7, steps)),
    ]
    return 1.0 * values[rng.integers(4)][count]


def schedule(rng: Generator, steps: int) -> Curve:
    """A few settings, which change by the clock. A slow sensor's held noise looks much the same."""
    turns = np.arange(steps) // round(log_uniform(rng, 4, 150))
    if rng.random() < 0.4:
        return turns % 2.0
    return 1.0 * rng.integers(0, rng.integers(2, 9), steps)[turns]


def pulses(rng: Generator, steps: int) -> Curve:
    """Of a row or a few, at a steady pace."""
    return 1.0 * (
        (np.arange(steps) + rng.integers(99)) % rng.integers(12, 150) < rng.choice([1, 1, 3])
    )


def settling(rng: Generator, steps: int) -> Curve:
    return signal.lfilter([1], [1, -np.exp(-1 / log_uniform(rng, 2, 100))], levels(rng, steps))


def sawtooth(rng: Generator, steps: int) -> Curve:
    if rng.random() < 0.5:
        return np.arange(steps) % round(log_uniform(rng, 15, 600)) * 1.0
    return np.add(*events.sawtooth(rng, steps, 1))[:, 0]


def moves(rng: Generator, steps: int) -> Curve:
    """Rests, and straight or smooth moves between them."""
    pace = log_uniform(rng, 15, 500)
    knots = np.cumsum(4 + rng.exponential(pace, int(steps / pace) * 2 + 8))
    values = rng.standard_normal(len(knots))
    if rng.random() < 0.75:
        values[1::2] = values[:-1:2]
    window = np.hanning(round(log_uniform(rng, 1, 60)) + 2)
    x = np.interp(np.arange(steps), knots, values) - values[0]
    return signal.lfilter(window, [window.sum()], x)


def _strikes(rng: Generator, steps: int, low: float, high: float) -> Curve:
    """Of uneven strength, at a steady pace, a loose one or none."""
    period, spread = log_uniform(rng, low, high), rng.choice([0, 0.02, 0.15, 1])
    gaps = period * rng.lognormal(0, spread, int(3 * steps / period) + 4)
    rows = (np.cumsum(gaps) - rng.uniform(0, 0.8) * min(gaps[0], steps)).astype(int)
    train = np.zeros(steps)
    train[rows[rows < steps]] = rng.lognormal(0, rng.choice([0, 0.2, 0.5]), (rows < steps).sum())
    return train


def bumps(rng: Generator, steps: int) -> Curve:
    width = log_uniform(rng, 1.3, 16)
    rows = np.arange(round(8 * width))
    shapes = np.exp(-0.5 * (rows / width - 4) ** 2), rows * np.exp(-rows / width)
    return signal.lfilter(shapes[int(rng.random() < 0.3)], [1], _strikes(rng, steps, 25, 400))


def ring_downs(rng: Generator, steps: int) -> Curve:
    angle, decay = 2 * np.pi / log_uniform(rng, 8, 120), 1 - log_uniform(rng, 0.005, 0.1)
    train = _strikes(rng, steps, 80, 600) * rng.choice([-1, 1], steps)
    return signal.lfilter([1], [1, -2 * decay * np.cos(angle), decay**2], train)


def impacts(rng: Generator, steps: int) -> Curve:
    """Brief, ringing hits, as in a foot's accelerometer."""
    angle, decay = rng.uniform(0.3, 2.0), rng.uniform(0.55, 0.93)
    onset = rng.standard_normal(rng.choice([1, 1, 3, 6]))
    train = _strikes(rng, steps, 25, 350)
    x = signal.lfilter(onset, [1, -2 * decay * np.cos(angle), decay**2], train)
    return standardised(x) + rng.choice([0, 0, rng.uniform(0, 2)]) * repeating(rng, steps)


def repeating(rng: Generator, steps: int) -> Curve:
    family = signals.harmonic if rng.random() < 0.6 else signals.pulses
    return family(rng, steps, 1, log_uniform(rng, 7, 300))[:, 0]


def weekly(rng: Generator, steps: int) -> Curve:
    length = rng.choice([7, 7, 12, 24, int(rng.integers(4, 60))])
    pattern = np.resize(rng.standard_normal(length), steps)
    return pattern + log_uniform(rng, 0.05, 3) * slow(rng, steps, 150)


def daylight(rng: Generator, steps: int) -> Curve:
    phase = np.arange(steps) / rng.choice([24, 48, 96, 144, 288]) + rng.choice([0, rng.random()])
    clouds = signals.rough(rng, steps, 1, log_uniform(rng, 30, 500))[:, 0]
    sun = np.maximum(-np.cos(2 * np.pi * phase), 0) ** rng.choice([1, 1, 2])
    return sun * np.exp(log_uniform(rng, 0.02, 0.5) * clouds)


def counter(rng: Generator, steps: int) -> Curve:
    rate = log_uniform(rng, 0.1, 50) * np.exp(rng.choice([0, 0, 1]) * slow(rng, steps))
    return 1.0 * np.cumsum(rng.poisson(rate * (slow(rng, steps, 100) > rng.choice([-9, -9, 0]))))


def walk(rng: Generator, steps: int) -> Curve:
    kicks = rng.standard_t(rng.choice([3, 4, 100, 100]), steps)
    return np.cumsum(kicks * np.exp(rng.choice([0, 0.4]) * slow(rng, steps, 200)))


def swell(rng: Generator, steps: int) -> Curve:
    """A band of frequencies, steady or in bursts."""
    low = log_uniform(rng, 0.012, 0.35)
    band = low, min(low * rng.uniform(1.2, 3.5), 0.8)
    sections = signal.butter(rng.integers(1, 4), band, "band", output="sos")
    x = signal.sosfilt(sections, rng.standard_normal(steps + 300))[300:]
    return x * (slow(rng, steps, 200, 1500) > rng.uniform(-1, 0.8)) if rng.random() < 0.3 else x


def broadband(rng: Generator, steps: int) -> Curve:
    """With no larger signal above it, this cannot be told from noise, and is to be kept."""
    band = log_uniform(rng, 0.004, 0.06), rng.uniform(0.15, 0.6)
    sections = signal.butter(rng.integers(1, 4), band, "band", output="sos")
    return signal.sosfilt(sections, rng.standard_normal(steps + 300))[300:]


def ripple(rng: Generator, steps: int) -> Curve:
    x = waves(rng, steps, 4, 80)
    return np.maximum(x, 0) ** 2 if rng.random() < 0.3 else x


def texture(rng: Generator, steps: int) -> Curve:
    """As rough as weather, with power that goes on rising towards slow changes."""
    return signals.rough(rng, steps, 1, log_uniform(rng, 100, 2000))[:, 0]


def calendar(rng: Generator, steps: int) -> Curve:
    return events.calendar(rng, steps, 1)[:, 0]


def peaks(rng: Generator, steps: int) -> Curve:
    return np.add(*events.peaks(rng, steps, 1))[:, 0]


def general(rng: Generator, steps: int) -> Curve:
    return signals.random_signals(rng, steps, 1)[:, 0]


@functools.cache
def _attractors() -> Float[np.ndarray, "flows steps 3"]:
    """Lorenz's, Rössler's and a forced Duffing spring, each with parameters of its own."""
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0.85, 1.2, (2, _FLOWS))
    kind = np.arange(_FLOWS) % 3

    def field(state: np.ndarray, time: float) -> np.ndarray:
        x, y, z = state
        lorenz = np.array([10 * a * (y - x), x * (30 * b - z) - y, x * y - 8 / 3 * z]) / 8
        rossler = np.array([-y - z, x + 0.2 * a * y, 0.2 + z * (x - 5.7 * b)])
        duffing = np.array([y, x - x**3 - 0.2 * y + 0.4 * a * np.cos(1.1 * b * time), x * x - z])
        return np.choose(kind, [lorenz, rossler, duffing])

    state, path, dt = rng.uniform(0.1, 1, (3, _FLOWS)), [], 0.06
    for n in range(_FLOW_STEPS + 500):
        state = state + dt * field(state + dt / 2 * field(state, n * dt), (n + 0.5) * dt)
        path.append(state)
    return np.transpose(path[500:], (2, 0, 1))


def flow(rng: Generator, steps: int) -> Float[np.ndarray, "steps 3"]:
    path = _attractors()[rng.integers(_FLOWS)]
    pace = min(log_uniform(rng, 0.2, 7), (_FLOW_STEPS - 1) / steps)
    rows = rng.uniform(0, _FLOW_STEPS - 1 - pace * (steps - 1)) + pace * np.arange(steps)
    first, last = max(int(rows[0]) - 2, 0), int(rows[-1]) + 3
    return signals.standardised(interpolated(path[first:last], rows - first))


def interpolated(x: np.ndarray, rows: Curve) -> np.ndarray:
    return CubicSpline(np.arange(len(x)), x)(rows)


def chaos(rng: Generator, steps: int) -> Curve:
    return flow(rng, steps)[:, rng.integers(3)]


SLOW: dict[Shape, float] = {slow: 4, waves: 4, chirp: 1, ramp: 1.5, chaos: 2, moves: 3}
SLOW |= {settling: 2, daylight: 1.5, rest: 2}
SHAPES = SLOW | {general: 9, levels: 7, sawtooth: 2, bumps: 1.5, ring_downs: 1.5, impacts: 1.5}
SHAPES |= {repeating: 3, weekly: 7, counter: 2, walk: 7, swell: 1.5, calendar: 3, peaks: 1}
SHAPES |= {broadband: 1, schedule: 2.5}
DETAILS: dict[Shape, float] = {swell: 5, bumps: 2, ripple: 2, impacts: 4, repeating: 2}
DETAILS |= {texture: 1.5, calendar: 2, general: 3, chaos: 1}
EXACT: dict[Shape, float] = {levels: 8, pulses: 3, counter: 2, moves: 2, sawtooth: 1, weekly: 1}
EXACT |= {schedule: 7, ramp: 0.5, daylight: 1, walk: 1}
ROUGH: dict[Shape, float] = {walk: 3, texture: 1, broadband: 1}
RHYTHMS: dict[Shape, float] = {waves: 3, ripple: 2, repeating: 3, weekly: 2, calendar: 2, ramp: 1}
RHYTHMS |= {sawtooth: 2}
EVENTS: dict[Shape, float] = {bumps: 5, ring_downs: 1, moves: 1, levels: 2, daylight: 1, weekly: 1}
EVENTS |= {sawtooth: 1, settling: 1}


def drawn(rng: Generator, shapes: dict[Shape, float], steps: int) -> Curve:
    odds = np.array(list(shapes.values()))
    shape = list(shapes)[rng.choice(len(odds), p=odds / odds.sum())]
    direction = -1 if rng.random() < _BACKWARDS else 1
    return standardised(shape(rng, steps))[::direction] * rng.choice([-1, 1])
