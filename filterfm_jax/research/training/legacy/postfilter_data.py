"""The post-filter's examples: a frozen model's answers on simulated logs, as tokens and truths.

Neighbouring rows teach nearly the same, so each signal gives only a few, drawn where errors matter.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.random import Generator

from filterfm_jax.interface.contract import scan_steps
from filterfm_jax.legacy.constants import SLOW
from filterfm_jax.legacy.guard.roughness import Roughness
from filterfm_jax.legacy.postfilter.evidence import Analysis, Heard
from filterfm_jax.legacy.postfilter.network import Tokens, tokenise
from filterfm_jax.legacy.predictors import intake
from filterfm_jax.legacy.predictors.arithmetic import chosen
from filterfm_jax.legacy.predictors.centring import Sample
from filterfm_jax.model import chain, driver
from filterfm_jax.model.options import Options
from filterfm_jax.model.weights import Weights
from filterfm_jax.research.training.legacy import logs
from filterfm_jax.stages.protocol import Rows
from filterfm_jax.systems.streams import Streams

ROWS = 48
_LAGS = 20
Signals = Float[np.ndarray, "steps signals"]


@functools.partial(jax.jit, static_argnums=0)
def _observed(
    analysis: Analysis, samples: Sample, answers: Heard, picked: Bool[Array, "steps signals"]
) -> tuple[Tokens, Array, Array]:
    """Completes `answers` as the intake and the guard would. Also gives the units and strides."""
    signals = samples.value.shape[1]
    no, zero = jnp.zeros(signals, bool), jnp.zeros(signals, jnp.float32)

    def step(carry: tuple, sample: Sample, row: Heard, wanted: Array) -> tuple[tuple, None]:
        taken, rough, evidence, kept = carry
        taken, sample = intake.step(taken, sample, no)
        assert sample.habits is not None
        after = rough.updated(sample.habits.change, evidence.elapsed + row.dt > SLOW)
        rough = chosen(sample.habits.fresh & ~sample.habits.first, after, rough)
        habits = {"stride": sample.habits.stride, "fresh": sample.habits.fresh}
        row = row._replace(roughness=rough.first, repeats=rough.repeats, **habits)
        evidence = analysis.step(evidence, row)
        return (taken, rough, evidence, chosen(wanted, (evidence, row), kept)), None

    def stretch(carry: tuple, *rows: Sample | Heard | Array) -> tuple[tuple, tuple]:
        carry = scan_steps(step, carry, *rows)[0]
        state, row = carry[3]
        return carry, (tokenise(state, row), state.unit, row.stride)

    blank, first = analysis.init(signals), Heard._make([*[zero + 1] * 14, no])
    start = (
        intake.init(zero + jnp.nan, no),
        Roughness._make([zero] * len(Roughness._fields)),
        blank,
        (blank, first),
    )
    rows = jax.tree.map(lambda x: x.reshape(ROWS, -1, signals), (samples, answers, picked))
    return scan_steps(stretch, start, *rows)[1]


def _noise_times(readings: Signals, noise: Signals) -> Float[np.ndarray, "signals"]:
    """The sum of each signal's autocorrelations over fresh readings. `noise` is in deviations."""
    found = np.ones(noise.shape[1])
    for signal, (y, x) in enumerate(zip(readings.T, noise.T, strict=True)):
        read = np.isfinite(x) & (np.abs(x) < 5)
        repeated = np.diff(y[read], prepend=np.nan) == 0
        x = x[read][~repeated if repeated.mean() > 0.45 else slice(None)] if read.any() else x[:0]
        if len(x) > 2 * _LAGS and x.any():
            products = np.correlate(np.pad(x, (0, _LAGS - 1)), x) / (x @ x)
            found[signal] = 2 * products @ np.minimum(1, 2 - 2 * np.arange(_LAGS) / _LAGS) - 1
    return found.clip(0.05)


def _picked(rng: Generator, counted: np.ndarray, errors: Signals, changes: Signals) -> tuple:
    """A row from each stretch, and the weights that undo the favour shown to eventful ones."""
    favour = 1.0 * counted
    for x in (errors**2, changes**2):
        lately = x + np.roll(x, 2, 0) + np.roll(x, 4, 0)
        favour = favour + counted * (0.5 * lately / (lately.mean(0) + 1e-30)).clip(max=100)
    edges = np.cumsum((favour + 1e-12).reshape(ROWS, -1, favour.shape[1]), 1)
    rows = (edges < rng.random(edges[:, -1:].shape) * edges[:, -1:]).sum(1)
    rows += edges.shape[1] * np.arange(ROWS)[:, None]
    return rows, edges[:, -1] * np.take_along_axis(counted / (favour + 1e-12), rows, 0)


