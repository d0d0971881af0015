"""Draws one simulated stream: its truth, its readings, and what a user might say of it."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.random import Generator

from filterfm_jax.interface.requirements import require_at_least
from filterfm_jax.systems import benchmarks, corpus
from filterfm_jax.systems.everyday import loggers, noises, scenes, shapes
from filterfm_jax.systems.everyday.scenes import Scene
from filterfm_jax.systems.everyday.shapes import Curve, Shape
from filterfm_jax.systems.signals import Signals, log_uniform

LENGTHS = {200: 0.34, 400: 0.2, 1200: 0.22, 3200: 0.21, 6400: 0.03}
_BENCHMARKS = 0.1
_WIDE = 16
_LEAST_GLITCH, _CLEAR_GLITCH = 8.0, 30.0  # Heavy tails reach the first, but not the second.
_LIKENESS = 3.0
_STANDING = 0.85  # A signal is made of levels if it stands still on more of its rows than this.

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
        opening: A stream's first glitch. It could be a step, so it is scored only if outliers
            are expected.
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
    opening: Bool[np.ndarray, "steps scored"]


def _jumps(truth: Signals, level: Float[np.ndarray, "channels"]) -> Flags:
    """The rows on which the truth suddenly leaves its course."""
    bend = np.abs(np.diff(truth, 2, axis=0, prepend=truth[[0] * 4]))
    return bend[2:] > 3 * np.maximum(bend[1:-1], bend[:-2]) + 2 * level + 1e-3


def _shortly_after(marked: Flags, fresh: Flags, readings: int) -> Flags:
    """From each marked row until so many readings have been followed by another."""
    count = np.cumsum(fresh, 0)
    before = np.maximum.accumulate(np.where(marked, count - fresh, -np.inf))
    return count <= before + readings


def _doubted(glitches: Signals) -> Signals:
    """The largest jump that earlier glitches give cause to doubt, in the noise's deviations."""
    ended = np.vstack([0 * glitches[:2], glitches[:-2] * (glitches[1:-1] == 0)])
    largest = np.maximum.accumulate(ended * (ended > _LEAST_GLITCH))
    return np.where(largest > _CLEAR_GLITCH, np.inf, _LIKENESS * largest)


def _neighbours(rng: Generator, y: Signals) -> Float[np.ndarray, "steps others"]:
    """Columns that a log often has too: a copy in other units, or ones that are unrelated."""
    steps, kind = len(y), rng.random()
    if kind < 0.08:
        return np.round(1.8 * y[:, :1] + 32, rng.choice([2, 3, 12, 12]))
    if kind < 0.3:
        families: list[dict[Shape, float]] = [shapes.SHAPES, shapes.RHYTHMS, {shapes.daylight: 1.0}]
        family = families[rng.choice(3, p=[0.45, 0.25, 0.3])]
        others = [shapes.drawn(rng, family, steps) for _ in range(rng.choice([1, 1, 2, 4, 7]))]
        quiet = scenes.noise_level(rng) if rng.random() < 0.75 else log_uniform(rng, 1e-6, 1e-3)
        return np.column_stack(others) + quiet * rng.standard_normal((steps, len(others)))
    return y[:, :0]


