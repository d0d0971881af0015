"""The scorecard's rows on noise estimates, known inputs, fusion and looking ahead."""

import numpy as np

from experiments.scores.simulated import Scores
from filterfm_jax import Model
from filterfm_jax.evaluation.metrics import geometric_mean, rmse
from filterfm_jax.systems import corpus, plants, signals


def noise_estimate(model: Model, split: str) -> Scores:
    rng = np.random.default_rng(corpus.seed_for("noise", split))
    x = np.array([signals.random_signals(rng, 201, 1) for _ in range(300)])
    noise = model.filter(x + 0.3 * x.std(1, keepdims=True) * rng.standard_normal(x.shape)).noise
    ratios = noise[:, -1] / (0.3 * x.std(1) + 1e-30)
    yield "noise after 200 rows: share within 15%", float(np.mean(np.abs(ratios - 1) < 0.15))


def _plants(rng: np.random.Generator, linear: bool) -> np.ndarray:
    return np.swapaxes([plants.driven(rng, 1500, 1, 1, linear) for _ in range(40)], 0, 1)


def driven_error(model: Model, split: str) -> float:
    """Error / noise on linear and nonlinear plants, given their input."""
    rng = np.random.default_rng(corpus.seed_for("plants", split))
    x, u = np.concatenate([_plants(rng, linear) for linear in (True, False)], axis=1)
    found = model.filter(x + 0.3 * rng.standard_normal(x.shape), inputs=u)
    return geometric_mean(rmse(found.value, x, (1, 2)) / 0.3)


def known_inputs(model: Model, split: str) -> Scores:
    """Driven plants of 1,500 rows, with noise of 0.3 deviations."""
    rng = np.random.default_rng(corpus.seed_for("plants", split))
    x, u = _plants(rng, linear=True)
    y = x + 0.3 * rng.standard_normal(x.shape)
    alone = rmse(model.filter(y).value, x, (1, 2))
    cases = {
        "its input: error / with none": u,
        "an irrelevant input: cost": np.roll(u, 1, axis=0),
        "a constant input: cost": np.ones_like(u),
        "a half-missing input: cost": np.where(rng.random(u.shape) < 0.5, np.nan, u),
    }
    for name, given in cases.items():
        yield name, geometric_mean(rmse(model.filter(y, inputs=given).value, x, (1, 2)) / alone)

    x, u = _plants(rng, linear=False)
    y = x + 0.3 * rng.standard_normal(x.shape)
    told, alone = (rmse(model.filter(y, inputs=given).value, x, (1, 2)) for given in (u, None))
    yield "nonlinear plants: error with the input / with none", geometric_mean(told / alone)


def _best_kalman(y: np.ndarray, noise: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Each series' least error among trend filters that know both sensors' noise and no offset."""
    orders, widths = (z.ravel() for z in np.meshgrid([0, 1, 2], np.geomspace(0.003, 1, 24)))
    move = np.array([[1, 1, 0.5], [0, 1, 1], [0, 0, 1]])
    process = (np.arange(3) == orders[:, None])[..., None] * np.eye(3)
    process *= (noise[0] ** 2 * widths ** (2 * orders + 2))[:, None, None]
    cov = (np.arange(3) <= orders[:, None])[..., None] * np.diag([1e3, 1e-2, 1e-4])
    mean, errors = np.zeros((len(y), len(widths), 3)), np.zeros((len(y), len(widths)))
    for row, truth in zip(y.swapaxes(0, 1), x.T, strict=True):
        for sensor in np.flatnonzero(np.isfinite(row[0])):
            gain = cov[:, 0] / (cov[:, 0, :1] + noise[sensor] ** 2)
            mean += gain * (row[:, sensor, None] - mean[..., 0])[..., None]
            cov = cov - gain[..., None] * cov[:, None, 0]
        errors += (mean[..., 0] - truth[:, None]) ** 2
        mean, cov = mean @ move.T, move @ cov @ move.T + process
    return np.sqrt(errors.min(1) / y.shape[1])


def fusion(model: Model, split: str) -> Scores:
    """A noisy sensor on every row, and one six times better on every tenth."""
    rng, noise = np.random.default_rng(corpus.seed_for("fusion", split)), np.array([0.3, 0.05])
    x = np.array([signals.smooth(rng, 3000, 1, n) for n in np.geomspace(100, 1000, 12)])
    y = x + noise * rng.standard_normal((*x.shape[:2], 2))
    y[:, np.arange(3000) % 10 > 0, 1] = np.nan
    fused = rmse(model.filter(y, same=[(0, 1)]).value[..., :1], x, (1, 2))
    singly = [rmse(model.filter(y[..., n, None]).value, x, (1, 2)) for n in range(2)]
    yield (
        "two sensors fused / hindsight Kalman",
        geometric_mean(fused / _best_kalman(y, noise, x[..., 0])),
    )
    yield "two sensors fused / the better alone", geometric_mean(fused / np.min(singly, axis=0))


def looking_ahead(model: Model, split: str) -> Scores:
    """30 ms ahead on smooth motion, at several rates."""
    rng = np.random.default_rng(corpus.seed_for("ahead", split))
    for hertz in (20, 60, 100, 500):
        tones, phases = rng.uniform(0.2, 1.2, (3, 1, 6)), rng.random((3, 1, 6))
        times = np.arange(1500) / hertz
        now, later = (
            np.sin(2 * np.pi * (tones * t[:, None] + phases)).sum(0) for t in (times, times + 0.03)
        )
        y = now + 0.05 * rng.standard_normal(now.shape)
        state, ours, theirs = model.init(6, 1 / hertz), [], []
        for row in y:
            state, found = model.step(state, row)
            ours.append(model.predict(state, 0.03).value)
            theirs.append(found.value + 0.03 * found.rate)
        errors = [rmse(np.array(z)[100:], later[100:]) for z in (ours, theirs)]
        yield f"30 ms ahead at {hertz} Hz: error / a straight line's", float(errors[0] / errors[1])
