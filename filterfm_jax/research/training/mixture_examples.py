"""Turns a trajectory into a training example: its statistics, its gaps and its channels."""

import numpy as np
from jaxtyping import Bool, Int

from filterfm_jax.paper.config import STATISTICS, PaperConfig
from filterfm_jax.paper.objective import Example
from filterfm_jax.paper.retrieve import offsets
from filterfm_jax.systems.mixture import Mixture
from filterfm_jax.systems.sources import Moments, Source, moments


def _neighbourhood(size: int, count: int, rng: np.random.Generator) -> Int[np.ndarray, "count"]:
    """Two runs of channels, half the system apart, so that most have neighbours and a partner."""
    first, half = rng.integers(size), count // 2
    runs = np.concatenate([np.arange(half), size // 2 + np.arange(count - half)])
    return np.sort((first + runs) % size)


def _surrounded(numbers: Int[np.ndarray, "count"], size: int) -> Bool[np.ndarray, "count"]:
    """Which channels of a sample have the same neighbours in it as in the whole system."""
    pairs = zip(offsets(len(numbers)), offsets(size), strict=True)
    return np.all([np.roll(numbers, -a) == (numbers + b) % size for a, b in pairs], axis=0)


def _with_gaps(readings: np.ndarray, usual: int, rng: np.random.Generator) -> np.ndarray:
    """Scattered readings and a stretch of about `usual` go missing, in some channels or in all."""
    steps, channels = readings.shape
    shape = steps, channels if rng.random() < 0.5 else 1
    first, length = rng.integers(-10, steps, shape[1]), rng.geometric(1 / usual, shape[1])
    time = np.arange(steps)[:, None]
    lost = (rng.random(shape) < 0.8 * rng.random() ** 2) | (first <= time) & (time < first + length)
    return np.where(lost, np.nan, readings)


def _jittered(given: Moments, amount: float, rng: np.random.Generator) -> Moments:
    """Typical statistics miss a trajectory's own, and mostly span more than it does."""
    mean, std = given
    std = std * np.exp(amount * (0.4 + 0.6 * rng.standard_normal(len(std))))
    return mean + amount * std * rng.standard_normal(len(std)), std


def _kind(mixture: Mixture, source: Source, rng: np.random.Generator) -> str:
    draw = rng.random() - mixture.oracle_share
    if draw < 0:
        return "oracle"
    return "running" if draw < mixture.running_share and source.direct else "fixed"


def _fixed_statistics(
    mixture: Mixture, source: Source, y: np.ndarray, x: np.ndarray, rng: np.random.Generator
) -> tuple[Moments, Moments]:
    """Those of the readings and of the states, as a user might know them in advance."""
    if not source.pooled:
        typical = x.mean(0), np.maximum(x.std(0), 0.2 * y.std(0))
        guessed = _jittered(typical, rng.uniform(0.2, 0.8), rng)
        return guessed, guessed
    if not mixture.is_general:
        return source.pooled
    of_y, of_x = source.pooled
    of_x = _jittered(of_x, rng.choice([0, 0.05, 0.3]), rng)
    return of_x if source.channels == source.states else of_y, of_x


def _layout(
    source: Source, width: int, neighbours: bool, rng: np.random.Generator
) -> tuple[Int[np.ndarray, "width"], Bool[np.ndarray, "width"], Bool[np.ndarray, "width"]]:
    """The system's number at each place, the places that are read, and those that are scored."""
    size = max(source.channels, source.states)
    numbers = _neighbourhood(size, width, rng) if size > width else np.arange(width)
    read, scored = numbers < source.channels, numbers < source.states
    if source.pooled and size > width and neighbours:
        surrounded = _surrounded(numbers, size)
        scored &= surrounded | ~surrounded.any()
    return numbers, read, scored


def draw_example(
    mixture: Mixture, network: PaperConfig, source: Source, width: int, rng: np.random.Generator
) -> Example:
    """One trajectory of `source`, sampled or padded to `width` channels and states."""
    pair, kind = source.draw(rng), _kind(mixture, source, rng)
    y, x = pair.observations[: network.window], pair.states[: network.window]

    def altered(share: float) -> bool:
        return bool(share and source.pooled and source.direct and rng.random() < share)

    if altered(mixture.noisier_share):
        y = x + (y - x) * 10 ** rng.random()
    if kind == "fixed":
        of_y, of_x = _fixed_statistics(mixture, source, y, x, rng)
    else:  # Running ones are blind to a shared shift and scale, which keeps digits in float32.
        of_y, of_x = moments(y), moments(x if kind == "oracle" else y)
    if kind != "oracle" and rng.random() < mixture.gap_share:
        y = _with_gaps(y, mixture.gap_length, rng)
    y, x = (y - of_y[0]) / of_y[1], (x - of_x[0]) / of_x[1]

    numbers, read, scored = _layout(source, width, network.neighbours, rng)
    if kind == "fixed" and read.sum() > 1 and rng.random() < mixture.hidden_share:
        read &= np.arange(width) < rng.integers(-(-read.sum() // 2), read.sum())
    if altered(mixture.shuffled_share):
        order = rng.permutation(source.states)
        y, x = y[:, order], x[:, order]

    # A lone system that is taken whole needs no padding to match another's shape.
    padded = mixture.is_general or mixture.widths
    channels, states = (width, width) if padded else (source.channels, source.states)
    y = y.take(numbers[:channels], axis=1, mode="clip").astype(np.float32)
    x = x.take(numbers[:states], axis=1, mode="clip").astype(np.float32)
    place = np.array(STATISTICS.index(kind), np.int32)
    return Example._make([y, x, read[:channels], scored[:states], place, numbers.astype(np.int32)])
