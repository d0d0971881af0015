import jax
import jax.numpy as jnp
import numpy as np
import pytest
from filterpy.common import Q_continuous_white_noise
from filterpy.kalman import KalmanFilter
from scipy import integrate, signal

from filterfm_jax.contract import scan_steps
from filterfm_jax.filters.polynomial import fitted_trend
from filterfm_jax.network.attention import WindowedBlock
from filterfm_jax.network.config import StreamingConfig
from filterfm_jax.network.experts import analogues, field, lattice, peers, trends

ONE, YES = jnp.ones(1), jnp.ones(1, bool)


def test_trend_bank_is_a_kalman_filter_at_uneven_steps():
    rng, bank, row, width = np.random.default_rng(0), trends.init(1), 11, 0.22
    peer = KalmanFilter(3, 1)
    peer.H, peer.P = np.eye(1, 3), np.diag([1, 0.1 + width**2, 1e-3 + width**4])
    for dt, y in zip(rng.uniform(0, 3, 30), rng.normal(size=30), strict=True):
        bank = trends.update(trends.predict(bank, dt * ONE, 0 * ONE), y * ONE, ONE, YES)
        flow = np.array([[1, dt, dt**2 / 2], [0, 1, dt], [0, 0, 1]])
        peer.predict(F=flow, Q=Q_continuous_white_noise(3, dt, width**6))
        peer.update(y)
    np.testing.assert_allclose([part[row, 0] for part in bank[:3]], peer.x[:, 0], atol=1e-3)
    assert bank.ll[row, 0] == pytest.approx(peer.P[0, 0], rel=1e-3)


def test_lattice_reaches_the_innovation_variance_of_an_autoregression():
    x = signal.lfilter([1], [1, -1.2, 0.9], np.random.default_rng(0).standard_normal(3000))

    def step(state, value):
        return lattice.update(state, value, ONE, YES), value - lattice.predict(state, ONE)

    errors = scan_steps(step, lattice.init(1), jnp.asarray(x)[:, None])[1]
    np.testing.assert_allclose(errors[500:, :, 0].std(0), 1, atol=0.04)


def test_analogues_predict_a_shape_that_repeats():
    x = np.tile(np.random.default_rng(0).normal(0, 5, 150), 4)

    def step(state, value):
        guesses = analogues.predict(state, ONE)
        return analogues.update(state, value, guesses, YES), value - guesses[0]

    assert scan_steps(step, analogues.init(1), jnp.asarray(x)[:, None])[1][400:].std() < 0.05


def test_peers_match_least_squares_on_the_other_channels():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(513, 2)) @ rng.normal(size=(2, 6)) + 0.5 * rng.normal(size=(513, 6))
    sketch, refresh = peers.init(6, 6, 1, 16), jax.jit(peers.refresh, static_argnums=2)
    for index, patch in enumerate(y[:512].reshape(32, 16, 1, 6)):
        sketch = refresh(sketch._replace(pending=patch), 16 * (index + 1), 6)
    guess = peers.observe(sketch, jnp.asarray(y[-1:]), jnp.ones(6, bool), 0, 6)[1]
    weights = np.repeat((1 - 16 / peers.MEMORY) ** (np.arange(32)[::-1] / 2), 16)[:, None]
    fit = np.linalg.lstsq(weights * y[:512, 1:], (weights * y[:512])[:, 0])[0]
    assert guess[0] == pytest.approx(y[-1, 1:] @ fit, abs=0.03)


def test_the_field_learns_lorenz_equations_from_noisy_readings():
    def lorenz(_, s):
        return [10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]]

    x = integrate.solve_ivp(lorenz, (0, 7), [1, 5, 20], t_eval=0.01 * np.arange(640), rtol=1e-8).y.T
    y = jnp.asarray(x + np.random.default_rng(0).standard_normal(x.shape))
    rates, ones = np.gradient(x, axis=0), jnp.ones(3)
    habits = jnp.stack([128 * ones, x.mean(0), x.var(0), (rates**2).mean(0), ones / 0.6])

    def step(state, row, position):
        state = field.update(field.predict(state, habits[4], ones), row, habits[4], ones, position)
        return field.refresh(state, position + 1, 16, habits), field.guess(state)

    found = scan_steps(step, field.init(3, 3), y, jnp.arange(640))[1]
    assert not found.active[:16].any()
    assert (found.level - x)[300:].std() < 0.75 * (fitted_trend(y) - x)[300:].std()
    assert (found.velocity - rates)[300:].std() < 0.25 * rates.std()


def test_windowed_attention_is_the_same_in_blocks_and_step_by_step():
    block = WindowedBlock(StreamingConfig(width=8, ffn_width=8))
    x, cache = np.random.default_rng(0).normal(size=(2, 12, 8)), jnp.zeros((2, 4, 16))
    params = jax.jit(block.init)(jax.random.key(0), x, cache, 0)
    apply = jax.jit(block.apply)
    whole = apply(params, x, cache, 0)[0]
    for step in range(12):
        single, cache = apply(params, x[:, step : step + 1], cache, step)
        np.testing.assert_allclose(single[:, 0], whole[:, step], atol=1e-5)