def _mishaps(
    rng: Generator, readings: Signals, level: np.ndarray, noisy: bool
) -> tuple[Signals, Flags]:
    """A device may begin with nonsense, or freeze for a while. Also gives the nonsense's rows.

    Only a `noisy` one freezes, since a clean signal that stands still is at rest.
    """
    kind, steps, booting = rng.random(), len(readings), np.zeros(readings.shape, bool)
    if kind < 0.03:
        booting[: rng.choice([1, 1, 2, 3])] = True
        return readings + booting * (level + 1e-3) * log_uniform(rng, 30, 1e5), booting
    if kind < 0.06 and noisy:
        rows, first = np.arange(steps), rng.integers(steps // 4, steps)
        stuck = (rows > first) & (rows < first + log_uniform(rng, 20, 1000))
        return np.where(stuck[:, None], readings[first], readings), booting
    return readings, booting


def _shifts(rng: Generator, steps: int, channels: int) -> Signals:
    """Anything may step without warning, and its channels may all do so at once."""
    rows = rng.integers(10, steps, (rng.integers(1, 4), 1, rng.choice([1, channels])))
    sizes = rng.normal(0, log_uniform(rng, 10, 400), (len(rows), 1, channels))
    return (sizes * (np.arange(steps)[:, None] >= rows)).sum(0)


def _switched_off(rng: Generator, steps: int) -> Flags:
    """A stretch in which a device is off or at rest, so that a constant state is read exactly."""
    rows, length = np.arange(steps)[:, None], log_uniform(rng, 20, steps / 2)
    first = rng.choice([0, int(rng.integers(10, steps))])
    return (rows >= first) & (rows < first + length) & (rng.random() < 0.04)


def _misstated(rng: Generator, steps: int) -> Curve:
    """A hint over the true noise. It is exact, a little off, or a running estimate that wanders."""
    off = 0.15 * rng.standard_normal(), rng.uniform(0.08, 0.35) * shapes.slow(rng, steps, 10, 400)
    return np.exp([0, *off][rng.choice(3)] + np.zeros(steps))


def _fresh(rng: Generator, scene: Scene) -> tuple[Flags, bool]:
    steps, channels = scene.truth.shape
    rows, holds = scene.fresh or loggers.logged(rng, steps)
    fresh = np.tile(rows[:, None], channels)
    if channels > 1 and rng.random() < 0.4:
        fresh[:, 1:] = np.column_stack([loggers.logged(rng, steps)[0] for _ in range(1, channels)])
    return fresh, holds


def _sensed(rng: Generator, scene: Scene) -> Stream:
    assert scene.dt is not None and scene.times is not None
    truth, (steps, channels) = scene.truth, scene.truth.shape
    level = scene.level * np.exp(rng.choice([0, 0, 0.5]) * rng.standard_normal(channels))
    hinted, glitchy, told = rng.random() < 0.15, rng.random() < 0.2, rng.random()
    glitchy |= (bool(scene.step) or not scene.level) and told > 0.85
    outliers = -1 if told < 0.03 or scene.on_change else int(told > (0.6 if glitchy else 0.99))
    if hinted and rng.random() < 0.15:  # Signal that would pass for noise.
        rough = shapes.drawn(rng, noises.COLOURED, steps)[:, None]
        truth = truth + level * log_uniform(rng, 1, 30) * rough
    unit = level if scene.level else np.full(channels, log_uniform(rng, 0.003, 0.3))
    unit = np.maximum(unit, (scene.step or 0) / 3)
    if rng.random() < 0.09 and scene.inputs is None and not scene.on_change:
        truth = truth + unit * _shifts(rng, steps, channels)
    wild = noises.glitches(rng, steps, channels) * unit * (glitchy or outliers < 0)
    if outliers < 0:
        truth, wild = truth + wild.clip(-300 * unit, 300 * unit) * (not scene.on_change), 0 * wild
    error, noise_std = noises.error(rng, truth, level, scene.step, hinted, scene.coloured)
    off = _switched_off(rng, steps) & (scene.inputs is None)
    idle = truth.min(0) - rng.choice([0, log_uniform(rng, 5, 100)]) * level
    truth = np.where(off, truth[off.argmax()] if rng.random() < 0.5 else idle, truth)
    error, noise_std, wild = (~off * x for x in (error, noise_std, wild))
    readings, booting = _mishaps(rng, (truth + error + wild).round(12), level, bool(error.any()))

    (fresh, holds), rows = _fresh(rng, scene), np.arange(steps)[:, None]
    latest = np.maximum.accumulate(rows * fresh), np.arange(channels)
    held = readings[latest]
    if not error.any() and np.mean(np.diff(truth, axis=0) == 0) > _STANDING:
        truth = truth[latest]  # A clean level holds until a reading shows the next.
    y = held if holds else np.where(fresh, held, np.nan)
    y = np.hstack([y, _neighbours(rng, y)]) if channels == 1 else y
    hint = np.full(y.shape, np.nan)
    if hinted:
        hint[:, :channels] = noise_std * _misstated(rng, steps)[:, None]

    # A jump is believed until one like it has come back. After that, it looks like a glitch.
    jumps, glitches = _jumps(truth, level), fresh * np.abs(wild) / unit
    doubted = _doubted(glitches) if outliers < 1 else np.inf
    alike = np.abs(np.diff(truth, axis=0, prepend=truth[:1])) < doubted * unit
    prompt = (scene.dt < 8 * scene.dt.mean())[:, None]
    first = glitches > np.maximum(doubted, _LEAST_GLITCH)
    opening = (glitches > _LEAST_GLITCH) & (np.cumsum(glitches > _LEAST_GLITCH / 2, 0) == 1)
    unknown = (first | booting)[latest] | _shortly_after(jumps & alike & prompt, fresh, 1)
    calm = ~(_shortly_after(jumps, fresh, 1) | np.roll(jumps, -1, 0) | (wild != 0)[latest])
    inputs = truth[:, :0] if scene.inputs is None else scene.inputs
    given = y, scene.dt, hint, inputs, outliers, scene.on_change
    flags = ~unknown & (rows > 0), calm & ~unknown, opening
    return Stream(*given, scene.times, truth, held, noise_std, *flags)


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
        return Stream(*given, rows, truth, y, noise_std, everywhere, everywhere, ~everywhere)

    def draw(self, rng: Generator) -> Stream:
        """Of a wide stream, only a few channels keep their truth."""
        if rng.random() < _BENCHMARKS and self.size.systems:
            stream, kept = self._benchmark(rng), _WIDE
        else:
            stream = _sensed(rng, scenes.draw(rng, scenes.one_of(rng, LENGTHS)))
            kept = 4 if stream.truth.shape[1] <= _WIDE else 8
        scored = "truth", "held", "noise_std", "scored", "calm", "opening"
        return stream._replace(**{name: getattr(stream, name)[:, :kept] for name in scored})
