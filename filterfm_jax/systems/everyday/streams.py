"""Draws one simulated stream: its truth, its readings, and what a user might say of it."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.random import Generator
from scipy.interpolate import PchipInterpolator

from filterfm_jax.requirements import require_at_least
from filterfm_jax.systems import benchmarks, colours, corpus, events, plants, signals
from filterfm_jax.systems.everyday import loggers, noises, shapes
from filterfm_jax.systems.everyday.shapes import Curve
from filterfm_jax.systems.signals import Signals, log_uniform

LENGTHS = {200: 0.34, 400: 0.2, 1200: 0.22, 3200: 0.21, 6400: 0.03}
KINDS = {"plain": 0.48, "detailed": 0.22, "related": 0.14, "driven": 0.1, "benchmark": 0.06}
_WIDE = 16

Flags = Bool[np.ndarray, "steps channels"]


@dataclasses.dataclass(frozen=True)
class EverydaySize:
    """The benchmark systems that join the corpus, and how many runs of each are simulated."""

    systems: tuple[str, ...] = benchmarks.names()[:-1]
    runs: int = 800
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(self, 1, "runs")
        require_at_least(self, 0, "seed")


class Stream(NamedTuple):
    """Only the channels that have a `truth` are learned from, and they come first.

    Attributes:
        times: The true ones, which `dt` may misstate.
        hint: The `noise_std` that the user gives, or NaN. `noise_std` is the true one.
        held: The latest reading on each row.
        scored: Where the truth can be known. `calm` is where it has no jump, and the reading no
            glitch.
        outliers: One if the user expects them, and minus one if they are to be kept.
    """

    readings: Signals
    dt: Curve
    hint: Signals
    inputs: Float[np.ndarray, "steps inputs"]
    outliers: int
    on_change: bool
    times: Curve
    truth: Float[np.ndarray, "steps scored"]
    held: Float[np.ndarray, "steps scored"]
    noise_std: Float[np.ndarray, "steps scored"]
    scored: Bool[np.ndarray, "steps scored"]
    calm: Bool[np.ndarray, "steps scored"]


def _one_of(rng: Generator, odds: dict) -> object:
    return list(odds)[rng.choice(len(odds), p=list(odds.values()))]


def _level(rng: Generator) -> float:
    """Of the noise, in the signal's deviations."""
    limits = [(0.002, 0.03), (0.03, 0.15), (0.15, 0.6), (0.6, 4)]
    return log_uniform(rng, *limits[rng.choice(4, p=[0.3, 0.3, 0.34, 0.06])])


def _related(rng: Generator, steps: int) -> Signals:
    channels = rng.choice([2, 2, 3, 3, 4, 6, 8, 12, 24, 64 if steps < 2000 else 5])
    kind = rng.random()
    if kind < 0.15:
        return shapes.flow(rng, steps)[:, : rng.integers(2, 4)]
    if kind < 0.3:
        return events.calendar(rng, steps, min(channels, 8))
    if kind < 0.4:
        family = events.loads if rng.random() < 0.6 else events.peaks
        return signals.standardised(np.add(*family(rng, steps, min(channels, 8))))
    if kind < 0.55:
        return np.column_stack([shapes.drawn(rng, shapes.SLOW, steps) for _ in range(3)])
    x = signals.random_signals(rng, steps, channels)
    if rng.random() < 0.25:
        x += log_uniform(rng, 0.03, 0.4) * signals.rough(rng, steps, channels, 200.0)
    return x


def _clean(rng: Generator, kind: object, steps: int) -> tuple[Signals, np.ndarray, float]:
    """The truth, its known inputs, and the level of its noise."""
    inputs, level = np.zeros((steps, 0)), _level(rng)
    if kind == "driven":
        count = rng.choice([1, 1, 1, 2, 3, 6])
        x, inputs = plants.driven(rng, steps, rng.choice([1, 1, 1, 2]), count, rng.random() < 0.6)
        return x, inputs, max(level, _level(rng) / 2)
    if rng.random() < 0.03:  # An input that has nothing to do with the stream.
        inputs = plants.command(rng, steps, log_uniform(rng, 6, 600))[:, None]
    if kind == "related":
        x = _related(rng, steps)
        if rng.random() < 0.8:
            return x, inputs, max(level, _level(rng) / 2)
    elif kind == "plain":
        return shapes.drawn(rng, shapes.SHAPES, steps)[:, None], inputs, level
    else:
        x = shapes.drawn(rng, shapes.DETAILS, steps)[:, None]
    size, carrier = log_uniform(rng, 0.012, 0.5), shapes.drawn(rng, shapes.SLOW, steps)
    level = size * log_uniform(rng, 0.015, 0.6)
    return carrier[:, None] * rng.normal(1, 0.2, x.shape[1]) + size * x, inputs, level


