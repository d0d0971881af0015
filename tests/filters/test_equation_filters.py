import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from filterpy.kalman import ExtendedKalmanFilter
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import filterfm_jax as ffm
from experiments.timing.peers import cuthbert_ekf
from filterfm_jax import filters
from filterfm_jax.systems import fields
from filterfm_jax.systems.integrate import plain_step

pytestmark = pytest.mark.slow

A = np.array([[0.95, 0.2], [-0.2, 0.9]])
H = np.array([[1.0, 0.0], [0.5, 1.0], [0.0, 2.0]])
LINEAR = ffm.StateSpaceModel(
    transition=lambda x, u: A @ x + u,
    observe=lambda x: H @ x,
    process_cov=np.array([[0.1, 0.02], [0.02, 0.05]]),
    noise_cov=np.array([[1.0, 0.3, 0.0], [0.3, 2.0, 0.2], [0.0, 0.2, 1.5]]),
    initial_mean=np.array([1.0, -1.0]),
    initial_cov=np.eye(2),
)
BUILDERS = {
    "ekf": (filters.ekf, 1e-4),
    "ukf": (filters.ukf, 1e-4),
    "enkf": (functools.partial(filters.enkf, members=8000), 0.05),
    "enkfi": (functools.partial(filters.enkfi, members=8000), 0.05),
    "enkfs": (functools.partial(filters.enkfs, members=8000, threshold=50), 0.05),
    "hubenkf": (functools.partial(filters.hubenkf, members=8000, threshold=10), 0.05),
    "sqrt_enkf": (functools.partial(filters.sqrt_enkf, members=8000), 0.05),
    "particle": (functools.partial(filters.particle, particles=40_000), 0.05),
}


def textbook_kalman(y, inputs):
    mean, cov, found = LINEAR.initial_mean, LINEAR.initial_cov, []
    for row, u in zip(y, inputs, strict=True):
        seen = np.isfinite(row)
        h = H[seen]
        gain = cov @ h.T @ np.linalg.inv(h @ cov @ h.T + LINEAR.noise_cov[np.ix_(seen, seen)])
        mean, cov = mean + gain @ (row[seen] - h @ mean), cov - gain @ h @ cov
        found.append((mean, mean + 1.28155 * np.sqrt(np.diag(cov))))
        mean, cov = A @ mean + u, A @ cov @ A.T + LINEAR.process_cov
    return np.swapaxes(found, 0, 1)


@pytest.mark.parametrize("name", BUILDERS)
def test_reduces_to_kalman_with_gaps_and_inputs_and_streams_alike(name):
    build, tolerance = BUILDERS[name]
    rng = np.random.default_rng(0)
    y, inputs = rng.normal(size=(25, 3)), rng.normal(0, 0.2, (25, 2))
    y[rng.random(y.shape) < 0.25], y[10:13] = np.nan, np.nan
    estimator = build(LINEAR)
    found = estimator.filter(y, inputs=inputs)
    mean, upper = textbook_kalman(y, inputs)
    np.testing.assert_allclose(found.value, mean, atol=tolerance)
    np.testing.assert_allclose(found.upper, upper, atol=1.5 * tolerance)
    np.testing.assert_array_equal(np.isnan(found.surprise), np.isnan(y))

    state = estimator.init(3)
    for row in range(3):
        state, estimate = estimator.step(state, y[row], inputs[row])
    np.testing.assert_allclose(estimate.value, found.value[2], atol=2e-3)


@pytest.mark.parametrize("build", [filters.ekf, filters.ukf])
def test_nile_level(build):
    level = ffm.StateSpaceModel(
        transition=lambda x: x,
        observe=lambda x: x,
        process_cov=[[1469.1]],
        noise_cov=[[15099.0]],
        initial_mean=[0.0],
        initial_cov=[[1e7]],
    )
    found = build(level).filter(nile.load().data["volume"].to_numpy())
    assert found.value[-1] == pytest.approx(798.3703, abs=2e-3)
    assert ((found.upper - found.value)[-1] / 1.2815516) ** 2 == pytest.approx(4032.158, abs=0.05)


def test_ekf_agrees_with_filterpy_on_a_nonlinear_sensor():
    ssm = dataclasses.replace(
        LINEAR, transition=lambda x: A @ x, observe=lambda x: x**3, noise_cov=np.eye(2)
    )
    y = np.random.default_rng(0).normal(size=(20, 2))
    peer = ExtendedKalmanFilter(2, 2)
    peer.x, peer.F, peer.Q = ssm.initial_mean.copy(), A, ssm.process_cov
    for row, ours in zip(y, filters.ekf(ssm).filter(y).value, strict=True):
        peer.update(row, lambda x: np.diag(3 * x**2), lambda x: x**3)
        np.testing.assert_allclose(ours, peer.x, atol=1e-4)
        peer.predict()


@pytest.mark.parametrize(
    ("build", "published"),
    [
        (functools.partial(filters.enkf, members=40, inflation=1.06), 0.22),
        (functools.partial(filters.sqrt_enkf, members=24, inflation=1.013, rotate=True), 0.18),
    ],
)
def test_dapper_lorenz96(build, published):
    ssm, states, y = lorenz96_twin(2000)
    errors = np.sqrt(((build(ssm).filter(y).value - states) ** 2).mean(1))
    assert errors[400:].mean() == pytest.approx(published, abs=0.02)


