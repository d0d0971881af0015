"""The streaming preset's corpus: clean signals from four sources, read through random sensors."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float, Real
from numpy.random import Generator

from filterfm_jax.interface.requirements import require_at_least
from filterfm_jax.systems import benchmarks, corpus, skew
from filterfm_jax.systems.sensors import sense
from filterfm_jax.systems.signals import Signals, log_uniform, random_signals, standardised

_MARGIN = 4


@dataclasses.dataclass(frozen=True)
class PoolSize:
    """How much is simulated ahead for training. Validation gets a twenty-fifth of it."""

    systems: tuple[str, ...] = benchmarks.names()[:-1]
    benchmark_trajectories: int = 960
    flow_systems: int = 6000
    flow_steps: int = 2048
    max_founders: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in self.systems:
            if benchmarks.get(name).name == "cubic100":
                raise ValueError("systems must be directly observed, which cubic100 is not.")
        require_at_least(self, 1, "benchmark_trajectories", "flow_systems")
        require_at_least(self, corpus.WINDOW, "flow_steps")
        require_at_least(self, 0, "max_founders", "seed")


@dataclasses.dataclass(frozen=True)
class Example:
    """One stream. `dt` and `rates` are in periods; columns that pad it have no readings."""

    readings: Signals
    hint: Signals
    dt: Signals
    states: Signals
    rates: Signals
    noise_std: Signals


def resample(
    x: Signals, times: Real[np.ndarray, "rows"]
) -> tuple[Float[np.ndarray, "rows channels"], Float[np.ndarray, "rows channels"]]:
    """A signal and its slope at fractional row numbers, by cubic Hermite interpolation."""
    x = np.asarray(x, float)
    slope = np.gradient(x, axis=0)
    slope[2:-2] = (8 * (x[3:-1] - x[1:-3]) - (x[4:] - x[:-4])) / 12
    row = np.minimum(times.astype(int), len(x) - 2)
    u, rise = (times - row)[:, None], x[row + 1] - x[row]
    start, bend = slope[row], slope[row] + slope[row + 1] - 2 * rise
    curve = rise - start - bend
    return x[row] + u * (start + u * (curve + u * bend)), start + u * (2 * curve + 3 * u * bend)


def flow_window(
    flows: skew.Flows,
    row: int | np.integer,
    times: np.ndarray,
    samples_per_period: float,
    rng: Generator,
) -> tuple[Signals, Signals]:
    """A random stretch of one flow and its rate, slowed down if the record is too short."""
    length = flows.states.shape[1]
    pace = min(skew.SAMPLES_PER_PERIOD / samples_per_period, (length - 2 * _MARGIN) / times[-1])
    span = min(int(pace * times[-1]) + 2 * _MARGIN, length)
    first = rng.integers(length - span + 1)
    stretch = flows.states[row, first : first + span, : flows.dims[row]]
    states, rates = resample(stretch, 2 + pace * times)
    return states, pace * rates


@dataclasses.dataclass(frozen=True)
class Streams:
    """Draws examples of one split. Validation flows come from base flows that training lacks."""

    size: PoolSize
    split: str

    def _count(self, for_training: int) -> int:
        return for_training if self.split == "train" else max(for_training // 25, 4)

    @functools.cached_property
    def flows(self) -> skew.Flows:
        size, count = self.size, self._count(self.size.flow_systems)
        return corpus.flow_runs(self.split, count, 1, size.flow_steps, size.seed, size.max_founders)

    @functools.cached_property
    def benchmarks(self) -> dict[str, np.ndarray]:
        count = self._count(self.size.benchmark_trajectories)
        return {
            name: corpus.benchmark_runs(name, self.split, count, self.size.seed)["states"]
            for name in self.size.systems
        }

    def draw(
        self, rng: Generator, steps: int, channels: int, benchmark_share: float | None = None
    ) -> Example:
        """`benchmark_share` counts only where a benchmark system fits the shape."""
        fitting = [
            name
            for name, runs in self.benchmarks.items()
            if steps <= runs.shape[1] and channels / 2 < runs.shape[2] <= channels // 2 * 3
        ]
        ideal = rng.random() < 0.5
        wide = channels > 4
        if fitting and rng.random() < (benchmark_share or (0.7 if wide else 0.22)):
            ideal = ideal or rng.random() < 0.6
            dt = np.ones(steps)
            states, rates, level = self._benchmark(rng, rng.choice(fitting), steps, channels)
        elif rng.random() < 0.015:
            ideal, dt, states = True, np.ones(steps), set_points(rng, steps, channels)
            rates, level = np.zeros_like(states), np.zeros(channels)
        else:
            dt = np.ones(steps) if ideal or rng.random() < 0.75 else uneven_steps(rng, steps)
            times = np.cumsum(dt) - dt[0]
            used = (
                channels
                if rng.random() < 0.75
                else int(rng.integers((channels + 1) // 2, channels + 1))
            )
            if rng.random() < (0.2 if wide else 0.6 if steps <= corpus.WINDOW else 0.3):
                states, rates = self._flows(rng, times, used)
            else:
                states, rates = resample(random_signals(rng, int(times[-1]) + 6, used), times + 2)
            level = noise_levels(rng, used) * (states.std(0) + 1e-6)
            if not ideal:
                _add_events(rng, states, rates, level)
            if dt.std() > 0 and rng.random() < 0.3:  # The caller's period may be a poor guess.
                stretch = log_uniform(rng, 0.3, 3)
                dt, rates = dt * stretch, rates / stretch

        states = states - states[0]
        sensed = sense(rng, states, level, ideal)

        def padded(x: Float[np.ndarray, "steps used"], fill: float) -> Signals:
            out = np.full((steps, channels), fill, np.float32)
            out[:, : x.shape[1]] = x
            return out

        return Example(
            readings=padded(sensed.readings, np.nan),
            hint=padded(sensed.hint, np.nan),
            dt=np.repeat(dt[:, None], channels, axis=1).astype(np.float32),
            states=padded(states, 0),
            rates=padded(rates, 0),
            noise_std=padded(sensed.noise_std, 1),
        )

    def _benchmark(
        self, rng: Generator, name: str, steps: int, channels: int
    ) -> tuple[Signals, Signals, np.ndarray]:
        runs = self.benchmarks[name]
        states = runs[rng.integers(len(runs))][:, rng.permutation(runs.shape[2])[:channels]]
        louder = 1 if rng.random() < 0.75 else log_uniform(rng, 0.3, 12)
        level = np.full(states.shape[1], louder * benchmarks.get(name).noise_var ** 0.5)
        return *resample(states, np.arange(steps)), level

    def _flows(self, rng: Generator, times: np.ndarray, channels: int) -> tuple[Signals, Signals]:
        """One flow where it has channels enough; otherwise several, side by side or mixed."""
        samples = log_uniform(rng, *((15, 130) if rng.random() < 0.75 else (7, 600)))
        enough = np.flatnonzero(self.flows.dims >= channels)
        rows = [rng.choice(enough)] if len(enough) and channels <= 4 else []
        rank = channels if rows or rng.random() < 0.5 else rng.integers(1, channels + 1)
        while self.flows.dims[rows].sum() < rank:
            rows.append(rng.integers(len(self.flows.dims)))
        windows = [flow_window(self.flows, row, times, samples, rng) for row in rows]
        states, rates = (np.concatenate(parts, axis=1) for parts in zip(*windows, strict=True))
        chosen = rng.permutation(states.shape[1])[:rank]
        mixing = np.diag(rng.choice([-1.0, 1.0], rank))
        if rank < channels or rng.random() < (0.1 if len(rows) == 1 else 0.6):
            mixing = rng.standard_normal((rank, channels))
        mixing /= states[:, chosen].std(0)[:, None] + 1e-9
        return states[:, chosen] @ mixing, rates[:, chosen] @ mixing


def set_points(rng: Generator, steps: int, channels: int) -> Signals:
    """Switches and set points: values that are exactly constant between irregular changes."""
    changes = rng.random((steps, channels)) < log_uniform(rng, 0.008, 0.06)
    if rng.random() < 0.5:
        return np.cumsum(changes, axis=0) % 2.0
    return np.cumsum(changes * rng.standard_normal(changes.shape), axis=0)


def uneven_steps(rng: Generator, steps: int) -> Float[np.ndarray, "steps"]:
    """Dropped rows, jitter or Poisson arrivals, with the odd outage or repeated instant."""
    dt = [
        lambda: rng.geometric(1 - rng.uniform(0.02, 0.45), steps).astype(float),
        lambda: 1 + rng.uniform(0.02, 0.9) * rng.uniform(-1, 1, steps),
        lambda: rng.exponential(1, steps),
    ][rng.choice(3, p=[0.6, 0.25, 0.15])]()
    if rng.random() < 0.25:
        dt[rng.integers(1, steps, 2)] = log_uniform(rng, 4, 200)
    if rng.random() < 0.1:
        dt[rng.random(steps) < 0.1] = 0
    dt[0] = 1
    return dt


def noise_levels(rng: Generator, channels: int) -> Float[np.ndarray, "channels"]:
    """Noise as a share of each channel's deviation: the paper's range, a wider one, or none."""
    limits = [corpus.FLOW_NOISE, (0.02, 3), (1e-4, 1e-2)][rng.choice(3, p=[0.6, 0.36, 0.04])]
    variety = rng.choice([0, 0.5, 1.5], p=[0.65, 0.25, 0.1])
    return log_uniform(rng, *limits) * np.exp(variety * rng.standard_normal(channels))


def _add_events(rng: Generator, states: Signals, rates: Signals, level: np.ndarray) -> None:
    """Level shifts, stillness and fine texture in the true state, in place."""
    steps, channels = states.shape
    if rng.random() < 0.12:
        size = log_uniform(rng, 3, 1000) * rng.standard_normal(channels) * level
        states[rng.integers(steps) :] += size * (rng.random(channels) < 0.6)
    if rng.random() < 0.08:
        start = rng.integers(steps)
        still = slice(start) if rng.random() < 0.5 else slice(start, None)
        states[still], rates[still] = states[start], 0
    if rng.random() < 0.1:
        walk = np.cumsum(rng.standard_normal(states.shape), axis=0)
        states += log_uniform(rng, 0.1, 1) * level * standardised(walk)
