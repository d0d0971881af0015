"""What the predictors of revision 2 add to a front end, before any network."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, signal

from configs import pretrain
from filterfm_jax.legacy.network.streaming.estimator import StreamingEstimator
from filterfm_jax.legacy.predictors import least_squares
from filterfm_jax.legacy.predictors.centring import Sample
from filterfm_jax.legacy.predictors.lagged_regression import LaggedRegression
from filterfm_jax.legacy.predictors.learned_plant import LearnedPlant
from filterfm_jax.legacy.predictors.long_memory import LongMemory
from filterfm_jax.legacy.predictors.trend_filters import TrendFilters

RNG = np.random.default_rng


def predicted(predictor, y, inputs=None):
    """The blend of the trend filters and `predictor`, before each row's readings."""
    y = jnp.asarray(y, jnp.float32).reshape(len(y), -1)
    config = pretrain.first_network().model
    front_end = dataclasses.replace(config.front_end, predictors=(TrendFilters(), predictor))
    count = 0 if inputs is None else inputs.shape[1]
    estimator = StreamingEstimator(
        dataclasses.replace(config, front_end=front_end), y.shape[1], count
    )
    inputs = None if inputs is None else jnp.repeat(inputs[..., None], y.shape[1], axis=2)
    rows = Sample(y, 0 * y, jnp.ones_like(y), jnp.nan * y, inputs=inputs)
    found = jax.jit(estimator.observe)(estimator.init(jnp.zeros(y.shape[1], bool)), rows)[2]
    return np.asarray(found.origin + found.unit * found.blend)


def test_running_normal_equations_give_ridge_regression():
    x, targets = RNG(0).normal(size=(16, 2, 5)) * np.logspace(-2, 2, 5), RNG(1).normal(size=(16, 2))
    fit, ridge = least_squares.init(2, 5, 1, 16), jnp.full((2, 5), 0.3)
    for row in range(16):
        given = jnp.asarray(x[row]), jnp.asarray(targets[row, :, None]), jnp.ones(2, bool)
        fit = least_squares.record(fit, *given, jnp.asarray(row))
    found = least_squares.solved(least_squares.folded(fit, 1e9), ridge).weights[1, :, 0]
    exact = np.linalg.solve(x[:, 1].T @ x[:, 1] + 0.3 * np.eye(5), x[:, 1].T @ targets[:, 1])
    np.testing.assert_allclose(found, exact, rtol=2e-3)


def test_the_memory_recalls_a_shape_from_over_a_thousand_rows_ago():
    x = np.tile(signal.lfilter([1], [1, -0.5], RNG(0).standard_normal(1200)), 2)
    error = predicted(LongMemory(rows=2048), x + 0.05 * RNG(1).standard_normal(2400))[:, 0] - x
    assert error[200:1200].std() > 0.95  # Nothing can foresee the innovations the first time.
    assert error[1400:].std() < 0.3


def test_a_channel_is_predicted_from_one_that_leads_it():
    leader = signal.lfilter([1], [1, -0.5], RNG(0).standard_normal(1026))
    x = np.stack([leader[2:], leader[:-2]], axis=1)
    error = (predicted(LaggedRegression(), x + 0.05 * RNG(1).normal(size=x.shape)) - x)[512:].std(0)
    assert error[0] > 0.95
    assert error[1] < 0.3


@pytest.fixture(scope="module")
def plant():
    command = np.repeat(RNG(0).standard_normal(256), 4)[:, None]
    x = signal.lfilter([1.0], [1, -1.2, 0.6], command, axis=0)
    return command, x, x + 0.3 * RNG(1).standard_normal(x.shape)


@pytest.mark.parametrize("predictor", [LaggedRegression(), LearnedPlant()], ids=lambda x: x.name)
def test_an_inputs_effect_is_learned_whatever_its_unit_and_offset(plant, predictor):
    command, x, y = plant
    found = predicted(predictor, y, command)
    assert (found - x)[512:].std() < 0.3  # The prediction beats the reading itself.
    moved = predicted(predictor, y, 40 - 1e3 * command)
    np.testing.assert_allclose(moved[1:], found[1:], atol=0.02)


def test_a_stiffening_spring_is_learned_better_than_by_a_linear_regression():
    command = signal.lfilter([1], [1, -0.8], RNG(0).standard_normal(1024))[:, None]

    def field(t, z):
        return z[1], 0.1 * (command[int(t), 0] - z[0] - z[0] ** 3) - 0.1 * z[1]

    x = integrate.solve_ivp(field, (0, 1023), (0, 0), t_eval=np.arange(1024), max_step=1).y[:1].T
    y = x + 0.3 * x.std() * RNG(1).standard_normal(x.shape)
    ours, linear = (
        (predicted(p, y, command) - x)[512:].std() for p in (LearnedPlant(), LaggedRegression())
    )
    assert ours < 0.5 * linear


def test_an_irrelevant_input_costs_little(plant):
    _, x, y = plant
    noise = RNG(2).standard_normal(x.shape)
    errors = [(predicted(LaggedRegression(), y, u) - x)[512:].std() for u in (noise, None)]
    assert errors[0] < 1.05 * errors[1]
