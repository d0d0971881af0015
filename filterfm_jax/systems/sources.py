"""Where training trajectories come from: one system's runs, flows, or generic signals."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage, signal

from filterfm_jax.systems import composites, corpus
from filterfm_jax.systems.corpus import WINDOW, Pair
from filterfm_jax.systems.everyday import noises, scenes, shapes
from filterfm_jax.systems.signals import log_uniform
from filterfm_jax.systems.skew import Flows

Moments = tuple[Float[np.ndarray, "_"], Float[np.ndarray, "_"]]
Runs = Float[np.ndarray, "trajectories steps _"]

_WIDE_NOISE, _WIDE_NOISE_SHARE = (0.02, 1.5), 0.2
_HELD_OUT_SHARE = 0.1
_POOLED = 200  # So many trajectories give a system's statistics.
# Chaos is left out, because its attractors may be among the flows that are kept for testing.
_EVERYDAY = {shape: odds for shape, odds in shapes.SHAPES.items() if shape is not shapes.chaos}
_CYCLE_STEPS, _CYCLE_NOISE = (5, 40), (0.06, 1.3)
_SEASON_STEPS, _SEASON_SHARE = (4, 24), 0.35
_DETAIL_MEMORY, _DETAIL_SIZE, _ROUGH_NOISE = (0.4, 0.95), (0.03, 0.7), (0.01, 0.6)
_BASELINES: dict[shapes.Shape, float] = {shapes.slow: 3, shapes.walk: 2, shapes.swell: 1}


@dataclasses.dataclass(frozen=True)
class Source:
    """Trajectories of one shape.

    Attributes:
        weight: Its share of the training steps, before the shares are scaled to sum to one.
        direct: Whether each channel reads the state of its own number, in that state's units.
        pooled: The moments of its readings and of its states, if it is one system.
    """

    name: str
    weight: float
    channels: int
    states: int
    draw: Callable[[np.random.Generator], Pair]
    direct: bool = True
    pooled: tuple[Moments, Moments] | None = None


def moments(x: Float[np.ndarray, "... size"]) -> Moments:
    """The mean and deviation of the finite values in each column. A constant's deviation is 1."""
    columns = np.ma.masked_invalid(x.reshape(-1, x.shape[-1]))
    mean, std = columns.mean(0, dtype=float).filled(0), columns.std(0, dtype=float).filled(0)
    return mean, np.where(std > 0, std, 1)


def reads_directly(readings: Runs, states: Runs) -> bool:
    """Whether the readings are the states plus noise that neither is biased nor follows them."""
    if readings.shape != states.shape:
        return False
    (centre, spread), (bias, noise) = moments(states), moments(readings - states)
    following, _ = moments((readings - states - bias) * (states - centre) / spread)
    count = np.isfinite(readings - states).reshape(-1, len(bias)).sum(0)
    allowed = noise * (0.2 + 5 / np.sqrt(np.maximum(count, 1)))
    return bool(np.all(np.maximum(np.abs(bias), np.abs(following)) <= allowed))


def recorded(name: str, weight: float, readings: Runs, states: Runs) -> Source:
    """One system's trajectories. Those longer than a window give one from a random start."""

    def draw(rng: np.random.Generator) -> Pair:
        row, first = rng.integers(len(states)), rng.integers(max(states.shape[1] - WINDOW, 0) + 1)
        steps = slice(first, first + WINDOW)
        return Pair(np.asarray(states[row, steps]), np.asarray(readings[row, steps]))

    y, x = readings[:_POOLED], states[:_POOLED]
    sizes = readings.shape[-1], states.shape[-1]
    return Source(name, weight, *sizes, draw, reads_directly(y, x), (moments(y), moments(x)))


def stored(path: str, split: str) -> Source:
    """A user's .npz file. The last tenth of its trajectories validates or, if few, of its steps."""
    with open(path, "rb") as file:
        found = np.load(file, allow_pickle=False)
        if not {"readings", "states"} <= set(getattr(found, "files", ())):
            raise ValueError(f"{path} must be an .npz file of the arrays readings and states.")
        y, x = (np.asarray(found[name], float) for name in ("readings", "states"))
    if not (y.ndim in (2, 3) and y.shape[:-1] == x.shape[:-1] and y.size and x.size):
        raise ValueError(
            f"{path} must hold readings of shape [B, T, M] or [T, M], and states with the same B "
            f"and T, but their shapes are {y.shape} and {x.shape}."
        )
    y, x = (np.where(np.isfinite(z), z, np.nan).reshape(-1, *z.shape[-2:]) for z in (y, x))
    if not (np.isfinite(y).any((0, 1)).all() and np.isfinite(x).any((0, 1)).all()):
        raise ValueError(f"{path} has a channel or a state with no finite value.")
    axis = 0 if len(y) * _HELD_OUT_SHARE >= 1 else 1
    if not (held_out := int(y.shape[axis] * _HELD_OUT_SHARE)):
        raise ValueError(f"{path} is too short to hold a tenth out: its shape is {y.shape}.")
    y, x = (np.split(z, [-held_out], axis)[split != "train"] for z in (y, x))
    return recorded(path, 1.0, y, x)


def _noisy(states: np.ndarray, levels: tuple[float, float], rng: np.random.Generator) -> Pair:
    levels = _WIDE_NOISE if rng.random() < _WIDE_NOISE_SHARE else levels
    return corpus.with_relative_noise(states.astype(np.float32), levels, rng)


