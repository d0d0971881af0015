"""Inputs, fusion, bounds, grids, blocks and padded trials: bare, in a stream and under `jit`."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import signal
from shortfall import shortfall

from filterfm_jax.evaluation.metrics import rmse

RNG = np.random.default_rng(0)
TIMES = np.arange(1500) / 100
MOTION = np.sin(2 * TIMES) + 0.5 * np.sin(4.7 * TIMES)
PAIR = MOTION[:, None] + [0.3, 0.05] * RNG.standard_normal((1500, 2))
PAIR[np.arange(1500) % 10 > 0, 1] = np.nan
COMMAND = np.repeat(RNG.standard_normal(375), 4)
PLANT = signal.lfilter([0, 1.0], [1, -1.2, 0.6], COMMAND)
READ = PLANT + 0.3 * PLANT.std() * RNG.standard_normal(1500)


def assert_same(actual, expected, atol=1e-6):
    for name, field in vars(expected).items():
        if field is None:
            continue
        scale = 1 + np.nanmax(np.abs(field), initial=0) * (name in ("rate", "acceleration"))
        np.testing.assert_allclose(getattr(actual, name), field, atol=atol * scale, err_msg=name)


def rows_of(estimate, index):
    return jax.tree.map(lambda x: x[index], estimate)


def test_an_input_helps_whatever_its_unit_and_offset(model):
    found = model.filter(READ, inputs=COMMAND)
    assert rmse(found.value, PLANT) < 0.6 * rmse(model.filter(READ).value, PLANT)
    assert_same(model.filter(READ, inputs=1e9 - 1e-3 * COMMAND), found, 0.01)
    smoothed = [model.smooth(READ, inputs=u).value for u in (COMMAND, None)]
    assert rmse(smoothed[0], PLANT) < min(0.8 * rmse(smoothed[1], PLANT), rmse(found.value, PLANT))


def test_once_a_plant_is_learned_the_backward_pass_does_not_spoil_it(model):
    smoothed, filtered = (call(READ, inputs=COMMAND).value for call in (model.smooth, model.filter))
    assert rmse(smoothed[750:], PLANT[750:]) < 1.05 * rmse(filtered[750:], PLANT[750:])


def test_an_inputs_first_changes_do_not_throw_the_estimate(model):
    rng = np.random.default_rng(1)
    command = rng.standard_normal((20, 10, 1)).repeat(10, axis=1)
    plant = signal.lfilter([0.05], [1, -1.9, 0.95], command, axis=1)
    y = plant + 0.3 * rng.standard_normal(plant.shape)
    errors = (rmse(model.filter(y, inputs=u).value, plant, (1, 2)) for u in (command, None))
    assert (np.divide(*errors) < 1.2).all()


def test_nan_holds_an_input_and_a_later_one_changes_nothing(model):
    sparse = np.where(np.arange(1500) % 4, np.nan, COMMAND)
    found = model.filter(READ, inputs=COMMAND)
    assert_same(model.filter(READ, inputs=sparse), found, 0)
    sparse[1000:] = 7
    assert_same(
        rows_of(model.filter(READ, inputs=sparse), slice(1000)), rows_of(found, slice(1000)), 0
    )


def test_a_forecast_follows_the_inputs_to_come(model):
    found = model.forecast(READ[:1460], 40, inputs=COMMAND)
    assert rmse(found.value, PLANT[1460:]) < 0.4 * PLANT.std()


@shortfall("0.96")
def test_two_sensors_beat_each_alone_and_keep_to_the_first(model):
    """Over many draws, since the offset that is learned from one is off by chance."""
    pairs = MOTION[:, None] + [0.3, 0.05] * np.random.default_rng(0).standard_normal((16, 1500, 2))
    pairs[:, np.arange(1500) % 10 > 0, 1] = np.nan
    found = model.filter(pairs + np.array([0, 5]), same=[(0, 1)])
    np.testing.assert_array_equal(found.value[..., 0], found.value[..., 1])
    singly = (model.filter(pairs[..., [n]]).value[:, 200:, 0] for n in range(2))
    alone = np.min([rmse(x, MOTION[200:], 1) for x in singly], axis=0)
    np.testing.assert_allclose(np.median(found.noise[:, 200:, 0], axis=1), 0.3, rtol=0.2)
    turned = model.filter(pairs + np.array([0, 5]), same=[(1, 0)]).value - 5
    for fused in (found.value, turned):
        ratios = rmse(fused[:, 200:, 0], MOTION[200:], 1) / alone
        assert ratios.mean() < 0.9
        assert ratios.max() < 1


@pytest.mark.parametrize("sensor", [0, 1])
@pytest.mark.parametrize("fault", ["silent", "stuck", "shifted"])
def test_one_sensor_carries_on_when_the_other_fails(model, sensor, fault):
    y = MOTION[:, None] + 0.1 * np.random.default_rng(1).standard_normal((1500, 2)) + [0, 2]
    y[700:, sensor] = {"silent": np.nan, "stuck": y[699, sensor], "shifted": y[700:, sensor] + 9}[
        fault
    ]
    alone = model.filter(y[:, 1 - sensor]).value - 2 * (1 - sensor)
    found = model.filter(y, same=[(0, 1)]).value[:, 0]
    assert rmse(found[720:], MOTION[720:]) < 1.25 * rmse(alone[720:], MOTION[720:])


def test_fused_angles_meet_across_the_wrap(model):
    def wrapped(x):
        return (x + np.pi) % (2 * np.pi) - np.pi

    y = wrapped(
        3 * TIMES[:, None] + [0, 0.5] + 0.1 * np.random.default_rng(2).normal(size=(1500, 2))
    )
    found = model.filter(y, angles=[0, 1], same=[(0, 1)]).value[100:, 1]
    assert rmse(wrapped(found - 3 * TIMES[100:]), 0) < 0.04


@pytest.mark.parametrize("call", ["filter", "smooth"])
def test_bounds_hold_the_value_and_its_band(model, call):
    flow, estimate = np.maximum(MOTION, 0), getattr(model, call)
    y = flow[:, None] + 0.2 * np.random.default_rng(3).standard_normal((1500, 2))
    free, found = estimate(y), estimate(y, bounds=([0, None], 1.2))
    assert found.lower[:, 0].min() == 0 > found.lower[:, 1].min()
    assert found.upper.max() == 1.2
    assert rmse(found.value[flow == 0, 0], 0) < rmse(free.value[flow == 0, 0], 0)
    assert model.forecast(y, 300, bounds=(0, None)).lower.min() >= 0


OPTIONS = {"same": [(0, 1)], "bounds": (-1, None), "keep_outliers": True}


def test_steps_blocks_and_a_saved_state_equal_filter_with_every_option(model, tmp_path):
    y, u = np.column_stack([PAIR, READ])[:200], COMMAND[:200]
    whole, state = model.filter(y, inputs=u, **OPTIONS), model.init(3, num_inputs=1, **OPTIONS)
    for row in range(37):
        state, now = model.step(state, y[row], inputs=u[row])
    assert_same(now, rows_of(whole, 36))
    model.save_state(state, tmp_path / "state")
    _, rest = model.advance(model.load_state(tmp_path / "state"), y[37:], inputs=u[37:])
    assert_same(rest, rows_of(whole, slice(37, None)), 1e-4)


def test_every_option_and_a_grid_work_under_jit(model):
    y, times, grid = PAIR[:90], np.cumsum(np.arange(90) % 3 + 1.0), np.arange(-3, 190, 3.5)

    def run(y, times, grid):
        return model.filter(y, times=times, at=grid, **OPTIONS)

    assert_same(jax.jit(run)(y, times, grid), run(y, times, grid), 5e-3)


def test_a_grid_is_causal_and_is_what_predict_says(model):
    kept = np.flatnonzero(np.random.default_rng(4).random(600) < 0.7)
    y, times, grid = PAIR[kept, 0], TIMES[kept], np.arange(-0.05, 6, 0.033)
    found = model.filter(y, times=times, at=grid)
    assert np.isnan(found.value[:2]).all()
    truth = np.interp(grid, TIMES, MOTION)
    assert rmse(found.value[10:], truth[10:]) < 0.6 * 0.3
    assert rmse(model.smooth(y, times=times, at=grid).value, truth) < 0.3 * 0.3
    count = np.searchsorted(times, grid[100])
    state = model.advance(model.init(1), y[:count], np.diff(times[:count], prepend=0))[0]
    ahead = model.predict(state, grid[100] - times[count - 1])
    np.testing.assert_allclose(ahead.value, found.value[100], atol=1e-5)
    assert_same(model.filter(y, times=times, at=times), model.filter(y, times=times), 1e-4)


@pytest.mark.parametrize("period", [None, 0.01])
def test_predict_counts_its_time_in_the_periods_of_rows_that_had_no_interval(model, period):
    state, _ = model.advance(model.init(1, period), np.arange(100.0)[:, None])
    assert model.predict(state, 3 * (period or 1)).value == pytest.approx(102, abs=0.2)


def test_predict_starts_at_the_last_estimate_and_beats_a_straight_line(model):
    y = MOTION + 0.02 * np.random.default_rng(5).standard_normal(1500)
    state, found = model.init(1, 0.01), []
    for reading in y[:-3]:
        state, now = model.step(state, reading)
        found.append([model.predict(state, 0.03).value[0], now.value[0] + 0.03 * now.rate[0]])
    np.testing.assert_allclose(model.predict(state, 0).value, now.value, atol=1e-6)
    ours, straight = rmse(np.array(found)[100:], MOTION[103:, None], 0)
    assert ours < straight


@pytest.mark.parametrize("call", ["filter", "smooth", "forecast"])
def test_a_padded_trial_gets_the_answer_that_it_would_alone(model, call):
    y, times = np.tile(PAIR[:300, :1], (2, 1, 1)), np.tile(TIMES[:300], (2, 1))
    y[1, 200:] = times[1, 200:] = np.nan
    steps = (20,) * (call == "forecast")
    found = rows_of(getattr(model, call)(y, *steps, times=times), 1)
    alone = getattr(model, call)(y[1, :200], *steps, times=TIMES[:200])
    assert_same(rows_of(found, slice(200)), alone, 1e-4)
    assert np.isnan(found.value[200:]).all()


def test_frames_take_every_option_by_name_in_pandas_and_polars(model):
    columns = {"t": TIMES, "fast": PAIR[:, 0], "good": PAIR[:, 1], "u": COMMAND}
    options = {"same": [("fast", "good")], "bounds": {"fast": (-1, None)}, "inputs": "u"}
    options |= {"smooth": True, "rate": True, "acceleration": True, "surprise": True}
    found = model.filter_frame(pd.DataFrame(columns), **options)
    direct = model.smooth(
        PAIR, times=TIMES, inputs=COMMAND, same=[(0, 1)], bounds=([-1, None], None)
    )
    np.testing.assert_allclose(found["fast_est"], direct.value[:, 0], atol=1e-4)
    np.testing.assert_allclose(found["good_acceleration"], direct.acceleration[:, 1], atol=0.1)
    assert "u_est" not in found
    other = model.filter_frame(pl.DataFrame(columns), **options)
    assert isinstance(other, pl.DataFrame)
    pd.testing.assert_frame_equal(other.to_pandas(), found)


def test_a_frame_is_resampled_onto_round_times(model):
    clock = pd.Timestamp("2026-03-01 10:00:07", tz="CET") + pd.to_timedelta(100 * TIMES, "s")
    frame = pd.DataFrame({"a": PAIR[:, 0], "site": "p"}, clock.rename("when"))
    found = model.filter_frame(frame, every="5min")
    assert list(found.index.strftime("%H:%M:%S")) == [f"10:{n:02}:00" for n in range(5, 30, 5)]
    np.testing.assert_allclose(
        found["a_est"], model.filter_frame(frame)["a_est"].asof(found.index), atol=1e-3
    )
    pd.testing.assert_frame_equal(model.filter_frame(frame, at=found.index), found, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": COMMAND[:-1]}, r"inputs must have shape \(1500,\)"),
        ({"inputs": np.zeros((1500, 17))}, "number of inputs must be .* to 16"),
        ({"same": [(0, 0)]}, "same must list groups of two or more"),
        ({"same": [(0, 2)]}, "same must list groups of two or more"),
        ({"same": [(0, 1)], "angles": [0]}, "every channel must be an angle, or none"),
        ({"bounds": (1, 0)}, "bounds leave no room in channel 0"),
        ({"bounds": (0, 1, 2)}, r"bounds must be \(least, most\)"),
        ({"at": [2, 1]}, "at goes backwards at row 1"),
        ({"at": np.array(["2026"], "M8[s]")}, "at and times must be of one kind"),
    ],
)
def test_a_bad_option_is_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.filter(PAIR, **options)


def test_a_stream_keeps_to_its_shape(model):
    with pytest.raises(ValueError, match="began with num_inputs=1, but inputs has 0"):
        model.step(model.init(2, num_inputs=1), PAIR[0])
    with pytest.raises(ValueError, match=r"rows must have shape \[T, 3\]"):
        model.advance(model.init(3), PAIR)
    with pytest.raises(ValueError, match="ahead must be one finite number that is not negative"):
        model.predict(model.init(1), -1)
