"""`fit` against statsmodels, and against a truth that it never saw. The recipes test more."""

from pathlib import Path

import chain_contract
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import tanks
from statsmodels.tsa.statespace.sarimax import SARIMAX

import filterfm_jax as ffm
from filterfm_jax.evaluation.metrics import coverage, rmse
from filterfm_jax.filters import watch

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
U = RNG.standard_normal((1200, 1))
X = np.zeros(1200)
for row in range(1, 1200):
    X[row] = 0.9 * X[row - 1] + 0.5 * U[row, 0] + 0.3 * RNG.standard_normal()
Y = X[:, None] + 0.8 * RNG.standard_normal((1200, 1))
Y[1:][RNG.random(1199) < 0.1] = np.nan
OFFSET = np.zeros(1)  # A NumPy constant must serve in float64, and then under `jit`.
START = {"memory": 0.5, "gain": 1.0, "unit": 1.0, "unused": 3.0}


def decay(x, u, dt, params):
    return params["memory"] * x + params["gain"] * u


def sense(x, params):
    return params["unit"] * x + OFFSET


FUNCTIONS = {"transition": decay, "observe": sense}


@pytest.fixture(scope="module")
def fitted():
    given = {"initial_mean": [0.0], "params": START, "fixed": ["unit"], "state_names": ["level"]}
    return ffm.fit(pd.DataFrame(Y, columns=["y"]), inputs=U, **FUNCTIONS, **given)


def test_parameters_and_their_errors_are_statsmodels(fitted):
    """The input's share is taken out, which leaves an autoregression in noise."""
    driven = np.zeros(1200)
    for row in range(1, 1200):
        driven[row] = fitted.params["memory"] * driven[row - 1] + fitted.params["gain"] * U[row, 0]
    theirs = SARIMAX(Y[:, 0] - driven, order=(1, 0, 0), measurement_error=True)
    with theirs.fix_params({"ar.L1": float(fitted.params["memory"])}):
        result = theirs.fit(disp=False)
    noise, process = result.params[1:]
    learned, errors = fitted.physics.learned, fitted.standard_errors
    assert learned.noise_var[0] == pytest.approx(noise, rel=0.03)
    assert learned.process_var[0] == pytest.approx(process, rel=0.15)
    for call, states in ((fitted.filter, "filtered_state"), (fitted.smooth, "smoothed_state")):
        assert (
            rmse(call(Y, inputs=U).value[20:, 0], (getattr(result, states)[0] + driven)[20:]) < 0.02
        )
    for name, truth in (("memory", 0.9), ("gain", 0.5)):
        assert abs(fitted.params[name] - truth) < 3 * errors[name] < 0.08
    assert (fitted.params["unit"], errors["unit"], errors["unused"]) == (1, 0, np.inf)
    assert "parameter unused cannot be observed" in fitted.description.settings["doubts"][0]


def test_its_band_is_honest_and_a_lost_track_is_found_again(fitted):
    assert 0.69 < coverage(fitted.filter(Y, inputs=U), X[:, None]) < 0.88
    kicked = X + 60 * 0.9 ** np.maximum(np.arange(1200) - 600, 0) * (np.arange(1200) >= 600)
    y = Y + (kicked - X)[:, None]
    y[300] = 1e4
    misses = np.abs(fitted.filter(y, inputs=U).value[:, 0] - kicked)
    assert misses[:600].max() < 2.5
    third = 600 + np.flatnonzero(np.isfinite(y[600:]))[2]
    assert misses[third:].max() < 2.5


@pytest.fixture(scope="module")
def tank():
    return ffm.load(Path(__file__).parents[1] / "released/fleet1/tank", transition=tanks.heat)


def misses_of(call, y, times, heater, x):
    return np.abs(call(y, times=times, inputs=heater).value - x)


@pytest.mark.parametrize("warmer", [2, 50, -500])
@pytest.mark.parametrize("after_a_night", [False, True])
def test_a_run_that_starts_elsewhere_is_right_at_once(tank, warmer, after_a_night):
    y, times, heater, x = tanks.run(1, 192, 25 + warmer)
    if after_a_night:
        later = y, times + 50_000, heater, x
        y, times, heater, x = map(np.concatenate, zip(tanks.run(2, 192), later, strict=True))
    misses = misses_of(tank.filter, y, times, heater, x)[-192:]
    assert misses.max() < 3 * tanks.NOISE and rmse(misses, 0) < 0.7 * tanks.NOISE


def test_a_refill_is_believed_at_the_third_reading_and_glitches_are_not(tank):
    y, *rest = tanks.run(1, 384, kicks={200: -15})
    y[[0, 100, 300, 301]] = 85
    filtered, smoothed = (misses_of(x, y, *rest) for x in (tank.filter, tank.smooth))
    assert list(np.flatnonzero(filtered > 3 * tanks.NOISE)) == [0, 200, 201]
    assert smoothed[1:].max() < tanks.NOISE


def test_where_the_equations_fail_it_is_as_good_as_the_sensor(tank):
    y, times, heater, x = tanks.run(1, 384)
    fire = 0.2 * np.arange(384).clip(max=128)
    assert rmse(misses_of(tank.filter, y + fire, times, heater, x + fire), 0) < 1.1 * tanks.NOISE


