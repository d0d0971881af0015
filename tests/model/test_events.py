"""Real jumps, glitches, coarse sensors and long oscillations, against the known truth."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import signal
from shortfall import short, shortfall

import filterfm_jax as ffm
from filterfm_jax.evaluation.metrics import coverage, rmse

ROWS = np.arange(1200)
NOISE = np.random.default_rng(0).standard_normal(1200)
WAVE = 5 * np.sin(ROWS / 12)


def case(name):
    table = pd.read_csv(Path(__file__).with_name("cases") / f"{name}.csv")
    return table["y"].to_numpy(), table["x"].to_numpy()


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("on_off_load", 0.5),
        short("brief_real_peaks", 0.5, by="0.52"),
        short("sawtooth", 0.35, by="0.44"),
        ("quantised_ramp", 0.5),
    ],
)
def test_recurring_events_are_learned(model, name, most):
    y, x = case(name)
    late = slice(len(y) // 2, None)
    assert rmse(model.filter(y).value[late], x[late]) < most * rmse(y[late], x[late])


SMOOTHED = [("on_off_load", 0.5), ("brief_real_peaks", 0.35), ("sawtooth", 0.5), ("one_step", 0.3)]
SMOOTHED += [("drop_to_zero", 0.3)]


@pytest.mark.parametrize(("name", "most"), SMOOTHED)
def test_the_smoother_keeps_real_events(model, name, most):
    y, x = case(name)
    assert rmse(model.smooth(y).value, x) < most * rmse(y, x)


def test_equal_readings_are_no_proof_of_a_noiseless_sensor(model):
    y, _ = case("glitch_after_equal_readings")
    for rows in (y, y[10:]):
        found = model.filter(rows, expect_outliers=True)
        assert found.value.max() == pytest.approx(19.5, abs=0.1)
    assert model.filter(y, keep_outliers=True).value.max() == 85


def test_a_first_jump_is_believed_and_an_expected_glitch_only_until_it_lasts(model):
    y = NOISE + 50 * (ROWS >= 300)
    assert abs(model.filter(y).value[300] - 50) < 3
    doubted = model.filter(y, expect_outliers=True).value
    assert abs(doubted[300]) < 3
    assert np.abs(doubted[304:320] - 50).max() < 3


def test_jumps_are_doubted_once_they_have_come_back(model):
    found = model.filter(WAVE + NOISE + 40 * (ROWS % 170 == 100) * np.sign(NOISE))
    misses = np.abs(found.value - WAVE)[100::170]
    assert misses[0] > 30
    assert misses[2:].max() < 4


@pytest.mark.parametrize("call", ["filter", "smooth"])
def test_keep_outliers_believes_a_lone_spike(model, call):
    y = WAVE + NOISE + 40 * (ROWS == 500)
    estimate = getattr(model, call)
    assert abs(estimate(y, expect_outliers=call == "filter").value[500] - WAVE[500]) < 2
    assert abs(estimate(y, keep_outliers=True).value[500] - WAVE[500] - 40) < 2


def test_an_oscillation_goes_on_through_a_gap_and_a_forecast(model):
    x = 2**0.5 * np.sin(2 * np.pi * ROWS / 20.3)
    y, gap = x + 0.3 * NOISE, slice(700, 750)
    assert rmse(model.forecast(y[:700], 50).value, x[gap]) < 0.35
    y[gap] = np.nan
    assert rmse(model.filter(y).value[gap], x[gap]) < 0.35


def test_a_shape_is_recalled_from_four_thousand_rows_ago(model):
    rng = np.random.default_rng(1)
    x = np.tile(3 * signal.lfilter([1], [1, -0.5], rng.standard_normal(4050)), 2)[:5200]
    surprise = model.filter(x + 0.3 * rng.standard_normal(5200))
    assert rmse(surprise.value[4400:], x[4400:]) < 0.9 * rmse(surprise.value[500:4000], x[500:4000])


@shortfall("three times the true noise is rougher than the true noise")
def test_a_larger_noise_hint_is_smoother(model):
    found = [model.filter(WAVE + NOISE, noise_std=hint) for hint in (0.3, 1, 3, 10, 30)]
    assert (np.diff([np.diff(x.value[100:], 2).std() for x in found]) < 0).all()


def test_a_larger_noise_hint_is_less_sure(model):
    found = [model.filter(WAVE + NOISE, noise_std=hint) for hint in (0.3, 1, 3, 10, 30)]
    assert (np.diff([np.mean(x.upper - x.lower) for x in found]) > 0).all()


def test_noise_and_acceleration_are_in_the_users_units(model):
    times, y = ROWS / 50, 100 * (WAVE + 0.05 * NOISE)
    bend = -100 * WAVE * (50 / 12) ** 2
    for call, most in ((model.filter, 0.35), (model.smooth, 0.05)):
        found = call(y, times=times)
        assert np.median(found.noise[200:]) == pytest.approx(5, rel=0.15)
        assert rmse(found.acceleration[200:], bend[200:]) < most * bend.std()


def test_the_smoothers_rate_beats_differencing_its_value(model):
    found, rate = model.smooth(WAVE + 0.05 * NOISE), 5 / 12 * np.cos(ROWS / 12)
    assert rmse(found.rate, rate) < rmse(np.gradient(found.value), rate)
    assert 0.7 < coverage(found, WAVE) < 0.98


HEAVY = WAVE + np.random.default_rng(2).standard_t(3, 1200) / 3**0.5 + 10 * (ROWS == 900)


def test_an_alarm_catches_a_spike_among_heavy_tails(model):
    assert abs(model.filter(HEAVY).surprise[900]) > 3


@shortfall("2% of the rows raise one")
def test_alarms_are_rare_under_heavy_tails(model):
    assert np.mean(np.abs(model.filter(HEAVY).surprise) > 3) < 0.01


@shortfall("it narrows by 2%")
def test_a_stuck_sensors_band_does_not_narrow(model):
    y = WAVE + NOISE
    y[600:] = y[599]
    found = model.filter(y)
    width = found.upper - found.lower
    assert width[600:].min() >= max(width[599], 0.9 * width[500:600].mean()) - 1e-6


def test_the_smoother_drops_a_recurring_glitch_that_the_filter_drops(model):
    rng, rows = np.random.default_rng(0), np.arange(600)[:, None]
    x = np.sin(rows / rng.uniform(4, 20, (20, 1, 1)))
    glitches = (rng.random(x.shape) < 0.01) & (abs(rows - 300) < 285)
    inputs = rng.standard_normal((20, 10, 1)).repeat(60, axis=1)
    found = model.smooth(x + 0.25 * rng.standard_normal(x.shape) + 3 * glitches, inputs=inputs)
    assert np.mean((found.value - x)[glitches] > 1.5) < 0.08


@shortfall("0.54")
def test_the_smoother_resolves_a_tides_lines(model):
    """Similar stretches alone leave 0.54 of the noise."""
    rng, rows = np.random.default_rng(0), np.arange(3000)[:, None]
    periods = np.concatenate([base * rng.uniform(0.9, 1.1, 6) for base in (24, 12, 6)])
    x = np.sin(2 * np.pi * (rows / periods + rng.random(18))).sum(1)
    assert rmse(model.smooth(x + rng.standard_normal(3000)).value, x) < 0.48


@pytest.mark.parametrize("rest", [0, short(20_000, by="0.804")])
def test_a_heater_is_learned_from_a_few_steps_even_after_a_long_rest(model, rest):
    rng = np.random.default_rng(0)
    power = np.concatenate([[1] * 50, [0] * rest, np.repeat([0, 60, 20, 100, 0, 40], 150)])
    x = signal.lfilter([1 / 60 / 15], np.poly([1 - 1 / 60, 1 - 1 / 15]), power)
    y = x + 5 * rng.standard_normal(len(x))
    told, alone = (rmse(model.filter(y, inputs=u).value[-450:], x[-450:]) for u in (power, None))
    assert told < 0.8 * alone


@pytest.mark.parametrize("backend", ["native", "jax"])
@pytest.mark.parametrize("size", [1e-37, 1e-17, 1e25])
def test_a_start_on_another_scale_is_outlived(size, backend):
    """As when a computed channel rests at zero but for rounding, or a log begins with garbage."""
    rng, x = np.random.default_rng(0), 5 * np.sin(np.arange(700) / 20)
    y = x + 0.3 * rng.standard_normal(700)
    y[:30] = size * rng.standard_normal(30)
    assert rmse(ffm.load(backend=backend).filter(y).value[400:], x[400:]) < 0.65 * 0.3
