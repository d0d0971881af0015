"""Clocks, pandas values, scales, rotations and copies, as callers really hand them over."""

import copy
import datetime
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from filterfm_jax.evaluation.metrics import rmse

TIMES = np.arange(400) / 50
TRUTH = np.sin(TIMES)
Y = TRUTH + 0.05 * np.random.default_rng(0).standard_normal(400)


@pytest.mark.parametrize("call", ["filter", "smooth"])
@pytest.mark.parametrize("row", [1, 399])
@pytest.mark.parametrize("interval", [1e-6, 1e-3, 2, 1.7e9])
def test_one_odd_interval_at_an_end_decides_nothing(model, call, row, interval):
    times = TIMES + (np.arange(400) >= row) * (interval - 0.02)
    found, steady = (getattr(model, call)(Y, times=t) for t in (times, TIMES))
    for name, truth in (("value", TRUTH), ("rate", np.cos(TIMES))):
        errors = [rmse(getattr(x, name)[50:350], truth[50:350]) for x in (found, steady)]
        assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize("call", ["filter", "smooth"])
@pytest.mark.parametrize(
    ("burst", "within"), [(2, 1e-4), (4, 1e-4), (10, 1e-4), (10, 0), (25, 1e-4)]
)
def test_rows_stamped_in_bursts_give_the_true_rate(model, call, burst, within):
    rows, run = np.arange(400), getattr(model, call)
    stamps = rows // burst * burst / 50 + rows % burst * within
    # A rhythm shows from its third burst, and the filter then learns afresh.
    scored = slice(max(100, 6 * burst), 300)
    errors = [rmse(run(Y, times=t).rate[scored], np.cos(TIMES[scored])) for t in (stamps, TIMES)]
    assert errors[0] < 1.5 * errors[1]


def test_bursts_that_were_really_read_so_keep_their_times(model):
    times = np.arange(400) // 10 * 3.0 + np.arange(400) % 10 * 0.02
    y = np.sin(times) + Y - TRUTH
    found, told = (model.filter(y, times=times, period=period) for period in (None, 0.02))
    np.testing.assert_allclose(found.value, told.value, atol=1e-4)


