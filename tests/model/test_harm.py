"""Never worse than the sensor: a seeded search, and the right outcome for each known trap."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import signal
from shortfall import short, shortfall

import filterfm_jax as ffm
from experiments.scores import gauntlet
from filterfm_jax.evaluation.metrics import coverage, rmse

ROWS = np.arange(3000)
NOISE = np.random.default_rng(0).standard_normal((3000, 4))


def case(name):
    """Times, readings and the truth."""
    table = pd.read_csv(Path(__file__).with_name("cases") / f"{name}.csv")
    y, x = (table.filter(regex=f"^{prefix}").to_numpy() for prefix in "yx")
    return table["t"].to_numpy() if "t" in table else None, y, x


@pytest.mark.parametrize(("name", "mean"), [("v4", 0.74), ("micro", 0.8)])
def test_no_ordinary_stream_is_harmed(name, mean):
    found = gauntlet.run(ffm.load(name).filter, 200, seed=77)
    assert found["worst"] < 2.5
    assert found["over_1.1"] <= 0.04
    assert found["mean"] < mean


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("levels", [ROWS % 2, NOISE[:, 1]])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_levels_that_last_two_readings_are_not_taken_for_a_wave(model, noise, levels, held):
    x = levels[ROWS // 12]
    y = (x + noise * NOISE[:, 0])[ROWS // 6 * 6]
    found = model.filter(y if held else np.where(ROWS % 6, np.nan, y))
    assert rmse(found.value[100:], x[100:]) < 1.1 * rmse(y[100:], x[100:]) + 0.01


def test_a_converters_dither_does_not_erase_the_memory_of_steps(model):
    x = NOISE[:, 1].round()[ROWS // 90] + 0.013
    y = np.round(x / 0.04 + 0.5 * NOISE[:, 0]) * 0.04
    assert rmse(model.filter(y).value, x) < 0.5 * rmse(y, x)


def test_clouds_over_nights_of_exact_zeros_are_no_noise(model):
    clouds = np.exp(0.03 * signal.lfilter([1], [1, -0.95], NOISE, axis=0))
    x = np.maximum(-np.cos(2 * np.pi * ROWS / 288), 0)[:, None] * clouds
    found = model.filter(x.T[..., None]).value[..., 0].T
    assert (rmse(found, x, 0) < 0.15 * np.diff(x, axis=0).std(0)).all()


def test_nor_by_the_smoother(model):
    found = gauntlet.run(model.smooth, 12, seed=78)
    assert found["worst"] < 2
    assert found["mean"] < 0.7


@pytest.mark.parametrize("size", ["v4", "micro"])
@pytest.mark.parametrize("direction", [1, -1])
def test_no_motion_is_invented_in_a_rest_at_either_end(size, direction):
    after = (ROWS[:400] - 100).clip(0)
    y = np.column_stack([np.sin(after / 7.5) * 0.98**after, np.sin(ROWS[:400] / 15).clip(0)])
    model = ffm.load(size)
    for call, most in ((model.smooth, 2e-3), (model.filter, 0.05)):
        found = call(y[::direction]).value[::direction]
        np.testing.assert_allclose(found[:95, 0], 0, atol=most)


@pytest.mark.parametrize("backend", ["native", "jax"])
@pytest.mark.parametrize("rest", range(5))
def test_an_expected_outlier_goes_though_the_readings_before_it_were_surprising(backend, rest):
    x = 1000 + ROWS[:300].clip(max=200) / 10
    y = np.where(ROWS[:300] == 201 + rest, 0, x)
    found = ffm.load("micro", backend=backend).filter(y, expect_outliers=True)
    np.testing.assert_allclose(found.value[10:], x[10:], atol=0.5)


def test_a_grid_between_clean_steps_holds_their_levels(model):
    t = np.arange(0, 2000, 5)
    y, grid = t // 65 % 2 * 100.0, np.arange(1500, 1700)
    np.testing.assert_allclose(
        model.filter(y, times=t, at=grid).value, grid // 65 % 2 * 100, atol=1
    )


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("every", [2, 5, 10])
def test_a_slower_sensor_never_diverges(model, every, held):
    x = np.sin(ROWS / 90)
    y = (x + 0.05 * NOISE[:, 0])[ROWS // every * every]
    found = model.filter(y if held else np.where(ROWS % every, np.nan, y))
    assert rmse(found.value[1000:], x[1000:]) < 0.72 * rmse(y[1000:], x[1000:])


def test_the_slower_sensors_case(model):
    _, y, x = case("slower_sensor")
    assert rmse(model.filter(y).value, x) < 0.025


@shortfall("1.18 times the error")
def test_a_slower_sensor_does_not_spoil_a_fast_one_of_the_same_quantity(model):
    x = np.sin(ROWS / 90) + ROWS // 130 % 2
    y = x[:, None] + 0.05 * NOISE[:, :2] + [0, 0.3]
    y[ROWS % 6 > 0, 1] = np.nan
    fused, alone = model.filter(y, same=[(0, 1)]).value[:, 0], model.filter(y[:, 0]).value
    assert rmse(fused[600:], x[600:]) < min(1.15 * rmse(alone[600:], x[600:]), 0.03)


@pytest.mark.parametrize("held", [False, True])
@shortfall("an error of 0.75 to 0.81")
def test_a_fix_each_second_gives_the_speed(model, held):
    t, y, _ = case("fix_each_second")
    rate = model.filter(pd.DataFrame(y).ffill() if held else y, times=t).rate[:, 0]
    assert rmse(rate[t >= 20], 10 * np.cos(t[t >= 20] / 10)) < 0.7


def test_a_steady_channel_stays_steady_when_its_neighbours_wake(model):
    sun = np.maximum(-np.cos(2 * np.pi * ROWS / 96), 0) * (ROWS > 500)
    y = np.column_stack([117 + 0.3 * NOISE[:, 0], 5e3 * sun[:, None] + 1e-3 * NOISE[:, 1:]])
    found = model.filter(y).value[20:, 0]
    assert np.abs(found - 117).max() < 1
    assert rmse(found, 117) < 0.1


def test_a_gap_after_a_plunge_is_filled_within_reason(model):
    day = np.concatenate([700 + 10 * NOISE[:37, 0], [600, 420, 200], np.full(56, np.nan)])
    found = model.filter(np.tile(day, 4))
    assert -100 < found.value.min() < found.value.max() < 850


def test_a_long_forecast_keeps_a_cycle_and_a_trend(model):
    for x in (np.sin(2 * np.pi * ROWS / 24), ROWS / 300):
        found = model.forecast((x + 0.1 * NOISE[:, 0])[:2000], 100).value
        assert rmse(found, x[2000:2100]) < 0.6 * rmse(x[1999], x[2000:2100])


@pytest.mark.parametrize("period", [short(12, by="0.073"), 25, short(100, by="0.12")])
def test_a_clean_square_wave_comes_out_as_it_went_in(model, period):
    y = ROWS // period % 2 * 100.0
    np.testing.assert_allclose(model.filter(y).value[3 * period :], y[3 * period :], atol=0.05)


def test_a_valve_and_regular_pulses_are_kept(model):
    _, y, x = case("valve")
    assert np.abs(model.filter(y).value - x)[200:].max() < 1
    pulses = 10.0 * (ROWS % 40 == 7)
    np.testing.assert_allclose(model.filter(pulses).value[200:], pulses[200:], atol=0.05)


def test_a_copy_in_another_unit_changes_little(model):
    _, y, x = case("celsius_and_fahrenheit")
    both, alone = model.filter(y), model.filter(y[:, 0])
    assert rmse(both.value[:, 0], x[:, 0]) < min(
        1.15 * rmse(alone.value, x[:, 0]), 0.6 * rmse(y[:, 0], x[:, 0])
    )
    assert coverage(jax.tree.map(lambda z: z[:, 0], both), x[:, 0]) > 0.6
    exact = 20 + np.sin(ROWS / 50)
    assert (
        np.abs(model.filter(np.column_stack([exact, 1.8 * exact + 32])).value[:, 0] - exact).max()
        < 0.01
    )


def test_glitches_are_not_believed(model):
    _, y, x = case("first_lone_glitch")
    assert np.abs(model.filter(y, expect_outliers=True).value - x)[300] < 1
    y = case("glitch_of_one_size")[1].T[..., None]
    found = model.filter(y, expect_outliers=True).value
    assert np.abs(found - np.median(y, 1, keepdims=True))[:, 10:].max() < 5


@shortfall("three times the median's error")
def test_frequent_echoes_go_as_well_as_with_a_running_median(model):
    _, y, x = case("false_echoes")
    median = pd.DataFrame(y).rolling(10, min_periods=1).median().to_numpy()
    assert rmse(model.filter(y, expect_outliers=True).value, x) < 1.25 * rmse(median, x)


def test_spikes_that_all_go_one_way_are_not_believed(model):
    x, hit = np.sin(ROWS / 60), np.random.default_rng(1).random(3000) < 0.03
    found = model.filter(x + 0.05 * NOISE[:, 0] + 4 * hit).value
    assert np.mean((found - x)[hit] > 1) < 0.03


def test_readings_from_a_devices_start_do_not_linger(model):
    _, y, _ = case("boot_readings")
    assert np.abs(model.filter(y).value - y[-1])[8:].max() < 0.02
    np.testing.assert_allclose(model.filter([0] + [101325.0] * 20).value[1:], 101325)


def test_a_short_clean_record_is_left_alone(model):
    for y in (np.arange(5.0), np.arange(8.0) ** 2, np.sin(np.arange(12) / 9)):
        assert rmse(model.filter(y).value, y) < 0.1 * rmse(np.diff(y), 0)


@pytest.mark.parametrize("on_change", [(), "y"])
def test_a_kettle_is_off_between_its_boils(model, on_change):
    t, y, _ = case("logged_on_change")
    found = model.filter_frame(
        pd.DataFrame({"t": t, "y": y[:, 0]}), "t", every=60, on_change=on_change
    )
    assert 140 < found["y_est"].mean() < 200


@pytest.mark.parametrize(
    ("rows", "wrong"), [([0], -9999), ([400], -9999), ([400], 1e9), (range(400, 410), -9999)]
)
def test_a_wild_input_costs_no_more_than_a_missing_one(model, rows, wrong):
    u = NOISE[:375, 1].repeat(4)
    x = signal.lfilter([0.3], [1, -1.2, 0.5], u)
    y, spoiled = x + 0.3 * NOISE[:1500, 0], np.where(np.isin(ROWS[:1500], rows), wrong, u)
    missing = np.where(spoiled == u, u, np.nan)
    clean, found, alone = (model.filter(y, inputs=z).value for z in (missing, spoiled, None))
    assert (
        rmse(found[450:], x[450:])
        < 1.15 * rmse(clean[450:], x[450:])
        < 0.8 * rmse(alone[450:], x[450:])
    )
    assert np.abs(found - x).max() < 2


def test_stamps_in_pairs_do_no_harm(model):
    t, y, x = case("stamps_in_pairs")
    timed, untimed = (model.filter(y, times=z).value[200:] for z in (t, None))
    assert rmse(timed, x[200:]) < 1.3 * rmse(untimed, x[200:])


def test_a_frame_whose_rate_changes_is_causal_and_equals_a_stream(model):
    t = np.cumsum(np.where(ROWS[:900] < 300, 1.0, 0.05))
    frame = pd.DataFrame({"t": t, "y": np.sin(t / 9) + 0.1 * NOISE[:900, 0]})
    whole, early = (model.filter_frame(x, "t")["y_est"] for x in (frame, frame[:300]))
    np.testing.assert_array_equal(whole[:300], early)
    live = model.advance(model.init(1), frame[["y"]], np.diff(t, prepend=0))[1]
    np.testing.assert_allclose(whole, live.value[:, 0], atol=1e-5)


@pytest.mark.parametrize("call", ["filter", "smooth"])
def test_max_rate_settles_a_far_mast_and_swapped_markers(model, call):
    t, y, x = case("tower_jumps")
    assert np.abs(getattr(model, call)(y, times=t, max_rate=3).value - x).max() < 500
    t, y, x = case("swapped_markers")
    for kept in (False, True):
        found = getattr(model, call)(y, times=t, max_rate=[150, 150], keep_outliers=kept)
        assert rmse(found.value, x) < 4 < rmse(y, x)


def test_max_rate_believes_a_level_once_the_state_could_have_got_there(model):
    y = 0.1 * NOISE[:300, 0] + 50 * (ROWS[:300] >= 100)
    found = model.filter(y, max_rate=1)
    assert np.abs(found.value[100:145]).max() < 1
    assert np.abs(found.value[160:] - 50).max() < 1
    assert np.abs(found.rate).max() <= 1
    np.testing.assert_array_equal(model.filter(y, max_rate=np.nan).value, model.filter(y).value)


@pytest.mark.parametrize("call", ["filter", "smooth"])
def test_on_change_readings_stand_until_the_next(model, call):
    t, y = np.cumsum(np.tile([7.0, 17.0], 30)), np.tile([17.0, 21.0], 30)
    grid, both = np.arange(7.0, 700), np.column_stack([y, y])
    found = getattr(model, call)(both, times=t, at=grid, on_change=[0])
    latest = np.searchsorted(t, grid, "right") - 1
    assert (np.abs(np.diff(found.value[:, 0]))[np.diff(latest) == 0] < 1e-5).all()
    assert not found.rate[:, 0].any()


@shortfall("after 45 messages, up to a sixth of each step is taken for noise")
def test_on_change_levels_that_alternate_are_kept_on_a_grid_and_in_a_forecast(model):
    t, y = np.cumsum(np.tile([7.0, 17.0], 30)), np.tile([17.0, 21.0], 30)
    grid = np.arange(7.0, 700)
    found = model.filter(np.column_stack([y, y]), times=t, at=grid, on_change=[0]).value[:, 0]
    np.testing.assert_allclose(found, y[np.searchsorted(t, grid, "right") - 1], atol=0.1)
    np.testing.assert_allclose(model.forecast(y, 5, on_change=[0]).value, 21, atol=0.1)


def test_both_options_agree_in_jax_and_survive_a_saved_state(model, tmp_path):
    t, y, _ = case("tower_jumps")
    t, y, told = t[:200], y[:200], {"max_rate": [3, np.nan], "on_change": [1]}
    whole, dt = model.filter(y, times=t, **told), np.diff(t, prepend=0)
    assert np.ptp(whole.value[:, 0] - model.filter(y, times=t).value[:, 0]) > 100
    theirs = ffm.load(backend="jax").filter(y, times=t, **told)
    np.testing.assert_allclose(theirs.value, whole.value, atol=0.1)
    model.save_state(model.advance(model.init(2, **told), y[:50], dt[:50])[0], tmp_path / "state")
    rest = model.advance(model.load_state(tmp_path / "state"), y[50:], dt[50:])[1]
    np.testing.assert_allclose(rest.value, whole.value[50:], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "told", "message"),
    [
        (None, {"max_rate": -1}, "max_rate must be one number or 2, none negative"),
        (None, {"max_rate": [1, 2, 3]}, "max_rate must be one number or 2"),
        (None, {"on_change": [2]}, "on_change must list channel numbers below 2"),
        (None, {"on_change": [0], "same": [(0, 1)]}, "cannot be in a group of same"),
        (None, {"steadiness": 1.5}, "steadiness must be one number from 0 to 1"),
        (None, {"keep_outliers": True, "expect_outliers": True}, "contradict each other"),
        ("micro", {"tones": [0.2]}, "The micro model does not support tones"),
        ("v1", {"max_rate": 1}, "does not support max_rate"),
        ("v3", {"steadiness": 0.5}, "does not support steadiness"),
    ],
)
def test_wrong_options_are_named(name, told, message):
    with pytest.raises(ValueError, match=message):
        ffm.load(name).filter(NOISE[:20, :2], **told)


def test_a_bandwidth_halves_a_rotors_vibration(model):
    t, y, x = case("rotor_vibration")
    found = model.filter(y, times=t, bandwidth=10).value
    assert rmse(found[1000:], x[1000:]) < 0.5 * rmse(y[1000:], x[1000:])


def test_mains_hum_is_named_and_goes_when_told(model):
    t, y, x = case("mains_hum")
    assert rmse(model.filter(y, times=t, tones=[50]).value[800:], x[800:]) < 0.04
    assert "tone" in str(ffm.assess(model, y, times=t)["warnings"].iloc[0])


@shortfall("the noise is kept as signal, for five times the climb")
def test_smooth_noise_adds_little_to_a_smoothed_climb(model):
    t, y, x = case("wandering_altitude")
    found, true = (np.diff(z, axis=0).clip(0).sum() for z in (model.smooth(y, times=t).value, x))
    assert 0.9 < found / true < 1.5
