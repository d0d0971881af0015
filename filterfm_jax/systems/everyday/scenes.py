"""What is there to be measured, when it is read, and how well."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float
from numpy.random import Generator
from scipy.interpolate import PchipInterpolator

from filterfm_jax.systems import events, plants, signals
from filterfm_jax.systems.everyday import loggers, shapes
from filterfm_jax.systems.everyday.shapes import Curve
from filterfm_jax.systems.signals import Signals, log_uniform

Choice = TypeVar("Choice")


class Scene(NamedTuple):
    """Whatever is None is left to chance.

    Attributes:
        level: The noise's deviation.
        times: The true ones, which `dt` may misstate.
        fresh: The rows with a new reading, and whether the others repeat the last one.
        step: That of a coarse converter.
        on_change: Whether the user says that each reading stands until the next.
        coloured: If true, the noise is coloured. Otherwise its colour is left to chance.
    """

    truth: Signals
    level: float
    inputs: Float[np.ndarray, "steps inputs"] | None = None
    times: Curve | None = None
    dt: Curve | None = None
    fresh: tuple[Bool[np.ndarray, "steps"], bool] | None = None
    step: float | None = None
    on_change: bool = False
    coloured: bool = False


def one_of(rng: Generator, odds: Mapping[Choice, float]) -> Choice:
    shares = np.array(list(odds.values()))
    return list(odds)[rng.choice(len(odds), p=shares / shares.sum())]


def noise_level(rng: Generator) -> float:
    """In the signal's deviations."""
    limits = {(0.002, 0.03): 0.3, (0.03, 0.15): 0.28, (0.15, 0.6): 0.36, (0.6, 4.0): 0.06}
    return log_uniform(rng, *one_of(rng, limits))


def plain(rng: Generator, steps: int) -> Scene:
    inputs = None
    if rng.random() < 0.03:  # An input that has nothing to do with the stream.
        inputs = plants.command(rng, steps, log_uniform(rng, 6, 600))[:, None]
    return Scene(shapes.drawn(rng, shapes.SHAPES, steps)[:, None], noise_level(rng), inputs)


def filtered(rng: Generator, steps: int) -> Scene:
    """A slow, smooth signal, behind a sensor whose own filter has coloured its noise."""
    x = shapes.slow(rng, steps, 150) if rng.random() < 0.4 else shapes.waves(rng, steps, 150)
    return Scene(shapes.standardised(x)[:, None], log_uniform(rng, 0.03, 0.5), coloured=True)


def _carried(rng: Generator, detail: Signals) -> Scene:
    size, carrier = log_uniform(rng, 0.012, 0.5), shapes.drawn(rng, shapes.SLOW, len(detail))
    truth = carrier[:, None] * rng.normal(1, 0.2, detail.shape[1]) + size * detail
    return Scene(truth, size * log_uniform(rng, 0.015, 0.6))


def detailed(rng: Generator, steps: int) -> Scene:
    """Small real detail, which rides on a slower signal."""
    return _carried(rng, shapes.drawn(rng, shapes.DETAILS, steps)[:, None])


def related(rng: Generator, steps: int) -> Scene:
    channels = int(rng.choice([2, 2, 3, 3, 4, 4, 6, 8, 12, 12, 24, 64 if steps < 2000 else 5]))
    kind, few = rng.random(), min(channels, 8)
    if kind < 0.15:
        x = shapes.flow(rng, steps)[:, : rng.integers(2, 4)]
    elif kind < 0.3:
        x = events.calendar(rng, steps, few)
    elif kind < 0.4:
        family = events.loads if rng.random() < 0.6 else events.peaks
        x = signals.standardised(np.add(*family(rng, steps, few)))
    elif kind < 0.5:
        x = np.column_stack([shapes.drawn(rng, shapes.SLOW, steps) for _ in range(3)])
    else:
        x = signals.random_signals(rng, steps, channels)
        roughness = rng.choice([0, 0, log_uniform(rng, 0.03, 0.4)])
        x += roughness * signals.rough(rng, steps, channels, 200.0)
    if rng.random() < 0.15:
        return _carried(rng, x)
    return Scene(x, max(noise_level(rng), noise_level(rng) / 2))