def test_the_period_follows_a_lasting_change_but_not_outages(model):
    slower = np.cumsum(np.where(np.arange(400) < 200, 0.02, 1.0))
    ramp = 3 * slower + Y - TRUTH
    assert model.forecast(ramp, 1, times=slower).value[0] == pytest.approx(ramp[-1] + 3, abs=0.3)
    broken = TIMES + 30 * (np.arange(400) // 60)
    np.testing.assert_allclose(
        model.filter(Y, times=broken).value,
        model.filter(Y, times=broken, period=0.02).value,
        atol=1e-4,
    )


ZONED = pd.date_range("2026-03-29 01:59:58", periods=400, freq="20ms", tz="Europe/Paris")


@pytest.mark.parametrize(
    "times",
    [
        ZONED,
        pd.Series(ZONED),
        list(ZONED.to_pydatetime()),
        list(ZONED - ZONED[0]),
        pd.period_range("2026-01-01", periods=400, freq="20ms"),
        pd.array(TIMES, "Float64"),
    ],
    ids=lambda times: type(times).__name__,
)
def test_any_kind_of_time_counts_in_seconds(model, times):
    expected = model.filter(Y, times=TIMES).rate
    np.testing.assert_allclose(model.filter(Y, times=times).rate, expected, atol=1e-3)


@pytest.mark.parametrize(
    "period",
    [pd.Timedelta("20ms"), datetime.timedelta(seconds=0.02), np.timedelta64(20, "ms"), ZONED.freq],
)
def test_any_kind_of_duration_counts_in_seconds(model, period):
    state = model.init(1, period=period)
    for y in Y[:30]:
        state, now = model.step(state, y, dt=period)
    expected = model.filter(Y, period=0.02).rate
    assert now.rate[0] == pytest.approx(expected[29], abs=1e-3)
    np.testing.assert_array_equal(model.filter(Y, period=period).rate, expected)


def test_nullable_columns_and_an_index_of_names(model):
    counts = np.where(np.arange(400) % 7 == 3, np.nan, np.round(100 * Y))
    frame = pd.DataFrame({"a": counts, "b": Y, "c": -Y}).convert_dtypes()
    assert frame["a"].dtype == "Int64"
    expected = model.filter(np.stack([counts, Y, -Y], axis=1)).value
    np.testing.assert_array_equal(model.filter(frame).value, expected)
    found = model.filter_frame(frame.assign(d=1.5), columns=frame.columns)
    np.testing.assert_array_equal(found.filter(like="_est"), expected)
    assert np.isnan(model.step(model.init(3), frame.iloc[3])[1].value[0])


def test_an_index_of_times_is_the_clock(model):
    uneven = ZONED[np.arange(400) % 7 != 3]
    y = pd.Series(Y[: len(uneven)], uneven)
    expected = model.filter(y.to_numpy(), times=uneven)
    np.testing.assert_array_equal(model.filter(y).rate, expected.rate)
    np.testing.assert_array_equal(model.filter_frame(y.to_frame("y"))["y_est"], expected.value)
    assert not np.allclose(model.filter(y.to_numpy()).rate, expected.rate)


@pytest.mark.parametrize("kind", ["<f8", ">f8", ">f4", "<i2", "f2", "g"])
def test_any_real_array_works_whatever_its_byte_order_or_stride(model, kind):
    """scipy.io.loadmat and h5py spell the byte order out, even where it is the machine's."""
    plain = np.round(100 * Y)
    given = plain.astype(np.dtype(kind).newbyteorder(kind[0] if kind[0] in "<>" else "="))
    expected = model.filter(plain, inputs=plain[::-1].copy(), noise_std=np.ones(400)).value
    found = model.filter(given.repeat(2)[::2], inputs=given[::-1], noise_std=np.ones_like(given))
    np.testing.assert_array_equal(found.value, expected)
    np.testing.assert_array_equal(model.filter(given).value, model.filter(plain).value)
    assert model.step(model.init(2), given[5:7])[1].value.tolist() == plain[5:7].tolist()


def test_booleans_as_angles_are_a_mask(model):
    y = np.stack([7 * np.sign(Y), 5 * TIMES % (2 * np.pi), Y], axis=1)
    expected = model.filter(y, angles=[1]).value
    for mask in ([False, True, False], np.array([False, True, False])):
        np.testing.assert_array_equal(model.filter(y, angles=mask).value, expected)
    for wrong in ([True], [True, 2, False]):
        with pytest.raises(ValueError, match="one boolean per channel"):
            model.filter(y, angles=wrong)


@pytest.mark.parametrize("scale", [1e300, 1e-300, 1e42, 1e-42])
def test_scales_beyond_float32_are_named(model, scale):
    for options in ({"y": scale * Y}, {"times": scale * TIMES}, {"period": scale}):
        with pytest.raises(ValueError, match=r"size \de.*change the unit"):
            model.filter(**{"y": Y, **options})
    with pytest.warns(RuntimeWarning, match="Channel 0.*change the unit"):
        model.step(model.init(1), scale)


@pytest.mark.parametrize("scale", [1e-33, 1e37])
def test_scales_within_it_work_and_a_lone_huge_value_is_no_reading(model, scale):
    holed = np.where(np.arange(400) == 99, np.nan, Y)
    found = model.filter(np.nan_to_num(scale * holed, nan=1e300)).value / scale
    np.testing.assert_allclose(found, model.filter(holed).value, atol=5e-3)


def test_a_model_that_has_stepped_can_be_copied_and_sent(model):
    state, _ = model.step(model.init(1), 1.0)
    sent = pickle.loads(pickle.dumps((model, state)))
    assert copy.deepcopy(model).fingerprint == model.fingerprint
    assert sent[0].step(sent[1], 2.0)[1].value == model.step(state, 2.0)[1].value


def test_quaternions_that_flip_sign_are_one_rotation(model, tmp_path):
    rng, turning = np.random.default_rng(0), Rotation.from_rotvec(np.outer(TIMES, [0, 0.9, 1.2]))
    y = (turning.as_quat() + 0.01 * rng.standard_normal((400, 4))) * rng.choice([-1, 1], (400, 1))
    y[100], y[200, 1], y[300] = np.nan, np.nan, 0
    whole = model.filter(y, quaternions=[range(4)]).value
    for found in (whole, model.smooth(y, quaternions=[range(4)]).value):
        np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1)
        assert np.degrees(rmse((Rotation.from_quat(found) * turning.inv()).magnitude(), 0)) < 1.3

    state = model.init(4, quaternions=[range(4)])
    for row in range(60):
        state, now = model.step(state, y[row])
        if row == 30:
            model.save_state(state, tmp_path / "state")
            state = model.load_state(tmp_path / "state")
    np.testing.assert_allclose(now.value, whole[59], atol=1e-4)
    traced = jax.jit(lambda state, y: model.step(state, y)[1].value)(state, -y[60])
    np.testing.assert_allclose(traced, whole[60], atol=1e-4)
    with pytest.raises(ValueError, match="groups of four different channels below 4"):
        model.filter(y, quaternions=[(0, 1, 2)])


@pytest.mark.parametrize("kind", ["timestamp[us, tz=CET][pyarrow]", "datetime64[ms, CET]"])
def test_a_frames_zoned_clock_runs_evenly_through_a_clock_change(model, kind):
    times = pd.Series(pd.date_range("2024-03-30", periods=400, freq="10min", tz="CET")).astype(kind)
    found = model.filter_frame(pd.DataFrame({"time": times, "a": Y}))["a_est"]
    np.testing.assert_allclose(found, model.filter(Y).value, atol=1e-4)
    np.testing.assert_allclose(model.filter(Y, times=times).value, found, atol=1e-4)
