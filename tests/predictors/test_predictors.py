"""Each predictor alone, against a peer or a closed form; and one added from outside."""

import dataclasses
import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from filterpy.common import Q_continuous_white_noise
from filterpy.kalman import KalmanFilter
from scipy import integrate, signal

import filterfm_jax as ffm
from filterfm_jax.contract import scan_steps
from filterfm_jax.filters.polynomial import fitted_trend
from filterfm_jax.legacy.network.config import StreamingConfig
from filterfm_jax.legacy.network.streaming.estimator import StreamingEstimator
from filterfm_jax.legacy.predictors.autoregression import Autoregression
from filterfm_jax.legacy.predictors.config import FrontEndConfig
from filterfm_jax.legacy.predictors.cross_channel_regression import CrossChannelRegression
from filterfm_jax.legacy.predictors.learned_dynamics import LearnedDynamics
from filterfm_jax.legacy.predictors.nearest_neighbours import NearestNeighbours
from filterfm_jax.legacy.predictors.protocol import Context, Reading, Sizes
from filterfm_jax.legacy.predictors.trend_filters import TrendFilters


def run(predictor, y, dt=None, **known):
    """Unconditioned rows with unit noise. Returns the last state, predictions and corrections."""
    y = jnp.asarray(y).reshape(len(y), -1)
    sizes, one = Sizes(y.shape[1], y.shape[1], 16), jnp.ones(y.shape[1])
    zero, yes = 0 * one, one > 0

    def step(state, value, dt, position):
        context = Context(sizes, position, dt * one, zero, one, one, *[zero] * 5, y[:0])._replace(
            **known
        )
        state, prediction = predictor.predict(state, context)
        reading = Reading(value, yes, yes, one * (position + 1), one, one, *[zero] * 5, y[:0])
        state, correction = predictor.update(state, context, reading)
        state = jax.lax.cond(
            position % 16 == 15,
            lambda: predictor.refresh(state, context._replace(position=position + 1)),
            lambda: state,
        )
        return state, (prediction, correction)

    dt = jnp.ones(len(y)) if dt is None else jnp.asarray(dt)
    state, found = scan_steps(step, predictor.init(sizes), y, dt, jnp.arange(len(y)))
    return state, *found


def test_a_trend_filter_is_a_kalman_filter_at_uneven_steps():
    rng, row, width = np.random.default_rng(0), 11, 0.22
    intervals, readings, peer = rng.uniform(0, 3, 30), rng.normal(size=30), KalmanFilter(3, 1)
    peer.H, peer.P = np.eye(1, 3), np.diag([1, 0.1 + width**2, 1e-3 + width**4])
    for dt, y in zip(intervals, readings, strict=True):
        flow = np.array([[1, dt, dt**2 / 2], [0, 1, dt], [0, 0, 1]])
        peer.predict(F=flow, Q=Q_continuous_white_noise(3, dt, width**6))
        peer.update(y)
    state = run(TrendFilters(), readings, intervals)[0]
    np.testing.assert_allclose([part[row, 0] for part in state[:3]], peer.x[:, 0], atol=1e-3)
    assert state.ll[row, 0] == pytest.approx(peer.P[0, 0], rel=1e-3)


def test_autoregression_reaches_the_innovation_variance():
    x = signal.lfilter([1], [1, -1.2, 0.9], np.random.default_rng(0).standard_normal(3000))
    errors = x[:, None] - run(Autoregression(), x)[1].levels[..., 0]
    np.testing.assert_allclose(errors[500:].std(0), 1, atol=0.04)


def test_nearest_neighbours_predict_a_shape_that_repeats():
    x = np.tile(np.random.default_rng(0).normal(0, 5, 150), 4)
    assert (x - run(NearestNeighbours(), x)[1].levels[:, 0, 0])[400:].std() < 0.05


def test_cross_channel_regression_matches_least_squares():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(513, 2)) @ rng.normal(size=(2, 6)) + 0.5 * rng.normal(size=(513, 6))
    predictor = CrossChannelRegression(slope_doubt=1e6)  # Holds the running slope at one.
    guess = run(predictor, y)[2].regressions[-1, 0, 0]
    weights = np.repeat((1 - 16 / predictor.span) ** (np.arange(32)[::-1] / 2), 16)[:, None]
    fit = np.linalg.lstsq(weights * y[:512, 1:], (weights * y[:512])[:, 0])[0]
    assert guess == pytest.approx(y[-1, 1:] @ fit, abs=0.03)


def test_lorenz_equations_are_learned_from_noisy_readings():
    def lorenz(_, s):
        return [10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]]

    x = integrate.solve_ivp(lorenz, (0, 7), [1, 5, 20], t_eval=0.01 * np.arange(640), rtol=1e-8).y.T
    y, rates = x + np.random.default_rng(0).standard_normal(x.shape), np.gradient(x, axis=0)
    moments = {"mean": x.mean(0), "spread": x.var(0), "motion": (rates**2).mean(0)}
    moments |= {"taken": np.full(3, 128.0), "steady_variance": np.ones(3) / 0.6}
    found = run(LearnedDynamics(), y, **jax.device_put(moments))[2]
    assert not found.active[:16].any()
    assert (found.levels[:, 0] - x)[300:].std() < 0.75 * (fitted_trend(y) - x)[300:].std()
    assert (found.rates[:, 0] - rates)[300:].std() < 0.25 * rates.std()


def untrained(config, folder):
    params = StreamingEstimator(config, 1).init_params(jax.random.key(0))
    ffm.Model(params, config, "").save(folder)
    return ffm.load(folder)


def test_the_manuals_predictor_is_scored_mixed_stored_and_streamed(tmp_path):
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
    names = {"__name__": __name__}
    exec(re.search(r"```python\n(.*?)```", page, re.S).group(1), names)
    plain = StreamingConfig(
        width=4, ffn_width=4, front_end=FrontEndConfig(predictors=(TrendFilters(),))
    )
    toy = names["Seasonal"](season=7)
    added = dataclasses.replace(plain, front_end=FrontEndConfig(predictors=(TrendFilters(), toy)))
    without, model = untrained(plain, tmp_path / "plain"), untrained(added, tmp_path / "toy")

    rng = np.random.default_rng(0)
    x = np.tile(rng.normal(0, 1, 7), 30)
    y = x + 0.05 * rng.standard_normal(210)
    found = model.filter(y).value
    assert (found - x)[150:].std() < 0.33 * (without.filter(y).value - x)[150:].std()

    stored = json.loads((tmp_path / "toy/config.json").read_text())["network"]["front_end"]
    assert stored["predictors"][1] == {"name": "Seasonal", "season": 7}
    state = model.init(1)
    for row in range(40):
        state, estimate = model.step(state, y[row])
        model.save_state(state, tmp_path / "state")
        state = model.load_state(tmp_path / "state")
    assert estimate.value[0] == pytest.approx(found[39], abs=1e-3)