def redundant(rng: Generator, steps: int) -> Scene:
    """Sensors of one quantity. Where it is rough, only their disagreement shows the noise."""
    x = shapes.drawn(rng, shapes.ROUGH if rng.random() < 0.6 else shapes.SHAPES, steps)
    gains = rng.normal(1, 0.2, rng.choice([2, 3, 4, 4, 6, 8]))
    signs, change = rng.choice([1, 1, -1], len(gains)), np.diff(x).std()
    level = rng.choice([noise_level(rng), change * log_uniform(rng, 0.4, 3)])
    return Scene(x[:, None] * gains * signs, level)


def driven(rng: Generator, steps: int) -> Scene:
    channels, count = int(rng.choice([1, 1, 1, 2])), int(rng.choice([1, 1, 1, 2, 3, 6]))
    x, inputs = plants.driven(rng, steps, channels, count, rng.random() < 0.6)
    return Scene(x, max(noise_level(rng), noise_level(rng) / 2), inputs)


def excited(rng: Generator, steps: int) -> Scene:
    x, inputs = plants.excited(rng, steps)
    return Scene(x, log_uniform(rng, 0.03, 0.8), inputs)


def exact(rng: Generator, steps: int) -> Scene:
    """Set points, switches and computed signals, with no noise or hardly any."""
    level = 0.0 if rng.random() < 0.75 else log_uniform(rng, 1e-4, 0.01)
    return Scene(shapes.drawn(rng, shapes.EXACT, steps)[:, None], level, step=0.0)


def coarse(rng: Generator, steps: int) -> Scene:
    """A slow signal, through a converter whose step is far larger than the noise."""
    if rng.random() < 0.2:  # Exact, equal stairs.
        x = np.arange(steps) / round(log_uniform(rng, 2, 50))
        return Scene(x[:, None] + rng.random(), 0.0, step=1.0)
    x = shapes.ramp(rng, steps) if rng.random() < 0.4 else shapes.slow(rng, steps, 300)
    x = x / np.sqrt(np.mean(np.diff(x) ** 2)) * log_uniform(rng, 0.008, 0.6)
    return Scene(x[:, None] + rng.random(), log_uniform(rng, 0.003, 0.3), step=1.0)