def test_one_sensor_cannot_outvote_another_that_sees_the_same():
    slope, present = jnp.array([[1.0, 0], [2, 0], [0, 1]]), jnp.ones(3, bool)
    seen = watch.Watch(*jnp.zeros((6, 3)))
    for _ in range(3):
        given = jnp.array([9.0, 0, 9]), present, present, watch.likeness(slope, jnp.ones(2))
        seen, believed = watch.judged(seen, *given, ~present)
    assert list(believed) == [False, False, True]


def two_tanks(x, u, dt, params):
    """The first is heated and read. It warms the second, which loses heat to the room."""
    (first, second), (between, outside) = params["capacities"], params["resistances"]
    flow = (x[0] - x[1]) / between
    return x + dt * jnp.array(
        [(2000 * u[0] - flow) / first, (flow - (x[1] - 20) / outside) / second]
    )


def test_guesses_that_are_far_off_still_lead_to_the_truth():
    y, times, heater, _ = tanks.run(0)
    for guess in ({"tau": 3600, "gain": 0.12, "room": 60}, {"tau": 9000, "gain": -0.3, "room": 0}):
        found = ffm.fit(y, times, heater, transition=tanks.heat, params=guess)
        assert found.params == pytest.approx(tanks.TRUTH, rel=0.02)
        assert not found.description.settings["doubts"]


def test_bad_guesses_do_not_turn_transients_into_outliers():
    rng, truth = np.random.default_rng(0), np.array([[2e4, 6e4], [0.005, 0.015]])
    heater, names = rng.integers(2, size=18).repeat(50) * 1.0, ("capacities", "resistances")

    def step(x, u):
        return (two_tanks(x, u, 10, dict(zip(names, truth, strict=True))),) * 2

    y = jax.lax.scan(step, jnp.full(2, 20.0), heater[:, None])[1][:, 0] + rng.normal(0, 0.3, 900)
    given = {"transition": two_tanks, "observe": lambda x, _: x[0], "initial_mean": [20, 20]}
    guess = dict(zip(names, truth * [[0.25, 4], [4, 0.25]], strict=True))
    found = ffm.fit(y, 10 * np.arange(900), heater, params=guess, **given).params
    np.testing.assert_allclose([found[x] for x in names], truth, rtol=0.1)


def test_what_is_left_out_is_learned_and_a_hidden_state_keeps_its_meaning():
    """The equations know of the push, but not of the friction. Only the place is read."""
    push, x = RNG.standard_normal(75).repeat(20), np.zeros((1500, 2))

    def coast(x, u, dt, params):
        return jnp.array([x[0] + 0.2 * x[1], x[1] + 0.2 * u[0]])

    for n in range(1, 1500):
        x[n] = x[n - 1] + 0.2 * np.array([x[n - 1, 1], push[n] - 0.3 * x[n - 1, 1]])
    y = x[:, :1] + 0.5 * RNG.standard_normal((1500, 1))
    cart = ffm.fit(y, None, push, transition=coast, observe=lambda x, _: x[0], initial_mean=[0, 0])
    assert "a bias and a damping" in cart.description.settings["learned"]
    assert rmse(cart.filter(y, inputs=push).value[50:, 1], x[50:, 1]) < 0.03 * x[:, 1].std()


def test_it_keeps_the_contract(fitted, tmp_path):
    chain_contract.assert_kept(fitted, "native", Y[:150], U[:150], tmp_path, 1e-4)


def test_it_forecasts_takes_frames_and_is_assessed(fitted):
    ahead = fitted.forecast(Y[:500], 30, inputs=U[:530])
    assert rmse(ahead.value[:, 0], X[500:530]) < 0.75 * rmse(X[499], X[500:530])
    out = fitted.filter_frame(pd.DataFrame({"y": Y[:, 0], "u": U[:, 0]}), inputs="u")
    np.testing.assert_allclose(out["level_est"], fitted.filter(Y, inputs=U).value[:, 0])
    report = ffm.assess(fitted, Y, inputs=U).iloc[0]
    assert report["next_by_model"] < 0.9 * report["next_by_kalman"]


def test_it_is_saved_and_exported(fitted, tmp_path):
    fitted.save(tmp_path)
    expected = fitted.filter(Y[:20], inputs=U[:20]).value
    again = ffm.load(tmp_path, **FUNCTIONS)
    np.testing.assert_array_equal(again.filter(Y[:20], inputs=U[:20]).value, expected)
    with pytest.raises(ValueError, match="pass load transition= and observe="):
        ffm.load(tmp_path)
    with pytest.raises(ValueError, match="not the functions"):
        ffm.load(tmp_path, transition=decay, observe=lambda x, params: 2 * x)
    step = jax.export.deserialize(fitted.export(1).serialize())
    state, unknown = np.zeros(step.in_avals[0].shape, np.float32), np.full(1, np.nan, np.float32)
    for y, u in zip(np.float32(Y[:20]), np.float32(U[:20]), strict=True):
        state, found = jax.device_get(step.call(state, y, unknown[0], unknown, u))
    np.testing.assert_allclose(found["value"], expected[-1], atol=1e-4)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            {"observe": lambda x, params: jnp.tile(x, 3)},
            r"observe \(<lambda>\) must return shape \(1,\)",
        ),
        ({"transition": sense}, r"transition \(sense\) must take \(x, u, dt, params\)"),
        ({"observe": sense, "initial_mean": None}, "give initial_mean"),
        ({"fixed": ["size"]}, "fixed names 'size'"),
    ],
)
def test_mistakes_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        ffm.fit(Y, **{"initial_mean": [0.0], "params": START} | given)