def answered(base: Weights, streams: Streams, rng: Generator, shape: tuple) -> dict[str, Signals]:
    """Draws `shape`, which is channels, steps and series, and filters it."""
    channels, steps, series = shape
    drawn = [vars(logs.draw(streams, rng, steps, channels)) for _ in range(series)]
    log = {name: np.stack([x[name] for x in drawn]).astype(float) for name in drawn[0]}
    rows = Rows(log["readings"], log["dt"][..., 0], log["hint"], log.pop("inputs"))
    found = driver.run(base, chain.of(base, Options(channels)), rows, np.ones(series), whole=True)
    fields = log | {k: np.asarray(x) for k, x in found._asdict().items() if x is not None}
    return {name: x.swapaxes(0, 1).reshape(steps, -1) for name, x in fields.items()}


def examples(analysis: Analysis, rng: Generator, log: dict[str, Signals]) -> dict[str, np.ndarray]:
    """Signals come first. `wanted` has what would set the level, rate and acceleration right."""
    y, value, truth = log["readings"], log["value"], log["states"]
    latest = np.maximum.accumulate(np.isfinite(y) * np.arange(len(y))[:, None])
    last, zero = np.take_along_axis(y, latest, 0), np.zeros_like(y)
    motion, sides = (
        np.diff(value, axis=0, prepend=np.nan),
        (value - log["lower"], log["upper"] - value),
    )
    told = (log[name] for name in ("rate", "acceleration", "noise", "rejected"))
    heard = motion, last - value, last - log["prior"], *sides, *told, zero, zero, zero, log["hint"]
    answers = Heard._make(np.float32(np.nan_to_num(x)) for x in (*heard, log["dt"], zero))
    samples = Sample(*np.array([y, y - y.astype("f"), log["dt"], log["hint"]], np.float32))

    counted = np.isfinite(value) & (np.cumsum(np.isfinite(y), 0) > 2)
    errors, changes = np.nan_to_num(truth - value), np.diff(truth, axis=0, prepend=truth[:1])
    picked, weights = _picked(rng, counted, errors, changes)
    flags = np.zeros(y.shape, bool)
    np.put_along_axis(flags, picked, True, 0)
    tokens, unit, stride = jax.device_get(_observed(analysis, samples, answers, flags))
    weights, unit = weights * (unit > 0), np.where(unit > 0, unit, 1)

    def at(x: Signals) -> np.ndarray:
        return np.nan_to_num(np.take_along_axis(x, picked, 0)) / unit

    def rms(x: Signals) -> np.ndarray:
        return np.sqrt((counted * np.nan_to_num(x) ** 2).sum(0) / counted.sum(0).clip(1))

    misses = errors, log["rates"] - log["rate"], log["accelerations"] - log["acceleration"]
    floor = 0.08 * rms(changes) + 1e-3 * truth.std(0) + 1e-12
    floors = floor, floor / 4, floor / 8
    with np.errstate(invalid="ignore", divide="ignore"):
        noise_time = _noise_times(y, (y - truth) / log["noise_std"])
    found = {
        "features": tokens.features,
        "offsets": tokens.offsets,
        "sizes": tokens.sizes,
        "wanted": np.stack([at(x) * stride**n for n, x in enumerate(misses)], -1),
        "usual": np.stack(
            [(rms(x) + floors[n]) / unit * stride**n for n, x in enumerate(misses)], -1
        ),
        "floor": np.stack([x / unit * stride**n for n, x in enumerate(floors)], -1),
        "noise": at(log["noise_std"]),
        "noise_time": noise_time + 0 * unit,
        "weights": weights / weights.sum(0).clip(1e-12),
    }
    kept = weights.any(0)
    narrow = {name: np.float16 if name == "features" else np.float32 for name in found}
    return {k: x.clip(-6e4, 6e4).astype(narrow[k]).swapaxes(0, 1)[kept] for k, x in found.items()}