def flow(flows: Flows, rows: Int[np.ndarray, "rows"], rng: np.random.Generator) -> Pair:
    """In a random order and with random signs, so that no base flow is learned by its layout."""
    row = rng.choice(rows)
    dim = flows.dims[row]
    states = flows.states[row][:, rng.permutation(dim)] * rng.choice([-1, 1], dim)
    return _noisy(states, corpus.FLOW_NOISE, rng)


def composite(flows: Flows, dim: int, rng: np.random.Generator) -> Pair:
    """Eq. 23, and half the time without its mixing: unrelated flows, side by side."""
    states = composites.composite(flows, dim, WINDOW, rng)
    if rng.random() < 0.5:
        states = states @ composites.mixing_matrix(dim)
    return _noisy(states, corpus.COMPOSITE_NOISE, rng)


def _in_noise(
    paths: Sequence[np.ndarray], deviations: Sequence[float], rng: np.random.Generator
) -> Pair:
    states = np.stack(paths, 1)
    readings = states + np.array(deviations) * rng.standard_normal(states.shape)
    return Pair(states.astype(np.float32), readings.astype(np.float32))


def walk(dim: int, rng: np.random.Generator) -> Pair:
    """What no flow looks like: random walks, their integrals, level shifts and constants."""

    def one() -> tuple[np.ndarray, float]:
        kicks, kind = rng.standard_normal(WINDOW), rng.integers(4)
        if kind >= 2:
            kicks *= rng.random(WINDOW) < rng.uniform(0, 0.03)
        path = kicks.cumsum().cumsum() if kind % 2 else kicks.cumsum()
        return path, (path.std() or 1) * log_uniform(rng, 0.02, 2)

    paths, deviations = zip(*(one() for _ in range(dim)), strict=True)
    return _in_noise(paths, deviations, rng)


def everyday(dim: int, rng: np.random.Generator) -> Pair:
    """Unrelated signals of the streaming model's corpus, from nearly clean to buried in noise."""

    def one() -> tuple[np.ndarray, np.ndarray]:
        steps = WINDOW * int(rng.choice([1, 2, 6]))
        first = rng.integers(steps - WINDOW + 1)
        x = shapes.drawn(rng, _EVERYDAY, steps)[first : first + WINDOW]
        level = scenes.noise_level(rng)
        y = x + level * shapes.drawn(rng, noises.WHITE, WINDOW)
        step = level * rng.uniform(0.5, 3)
        return x, step * np.round(y / step) if rng.random() < 0.15 else y

    return Pair(*np.array([one() for _ in range(dim)], np.float32).transpose(1, 2, 0))


def _on_baseline(
    wave: Float[np.ndarray, "steps"], rng: np.random.Generator
) -> Float[np.ndarray, "steps"]:
    baseline = shapes.drawn(rng, _BASELINES, WINDOW) * log_uniform(rng, 0.05, 1.5)
    return shapes.standardised(shapes.standardised(wave) + baseline)


def _cycle(rng: np.random.Generator) -> Float[np.ndarray, "steps"]:
    """A few steps to a turn, at a pace and a strength that wander, on a moving baseline."""
    period = log_uniform(rng, *_CYCLE_STEPS)
    pace, strength = (shapes.slow(rng, WINDOW, 2 * period, 12 * period) for _ in range(2))
    turns = np.cumsum(np.exp(rng.choice([0, 0.05, 0.2]) * pace)) / period
    orders = np.arange(1, min(4, period / 2.5))[:, None]
    sizes = rng.uniform(0, 0.5) ** (orders - 1)
    wave = (sizes * np.sin(2 * np.pi * (orders * turns + rng.random(orders.shape)))).sum(0)
    cycle = (wave + rng.choice([0, 1])) * np.exp(rng.choice([0, 0.2, 0.5]) * strength)
    return _on_baseline(cycle, rng)


def _season(rng: np.random.Generator) -> Float[np.ndarray, "steps"]:
    """A pattern of whole steps, such as the days of a week, that may jump from one to the next."""
    pattern = rng.standard_normal(round(log_uniform(rng, *_SEASON_STEPS)))
    pattern = ndimage.gaussian_filter1d(pattern, log_uniform(rng, 0.3, 1.5), mode="wrap")
    return _on_baseline(np.resize(pattern, WINDOW), rng)


def cycles(dim: int, rng: np.random.Generator) -> Pair:
    """Unrelated cycles of a few steps each, in noise that their speed could be mistaken for."""
    paths = [_cycle(rng) for _ in range(dim)]
    return _in_noise(paths, [log_uniform(rng, *_CYCLE_NOISE) for _ in paths], rng)


def rough_cycles(dim: int, rng: np.random.Generator) -> Pair:
    """Cycles and seasons that never quite repeat, so that their detail could pass for noise."""

    def one() -> np.ndarray:
        regular = _season(rng) if rng.random() < _SEASON_SHARE else _cycle(rng)
        memory = rng.uniform(*_DETAIL_MEMORY)
        detail = signal.lfilter([1], [1, -memory], rng.standard_normal(WINDOW))
        size = log_uniform(rng, *_DETAIL_SIZE)
        return shapes.standardised(regular + size * shapes.standardised(detail))

    paths = [one() for _ in range(dim)]
    return _in_noise(paths, [log_uniform(rng, *_ROUGH_NOISE) for _ in paths], rng)
