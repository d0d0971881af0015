"""Each predictor against a peer or a closed form.

Most are read from what the C core gives its network, which `tests/native` ties to JAX.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from filterpy.common import Q_continuous_white_noise
from filterpy.kalman import KalmanFilter
from scipy import integrate, signal

import filterfm_jax as ffm
from filterfm_jax.core.gate import Verdict
from filterfm_jax.core.intake import Sample
from filterfm_jax.core.observation import Observation
from filterfm_jax.core.predictors import trend_filters
from filterfm_jax.core.predictors.least_squares import Fit
from filterfm_jax.core.predictors.trend_filters import TRENDS, WINDOWS
from filterfm_jax.interface.traits import Traits

RNG = np.random.default_rng
MODEL = ffm.load()


def estimates(name, y, inputs=None):
    """[steps, channels, estimates] of the predictor of that name. None has seen its own reading."""
    y = np.reshape(y, (len(y), -1))
    core = MODEL.core.native(y.shape[1], 0 if inputs is None else inputs.shape[1])
    packed = core.observe(core.start(Traits.plain(y.shape[1]), np.nan), y, None, None, inputs)
    seen = Observation.unpacked(np.float64(packed), MODEL.config.estimates)
    levels = seen.origin[..., None] + seen.unit[..., None] * seen.levels[..., TRENDS:]
    owners = [x.name for x in MODEL.config.predictors for _ in range(x.predictions + x.regressions)]
    return levels[..., np.equal(owners, name)]


def test_the_trend_filters_are_kalman_filters_at_uneven_steps():
    intervals, readings = RNG(0).uniform(0, 3, 40), RNG(1).normal(size=40).cumsum()
    one, yes, no = jnp.ones(1), jnp.ones(1, bool), jnp.zeros(1, bool)
    plain = Sample._make([one] * len(Sample._fields))._replace(asleep=no, fresh=yes)

    def step(trends, row):
        x = plain._replace(by_stamps=row[0] * one, by_rows=row[0] * one, step=row[1] * one)
        trends, prior = trend_filters.predict(trends, x, -1e3 * one, 1e3 * one)
        return trend_filters.update(trends, prior, x, Verdict(no, no, yes, one, one), one, one)

    # Each reading becomes the origin of the next.
    rows = np.float32([intervals, np.diff(readings, prepend=0)]).T
    start = trend_filters.start(plain)
    last = jax.tree.map(np.asarray, jax.lax.scan(step, start, rows)[0].belief)
    for index, order in ((2, 1), (9, 2), (14, 3)):
        peer, density = KalmanFilter(order, 1), WINDOWS[index] ** (-2.0 * order)
        prior = [getattr(start.belief, name)[0, index] for name in ("ll", "vv", "aa")]
        peer.H, peer.P = np.eye(1, order), np.diag(np.float64(prior[:order]))
        for dt, y in zip(intervals, readings, strict=True):
            flow = np.array([[1, dt, dt**2 / 2], [0, 1, dt], [0, 0, 1]])[:order, :order]
            forcing = Q_continuous_white_noise(order, dt, density) if order > 1 else density * dt
            peer.predict(F=flow, Q=forcing)
            peer.update(y)
        ours = np.array(last[:order])[:, 0, index] + readings[-1] * np.eye(order)[0]
        np.testing.assert_allclose(ours, peer.x[:, 0], atol=2e-3)
        assert last.ll[0, index] == pytest.approx(peer.P[0, 0], rel=2e-3)


def test_running_normal_equations_give_weighted_ridge_regression():
    x = RNG(0).normal(size=(16, 2, 5)) * np.logspace(-2, 2, 5)
    targets, weights = RNG(1).normal(size=(16, 2, 3)), RNG(2).uniform(0.1, 2, (16, 2))

    @jax.jit
    def fitted(rows, weights):
        fit = jax.lax.scan(lambda fit, x: (fit.added(*x), 0), Fit.blank(2, 5, 3), (rows, weights))
        return fit[0].solved(0.3, 100.0).weights

    roots = np.sqrt(weights[:, 1, None])
    design = np.vstack([roots * x[:, 1], np.sqrt(0.3) * np.eye(5)])
    exact = np.linalg.lstsq(design, np.vstack([roots * targets[:, 1], np.zeros((5, 3))]))[0]
    found = fitted(np.concatenate([x, targets], 2), weights)[1]
    np.testing.assert_allclose(found.T, exact, rtol=2e-3)


def test_autoregression_reaches_the_innovation_variance():
    innovations = RNG(0).standard_normal(4000)
    x = signal.lfilter([1], [1, -1.2, 0.9], innovations)
    error = estimates("Autoregression", x)[:, 0, 0] - x
    assert 0.98 < error[1000:].std() / innovations[1000:].std() < 1.15
    assert np.diff(x).std() > 2


def test_the_memory_recalls_a_shape_from_thousands_of_rows_ago():
    x = np.tile(signal.lfilter([1], [1, -0.5], RNG(0).standard_normal(3000)), 2)
    error = estimates("LongMemory", x + 0.05 * RNG(1).standard_normal(6000))[:, 0] - x[:, None]
    assert error[200:3000].std(0).min() > 0.9  # Nothing can foresee the innovations the first time.
    assert error[3200:].std(0).min() < 0.3


def test_a_channel_is_predicted_from_one_that_leads_it():
    leader = signal.lfilter([1], [1, -0.5], RNG(0).standard_normal(2002))
    x = np.stack([leader[2:], leader[:-2]], axis=1)
    found = estimates("VectorAutoregression", x + 0.05 * RNG(1).normal(size=x.shape))[..., 0]
    leading, following = (found - x)[1000:].std(0)
    assert leading > 0.9
    assert following < 0.3


def test_cross_channel_regression_is_as_good_as_least_squares_in_hindsight():
    rng = RNG(0)
    y = rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 6)) + 0.3 * rng.normal(size=(2000, 6))
    best = y[:, 1:] @ np.linalg.lstsq(y[:, 1:], y[:, 0])[0]
    found = estimates("CrossChannelRegression", y)[:, 0, 0]
    ours, theirs = ((x - y[:, 0])[500:].std() for x in (found, best))
    assert 0.98 < ours / theirs < 1.15
    assert theirs < 0.7 * y[:, 0].std()


def test_stacking_is_about_as_good_as_the_best_of_what_it_stacks():
    leader = signal.lfilter([1], [1, -1.2, 0.9], RNG(0).standard_normal(3001))
    y = np.stack([leader[1:], leader[:-1]], axis=1) + 0.3 * RNG(1).normal(size=(3000, 2))
    errors = {
        x.name: (estimates(x.name, y) - y[..., None])[1000:].std(0).min(1)
        for x in MODEL.config.predictors
    }
    stacked = errors.pop("Stacking")
    assert (stacked < 1.05 * np.min(list(errors.values()), 0)).all()


@pytest.fixture(scope="module")
def plant():
    command = np.repeat(RNG(0).standard_normal(400), 4)[:, None]
    x = signal.lfilter([1.0], [1, -1.2, 0.6], command, axis=0)
    return command, x, x + 0.3 * RNG(1).standard_normal(x.shape)


@pytest.mark.parametrize("name", ["VectorAutoregression", "LearnedPlant"])
def test_an_inputs_effect_is_learned_whatever_its_unit_and_offset(plant, name):
    command, x, y = plant
    found = estimates(name, y, command)[..., 0]
    assert (found - x)[800:].std() < 0.3  # The prediction beats the reading itself.
    np.testing.assert_allclose(estimates(name, y, 40 - 1e3 * command)[..., 0], found, atol=0.02)


def test_a_stiffening_spring_is_learned_better_than_by_a_linear_regression():
    command = signal.lfilter([1], [1, -0.8], RNG(0).standard_normal(1024))[:, None]

    def field(t, z):
        return z[1], 0.1 * (command[int(t), 0] - z[0] - z[0] ** 3) - 0.1 * z[1]

    x = integrate.solve_ivp(field, (0, 1023), (0, 0), t_eval=np.arange(1024), max_step=1).y[:1].T
    y = x + 0.3 * x.std() * RNG(1).standard_normal(x.shape)
    ours, linear = (
        (estimates(name, y, command)[..., 0] - x)[512:].std()
        for name in ("LearnedPlant", "VectorAutoregression")
    )
    assert ours < 0.6 * linear


def test_an_irrelevant_input_costs_little(plant):
    _, x, y = plant
    noise = RNG(2).standard_normal(x.shape)
    with_it, without = (
        (estimates("VectorAutoregression", y, u)[..., 0] - x)[800:].std() for u in (noise, None)
    )
    assert with_it < 1.1 * without