def test_ekf_agrees_with_cuthbert_on_the_pendulum():
    system = ffm.systems.get("pendulum")
    y = system.simulate(jax.random.key(0), 1).observations[0]
    theirs = cuthbert_ekf(system.model)(y)
    np.testing.assert_allclose(filters.ekf(system.model).filter(y).value, theirs, atol=1e-3)


def test_localisation_rescues_a_small_ensemble():
    ssm, states, y = lorenz96_twin(500)
    distance = np.abs((np.arange(40)[:, None] - np.arange(40) + 20) % 40 - 20)
    local, plain = (
        filters.sqrt_enkf(ssm, 10, 1.05, localisation=taper).filter(y).value - states
        for taper in (np.exp(-((distance / 5) ** 2)), None)
    )
    assert local[200:].std() < 0.3 < 1 < plain[200:].std()


def lorenz96_twin(steps):
    def transition(x):
        return plain_step(fields.lorenz96, x, 0.05)

    rng, start = np.random.default_rng(1), np.eye(40)[0]
    first = jnp.asarray(start + 0.001**0.5 * rng.standard_normal(40))
    states = jax.lax.scan(lambda x, _: (transition(x), x), first, length=steps)[1]
    ssm = ffm.StateSpaceModel(
        transition=transition,
        observe=lambda x: x,
        process_cov=np.zeros((40, 40)),
        noise_cov=np.eye(40),
        initial_mean=start,
        initial_cov=0.001 * np.eye(40),
    )
    return ssm, states, states + rng.standard_normal(states.shape)


@pytest.mark.parametrize("build", [filters.ekf, filters.ukf])
def test_covariance_stays_valid_in_float32(build):
    stiff = ffm.StateSpaceModel(
        transition=lambda x: jnp.array([x[0] + x[1], x[1]]),
        observe=lambda x: x[:1],
        process_cov=np.diag([0, 1e-12]),
        noise_cov=[[1e-4]],
        initial_mean=np.zeros(2),
        initial_cov=1e2 * np.eye(2),
    )
    found = build(stiff).filter(np.random.default_rng(0).normal(0, 1e-2, (100_000, 1)))
    assert (found.upper > found.value).all()
    assert found.value[1000:, 0].std() < 2e-3


def test_paper_setting_starts_lost_and_robust_variants_resist_a_spike():
    level = ffm.StateSpaceModel(
        transition=lambda x: x,
        observe=lambda x: x,
        process_cov=[[0.0]],
        noise_cov=[[1.0]],
        initial_mean=[20.0],
        initial_cov=[[1.0]],
    )
    assert filters.enkf(level, 4000).filter([20.0]).value[0] == pytest.approx(20, abs=0.1)
    # From N(0, 1) the gain is a half, and the innovation of 20 is kept, refused, shrunk or clipped.
    expected = {filters.enkf: 10, filters.enkfi: 0, filters.enkfs: 2.425, filters.hubenkf: 2.5}
    for build, value in expected.items():
        found = build(level, 4000, paper=True).filter([20.0]).value[0]
        assert found == pytest.approx(value, rel=0.05, abs=0.05)


def test_misshapen_models_are_refused_by_name():
    with pytest.raises(ValueError, match=r"noise_cov must have shape \(3, 3\)"):
        dataclasses.replace(LINEAR, noise_cov=np.eye(2))
    with pytest.raises(ValueError, match="process_cov must be finite, symmetric and positive"):
        dataclasses.replace(LINEAR, process_cov=-np.eye(2))
    with pytest.raises(ValueError, match="observes 3 channels, not 2"):
        filters.ekf(LINEAR).filter(np.zeros((5, 2)))
    with pytest.raises(ValueError, match="transition must return shape"):
        filters.ekf(dataclasses.replace(LINEAR, transition=lambda x: x[:1])).filter(
            np.zeros((5, 3))
        )


@pytest.mark.parametrize("build", [filters.ekf, filters.ukf])
def test_the_likelihood_and_the_smoother_are_statsmodels_at_uneven_times(build):
    rng = np.random.default_rng(0)
    y, times = rng.normal(size=(30, 3)), np.cumsum(rng.uniform(0.3, 2, 30))
    y[rng.random(y.shape) < 0.25], dt = np.nan, np.diff(times, append=times[-1] + 1)
    theirs = KalmanSmoother(3, 2, nobs=30, design=H, obs_cov=LINEAR.noise_cov, selection=np.eye(2))
    theirs.bind(y)
    theirs["transition"] = np.eye(2)[..., None] + (A - np.eye(2))[..., None] * dt
    theirs["state_cov"] = LINEAR.process_cov[..., None] * dt
    theirs.initialize_known(LINEAR.initial_mean, LINEAR.initial_cov)
    expected = theirs.smooth()
    ours = build(dataclasses.replace(LINEAR, transition=lambda x, dt: x + dt * (A @ x - x)))
    assert ours.log_likelihood(y, times=times) == pytest.approx(expected.llf, rel=1e-5)
    found, spread = ours.smooth(y, times=times), np.diagonal(expected.smoothed_state_cov) ** 0.5
    np.testing.assert_allclose(found.value, expected.smoothed_state.T, atol=1e-4)
    np.testing.assert_allclose(found.upper - found.value, 1.28155 * spread, atol=1e-4)