def _jumps(truth: Signals, level: Float[np.ndarray, "channels"]) -> Flags:
    """The rows on which the truth suddenly leaves its course."""
    bend = np.abs(np.diff(truth, 2, axis=0, prepend=truth[[0] * 4]))
    return bend[2:] > 3 * np.maximum(bend[1:-1], bend[:-2]) + 2 * level + 1e-3


def _shortly_after(marked: Flags, fresh: Flags, readings: int) -> Flags:
    """From each marked row until so many readings have been followed by another."""
    count = np.cumsum(fresh, 0)
    before = np.maximum.accumulate(np.where(marked, count - fresh, -np.inf))
    return count <= before + readings


def _noise(
    rng: Generator, truth: Signals, level: np.ndarray, hinted: bool
) -> tuple[Signals, Signals]:
    """The sensor's error, and its deviation on each row."""
    (steps, channels), kind = truth.shape, rng.random()
    if kind < 0.09:
        return 0 * truth, 0 * truth
    family = noises.COLOURED if kind < (0.44 if level.max() < 0.7 else 0.2) else noises.WHITE
    colour = _one_of(rng, {k: x / sum(family.values()) for k, x in family.items()})
    colour = noises.named if hinted and rng.random() < 0.3 else colour
    unit = np.column_stack([shapes.drawn(rng, {colour: 1}, steps) for _ in range(channels)])  # type: ignore[dict-item]
    if channels > 1 and rng.random() < 0.1:
        share = rng.uniform(0.1, 0.6)
        unit[:, 1:] = np.sqrt(1 - share) * unit[:, 1:] + np.sqrt(share) * unit[:, :1]
    size = level * noises.loudness(rng, steps)[:, None]
    if hinted and rng.random() < 0.25:  # A better sensor gives some of the rows.
        better = np.arange(steps) % round(log_uniform(rng, 2, 30)) == 0
        size = size * np.where(better, log_uniform(rng, 0.1, 0.8), 1)[:, None]
    if channels == 1 and rng.random() < 0.015:
        return colours.counted(rng, truth[:, 0], float(level[0]))[:, None], 0 * truth + level
    if rng.random() < 0.16:
        step = level * log_uniform(rng, 0.4, 4 if rng.random() < 0.7 else 30)
        size, step = size * np.minimum(4 * level / step, 1), np.minimum(step, 4 * level)
        rounded = np.round((truth + size * unit) / step) * step
        return rounded - truth, np.hypot(size, step / 12**0.5)
    return size * unit, size


def _neighbours(rng: Generator, y: Signals) -> Signals:
    """Columns that a log often has too: a copy in other units, or ones that are unrelated."""
    steps, kind = len(y), rng.random()
    if kind < 0.08:
        return np.round(1.8 * y[:, :1] + 32, rng.choice([2, 3, 12, 12]))
    if kind < 0.2:
        family = shapes.SHAPES if rng.random() < 0.7 else {shapes.daylight: 1.0}
        others = [shapes.drawn(rng, family, steps) for _ in range(rng.choice([1, 1, 2, 5]))]
        quiet = rng.choice([_level(rng), log_uniform(rng, 1e-6, 1e-3)])
        return np.column_stack(others) + quiet * rng.standard_normal((steps, len(others)))
    return y[:, :0]


def _timed(
    rng: Generator, kind: object, steps: int
) -> tuple[Curve, Curve, Signals, np.ndarray, float]:
    """The stamps' intervals and the true times, and what `_clean` gives at those times."""
    clock = rng.random()
    if clock > 0.17:
        dt = loggers.false_intervals(rng, steps) if clock < 0.21 else np.ones(steps)
        return dt, np.arange(steps) * 1.0, *_clean(rng, kind, steps)
    dt = loggers.true_intervals(rng, steps)
    times = np.cumsum(dt) - dt[0]
    truth, inputs, level = _clean(rng, kind, max(int(times[-1]) + 2, steps))
    truth = PchipInterpolator(np.arange(len(truth)), truth)(times)
    if rng.random() < 0.4:  # Anything may happen in a silence.
        leaps = (dt > 8 * dt.mean()) * rng.normal(0, log_uniform(rng, 3, 3000) * level, steps)
        truth = truth + np.cumsum(leaps)[:, None]
    return dt, times, truth, inputs[times.astype(int)], level