def oscillating(rng: Generator, steps: int) -> Scene:
    """A rhythm that goes on through gaps, as it should through a forecast."""
    fresh = np.ones(steps, bool)
    for first in rng.integers(steps // 4, steps, 1 + steps // 300):
        fresh[first : first + round(log_uniform(rng, 6, 200))] = False
    x = shapes.drawn(rng, shapes.RHYTHMS, steps)[:, None]
    return Scene(x, noise_level(rng), fresh=(fresh, False))


def interrupted(rng: Generator, steps: int) -> Scene:
    """Events and rests, with long gaps that may begin in either."""
    lost = round(log_uniform(rng, 15, min(600, steps / 4)))
    read = round(log_uniform(rng, 0.2, 1) * min(600, steps / 2))
    fresh = np.arange(steps) % (read + lost) < read
    x = shapes.drawn(rng, shapes.EVENTS, steps)[:, None]
    return Scene(x, noise_level(rng) / 2, fresh=(fresh, False))


def slow_sensor(rng: Generator, steps: int) -> Scene:
    """It reads every so many rows, which is often enough for its signal."""
    every = round(log_uniform(rng, 1.6, min(rng.choice([8, 120]), steps / 15)))
    count, rows = max(steps // every + 2, 200), np.arange(steps)
    fresh = rows % every == 0, rng.random() < 0.5
    if rng.random() < 0.55:  # Levels that change just as it reads.
        values = rng.standard_normal(count) if rng.random() < 0.45 else np.arange(count) % 2.0
        x = values[rows // (every * round(log_uniform(rng, 1.5, 25)))]
        if rng.random() < 0.25:  # Or a ramp that starts again.
            x = shapes.standardised(rows % (every * round(log_uniform(rng, 8, 120))) * 1.0)
        level = rng.choice([0, log_uniform(rng, 0.003, 0.03), log_uniform(rng, 0.02, 0.15)])
        return Scene(x[:, None], level, fresh=fresh)
    x = PchipInterpolator(np.arange(count), shapes.drawn(rng, shapes.SLOW, count))(rows / every)
    return Scene(x[:, None], noise_level(rng) / 2, fresh=fresh)


def sent_on_change(rng: Generator, steps: int) -> Scene:
    """Messages at uneven times, between which the state stands. Some levels last one message."""
    level = rng.choice([0, log_uniform(rng, 0.001, 0.1)], p=[0.3, 0.7])
    told, silence = level > 0.01 or rng.random() < 0.5, log_uniform(rng, 5, 200)
    lengths = rng.geometric(min(1 / log_uniform(rng, 0.4, 60), 1), steps)
    values = rng.standard_normal(steps)
    if rng.random() < 0.6:
        values = np.arange(steps) % 2 * rng.normal(1, rng.choice([0, 0.01, 0.3]), steps)
        lengths[1::2] = rng.geometric(rng.choice([1, 1, 0.3]), steps // 2)
    lengths += 0 if told else 8  # Or they would be spikes.
    if appliance := rng.random() < 0.3:  # One message says that it is off, and many that it is on.
        lengths[::2], lengths[1::2], silence = rng.integers(4, 30), 1, 20 + silence
    count = np.searchsorted(np.cumsum(lengths), np.arange(steps), "right")
    waits = rng.lognormal(0, rng.choice([0, rng.uniform(0.3, 1.5)]), steps)
    waits *= silence ** ((count % 2 == appliance) & (appliance or rng.random() < 0.5))
    sent = np.cumsum(waits) - waits
    # The estimate may be asked for between the messages too.
    grid = np.arange(steps) * waits.mean() * log_uniform(rng, 0.1, 2) * (rng.random() < 0.7)
    times = np.union1d(sent, grid)[:steps]
    timing = times, np.diff(times, prepend=-1), (np.isin(times, sent), False)
    truth = values[count[np.searchsorted(sent, times, "right") - 1], None]
    return Scene(truth, level, None, *timing, on_change=told)


KINDS: dict[Callable[[Generator, int], Scene], float] = {plain: 42, detailed: 19, related: 10}
KINDS |= {driven: 10, exact: 10, coarse: 2, oscillating: 3, interrupted: 3.5, slow_sensor: 7}
KINDS |= {sent_on_change: 4, filtered: 7, excited: 2.5, redundant: 3}


def draw(rng: Generator, steps: int) -> Scene:
    """With its times filled in."""
    kind, clock = one_of(rng, KINDS), rng.random()
    if clock > 0.17 or kind not in (plain, detailed, related, driven, exact):
        scene, bursts = kind(rng, steps), 0.17 < clock < 0.22
        dt = loggers.false_intervals(rng, steps) if bursts else np.ones(steps)
        return scene._replace(times=np.arange(steps) * 1.0, dt=dt) if scene.dt is None else scene
    dt = loggers.true_intervals(rng, steps)
    times = np.cumsum(dt) - dt[0]
    scene, rows = kind(rng, max(int(times[-1]) + 2, steps)), times.astype(int)
    truth = scene.truth[rows]
    if kind is not exact:
        truth = PchipInterpolator(np.arange(len(scene.truth)), scene.truth)(times)
    if rng.random() < 0.4:  # Anything may happen in a silence.
        leaps = rng.normal(0, log_uniform(rng, 3, 3000) * scene.level, steps)
        truth = truth + np.cumsum((dt > 8 * dt.mean()) * leaps)[:, None]
    inputs = None if scene.inputs is None else scene.inputs[rows]
    return scene._replace(truth=truth, inputs=inputs, times=times, dt=dt)
