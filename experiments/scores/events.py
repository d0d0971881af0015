"""The scorecard's rows on one channel: real jumps, coarse converters, gaps and the noise hint."""

import numpy as np
from numpy.random import Generator

from experiments.scores.simulated import Scores
from filterfm_jax import Model
from filterfm_jax.evaluation.metrics import geometric_mean, rmse
from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.systems import corpus, signals

_SERIES = 16
_ROWS = np.arange(1000)
_LATE = slice(len(_ROWS) // 2, None)


def _appliance(rng: Generator) -> np.ndarray:
    switches = np.cumsum(rng.integers(8, 60, len(_ROWS) // 8))
    return np.searchsorted(switches, _ROWS) % 2 * signals.log_uniform(rng, 30, 300)


def _peaks(rng: Generator) -> np.ndarray:
    strikes = np.isin(_ROWS, np.cumsum(rng.integers(40, 90) + rng.integers(-3, 4, 30)))
    shape = signals.log_uniform(rng, 15, 60) * np.array([1, -0.7, 0.2])
    return np.convolve(strikes, shape)[: len(_ROWS)] + 4 * np.sin(_ROWS / rng.uniform(8, 30))


def _sawtooth(rng: Generator) -> np.ndarray:
    return _ROWS % rng.integers(30, 120) * signals.log_uniform(rng, 0.5, 4)


def _step(rng: Generator) -> np.ndarray:
    return (rng.integers(600, 900) < _ROWS) * signals.log_uniform(rng, 20, 400)


def _late_ratio(found: Numbers, y: np.ndarray, x: np.ndarray) -> float:
    errors = [rmse(z[:, _LATE], x[:, _LATE], (1, 2)) for z in (found, y)]
    return geometric_mean(errors[0] / errors[1])


def sudden_changes(model: Model, split: str) -> Scores:
    """With noise of unit size, over the second half."""
    rng = np.random.default_rng(corpus.seed_for("events", split))
    kinds = {"appliance": _appliance, "peaks": _peaks, "sawtooth": _sawtooth, "one step": _step}
    for name, kind in kinds.items():
        x = np.array([kind(rng) for _ in range(_SERIES)])[..., None]
        y = x + rng.standard_normal(x.shape)
        yield f"{name}: filtered / readings", _late_ratio(model.filter(y).value, y, x)
        yield f"{name}: smoothed / readings", _late_ratio(model.smooth(y).value, y, x)

    x = (rng.uniform(0.03, 0.2, (_SERIES, 1)) * _ROWS)[..., None]
    y = np.round(x)
    yield "quantised ramp: filtered / readings", _late_ratio(model.filter(y).value, y, x)


def oscillations(model: Model, split: str) -> Scores:
    """Sines of unit deviation, with noise of 0.3."""
    rng = np.random.default_rng(corpus.seed_for("oscillations", split))

    def sines(periods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = 2**0.5 * np.sin(2 * np.pi * (_ROWS / periods[:, None] + rng.random((_SERIES, 1))))
        return x[..., None], x[..., None] + 0.3 * rng.standard_normal((*x.shape, 1))

    x, y = sines(rng.uniform(19, 21, _SERIES))
    gaps = (_ROWS >= 500) & (_ROWS % 250 < 50)
    found = model.filter(np.where(gaps[:, None], np.nan, y)).value
    yield "50-row gaps: error / deviation", geometric_mean(rmse(found[:, gaps], x[:, gaps], (1, 2)))

    x, y = sines(np.geomspace(5, 40, _SERIES))
    kept = np.flatnonzero(rng.random(len(_ROWS)) > 0.3)
    thinned = rmse(model.filter(y[:, kept], times=kept, period=1).value, x[:, kept], (1, 2))
    clean = rmse(model.filter(y).value, x, (1, 2))
    yield "oscillations with rows dropped / clean", geometric_mean(thinned / clean)


def noise_hint(model: Model, split: str) -> Scores:
    """Roughness is the size of the estimate's second differences."""
    rng = np.random.default_rng(corpus.seed_for("hint", split))
    x = np.array([signals.smooth(rng, len(_ROWS), 1, n) for n in np.geomspace(40, 400, _SERIES)])
    y = x + 0.1 * rng.standard_normal(x.shape)
    estimates = [model.filter(y, noise_std=hint).value for hint in (0.1, 0.3, 1.0)]
    roughness = [geometric_mean(np.diff(z[:, _LATE], 2, axis=1).std((1, 2))) for z in estimates]
    yield "noise_std tripled: roughness / before", max(np.divide(roughness[1:], roughness[:-1]))