def _everyday(rng: Generator, kind: object, steps: int) -> Stream:
    dt, times, truth, inputs, usual = _timed(rng, kind, steps)
    channels, rows = truth.shape[1], np.arange(steps)[:, None]
    level = usual * np.exp(rng.choice([0, 0, 0.5]) * rng.standard_normal(channels))
    hinted, glitchy, told = rng.random() < 0.13, rng.random() < 0.2, rng.random()
    on_change = told < 0.02 and not inputs.size
    outliers = -1 if told < 0.05 else int(told > (0.65 if glitchy else 0.96))
    if hinted and rng.random() < 0.15:  # Signal that would pass for noise.
        truth = (
            truth
            + level * log_uniform(rng, 1, 30) * shapes.drawn(rng, noises.COLOURED, steps)[:, None]
        )
    wild = noises.glitches(rng, steps, channels) * level * (glitchy or outliers < 0)
    if outliers < 0:
        truth, wild = truth + wild.clip(-300 * level, 300 * level), 0 * wild
    error, noise_std = _noise(rng, truth, level, hinted)

    fresh, holds = loggers.logged(rng, steps)
    fresh = np.tile(fresh[:, None], channels)
    if channels > 1 and rng.random() < 0.5:
        fresh[:, 1:] = np.column_stack([loggers.logged(rng, steps)[0] for _ in range(1, channels)])
    latest = np.maximum.accumulate(rows * fresh), np.arange(channels)
    held = (truth + error + wild)[latest]
    held = np.where(noise_std.any(), held.round(12), held)  # So that equal readings are equal.
    y = held if holds and not on_change else np.where(fresh, held, np.nan)
    truth = truth[latest] if on_change else truth

    # A jump is believed until one has come back. After that, a real one looks like a glitch.
    jumps, hit = _jumps(truth, level), fresh & (np.abs(wild) > 8 * level)
    warned = np.cumsum(hit, 0) + max(outliers, 0)
    first = (hit & (warned == 1))[latest] | (hit & (warned == 2) & np.roll(hit, 1, 0))[latest]
    doubted = _shortly_after(jumps & (warned > 0) & (dt < 8 * dt.mean())[:, None], fresh, 1)
    others = _neighbours(rng, y) if channels == 1 else y[:, :0]
    hint = np.full((steps, channels + others.shape[1]), np.nan)
    if hinted:
        hint[:, :channels] = noise_std * np.exp(rng.choice([0, 0.15]) * rng.standard_normal())
    calm = ~(_shortly_after(jumps, fresh, 1) | np.roll(jumps, -1, 0) | (wild != 0)[latest])
    given = np.hstack([y, others]), dt, hint, inputs, outliers, on_change
    return Stream(*given, times, truth, held, noise_std, ~first & ~doubted & (rows >= 1), calm)


@dataclasses.dataclass(frozen=True)
class Streams:
    size: EverydaySize
    split: str

    @functools.cached_property
    def runs(self) -> dict[str, np.ndarray]:
        size = self.size
        count = size.runs if self.split == "train" else min(size.runs, 6)
        return {
            name: corpus.benchmark_runs(name, self.split, count, size.seed)["states"]
            for name in size.systems
        }

    def _benchmark(self, rng: Generator) -> Stream:
        name = rng.choice(self.size.systems)
        truth = np.array(self.runs[name][rng.integers(len(self.runs[name]))], float)
        truth = truth[:, rng.permutation(truth.shape[1])[: 4 * _WIDE]]
        louder = 1 if rng.random() < 0.8 else log_uniform(rng, 0.3, 12)
        noise_std = np.full(truth.shape, louder * benchmarks.get(name).noise_var ** 0.5)
        y, rows = truth + noise_std * rng.standard_normal(truth.shape), np.arange(len(truth)) * 1.0
        everywhere = np.ones(truth.shape, bool)
        given = y, np.ones(len(y)), np.nan * y, y[:, :0], 0, False
        return Stream(*given, rows, truth, y, noise_std, everywhere, everywhere)

    def draw(self, rng: Generator) -> Stream:
        """Of a wide stream, only a few channels keep their truth."""
        kind = _one_of(rng, KINDS)
        if kind == "benchmark" or (kind == "related" and rng.random() < 0.3):
            stream, kept = self._benchmark(rng), _WIDE
        else:
            stream, kept = _everyday(rng, kind, int(_one_of(rng, LENGTHS))), 4  # type: ignore[call-overload]
            kept *= 1 + (stream.truth.shape[1] > _WIDE)
        return Stream._make([*stream[:7], *(x[:, :kept] for x in stream[7:])])  # type: ignore[index]
