"""Look-alikes of real streams that a filter can get badly wrong, each with its right outcome."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import filterfm_jax as ffm
from experiments.scores.steadiness import compared
from filterfm_jax.evaluation.metrics import rmse

SIZES = ["v4", "micro"]


def case(name):
    """Times, readings and the truth."""
    table = pd.read_csv(Path(__file__).with_name("cases") / f"{name}.csv")
    return table["t"].to_numpy(), *(table.filter(regex=f"^{x}").to_numpy() for x in "yx")


def harm(found, y, x, rows=slice(None)):
    return rmse(found.value[rows], x[rows]) / rmse(y[rows], x[rows])


@pytest.mark.parametrize("size", SIZES)
def test_a_staircase_is_followed_from_its_first_step(size):
    t, y, x = case("staircase")
    assert harm(ffm.load(size).filter(y, times=t), y, x) < 0.8


@pytest.mark.parametrize(
    ("size", "call"), [("v4", "filter"), ("v4", "smooth"), ("micro", "filter")]
)
@pytest.mark.parametrize(
    "name", ["tremor_on_a_reach", "waves_on_a_tide", "fixes_at_several_rates", "back_after_an_hour"]
)
def test_real_detail_true_stamps_and_a_far_return_are_kept(size, call, name):
    t, y, x = case(name)
    assert harm(getattr(ffm.load(size), call)(y, times=t), y, x) < 1.1


def test_the_smoother_fills_a_weekly_patterns_missing_days(model):
    t, y, x = case("weekly_with_missing_days")
    smoothed, filtered = (
        call(y, times=t).value[np.isnan(y)] for call in (model.smooth, model.filter)
    )
    assert rmse(smoothed, x[np.isnan(y)]) < min(0.6, rmse(filtered, x[np.isnan(y)]))


def test_the_smoother_crosses_a_long_gap_about_as_well_as_a_straight_line(model):
    rng, rows = np.random.default_rng(0), np.arange(1500)
    x = np.cumsum(
        np.cumsum(rng.normal(size=(8, 1500, 1)), 1) * 0.02 + np.sin(rows / 9)[:, None] * 0.1, 1
    )
    y, gap = x + 0.2 * rng.normal(size=x.shape), slice(600, 900)
    y[:, gap] = np.nan
    line = np.linspace(x[:, 599], x[:, 900], 302, axis=1)[:, 1:-1]
    assert rmse(model.smooth(y).value[:, gap], x[:, gap]) < 1.15 * rmse(line, x[:, gap])


@pytest.mark.parametrize("held", [False, True])
def test_the_smoother_draws_no_slope_across_a_slow_sensors_step(model, held):
    rows = np.arange(900)
    x = 1.0 * (rows // 60 % 2)
    y = (x + 0.02 * np.random.default_rng(0).standard_normal(900))[rows // 4 * 4]
    found = model.smooth(y if held else np.where(rows % 4, np.nan, y))
    assert rmse(found.value, x) < 0.8 * rmse(y, x)
    assert (found.upper - found.lower)[rows % 60 == 58][:-1].min() > 0.9


def test_nor_across_a_step_that_repeats_so_that_the_passes_foresee_it(model):
    rows = np.arange(3000)
    x = 1.0 * (rows // 15 % 2)
    y = np.where(rows % 3, np.nan, x + 0.05 * np.random.default_rng(0).standard_normal(3000))
    assert rmse(model.smooth(y).value, x) < 0.05


@pytest.mark.parametrize("every", [20, 50])
def test_the_smoother_keeps_set_points_that_change_on_a_schedule(either, every):
    x = 20.3 * np.random.default_rng(every).integers(5, size=3000 // every).repeat(every) - 43.1
    assert rmse(either.smooth(x).value, x) < 0.1 * x.std()


def test_keeping_outliers_keeps_the_total_of_spiky_counts(model):
    rng = np.random.default_rng(0)
    y = 1.0 * rng.poisson(3 + 300 * (rng.random(700) < 0.06) * rng.lognormal(0, 1, 700))
    assert model.smooth(y, keep_outliers=True).value.sum() == pytest.approx(y.sum(), rel=0.03)


def test_a_roasts_rate_of_rise_comes_from_whole_degrees(model):
    t, y, x = case("roast_rate_of_rise")
    miss = model.smooth(y, times=t).rate[:, 0] - np.gradient(x[:, 0], t)
    assert 60 * rmse(miss[t >= 200], 0) < 0.4


@pytest.mark.parametrize("size", SIZES)
def test_no_zero_of_a_meter_passes(size):
    (t, y, x), model = case("meter_reads_zero"), ffm.load(size)
    for found in (model.smooth(y, times=t), model.filter(y, times=t, expect_outliers=True)):
        assert np.abs(found.value - x).max() < 10


@pytest.mark.parametrize("size", SIZES)
def test_some_steadiness_beats_every_setting_of_the_one_euro_filter(size):
    assert all(found.beaten for found in compared(ffm.load(size), *case("hand_rests_and_reaches")))


def test_readings_sent_on_change_are_cleaned_and_every_pulse_is_kept(model):
    t, y, x = case("sent_on_change")
    found, boils = model.filter(y, times=t, on_change=[0]), x > 1000
    assert boils.sum() == 8
    np.testing.assert_allclose(found.value[boils], x[boils], rtol=0.02)
    assert harm(found, y, x) < 0.6


def test_a_tone_near_the_sampling_rate_goes_and_the_real_wave_stays(model):
    t, y, x = case("hum_near_the_sampling_rate")
    late = slice(len(t) // 2, None)
    assert harm(model.filter(y, times=t, tones=[50]), y, x, late) < 0.5
    quiet = x + 0.05 * x.std() * np.random.default_rng(0).standard_normal(x.shape)
    assert harm(model.filter(quiet, times=t, tones=[50]), quiet, x, late) < 1


@pytest.mark.parametrize("size", SIZES)
def test_max_rate_does_not_latch_on_a_wrong_start(size):
    t, y, x = case("zeros_at_the_start")
    assert harm(ffm.load(size).filter(y, times=t, max_rate=0.02), y, x, slice(15, None)) < 0.7


@pytest.mark.parametrize("size", SIZES)
def test_a_bodys_coordinates_jump_together(size):
    rng, rows = np.random.default_rng(0), np.arange(600)
    x = 20 * np.sin(rows[:, None] / rng.uniform(15, 40, 8)) + 150 * (rows[:, None] >= 400)
    found = ffm.load(size).filter(x + rng.standard_normal(x.shape))
    assert np.abs(found.value - x)[395:420].max() < 5
