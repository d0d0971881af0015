"""Noise that is not white, and the options that say what is noise."""

import numpy as np
import pytest
from scipy import signal
from shortfall import short, shortfall

import filterfm_jax as ffm
from filterfm_jax.evaluation.metrics import coverage, rmse

ROWS = np.arange(4000)
NOISE = np.random.default_rng(0).standard_normal(4000)
SLOW = 8 * np.sin(ROWS / 150) + 4 * np.sin(ROWS / 67)
COLOURS = {
    "low-passed": signal.lfilter(*signal.butter(2, 0.2), NOISE),
    "averaged": np.convolve(NOISE, np.ones(6), "same"),
    "drifting": signal.lfilter([1], [1, -0.7], NOISE),
}
COLOURS = {name: x / x.std() for name, x in COLOURS.items()}
LATE = slice(1000, None)


@pytest.mark.parametrize("name", COLOURS)
def test_coloured_noise_is_filtered(model, name):
    y = SLOW + COLOURS[name]
    assert rmse(model.filter(y).value[LATE], SLOW[LATE]) < 0.8


@shortfall("the noise is put too low, and so the bands are too narrow")
@pytest.mark.parametrize("name", COLOURS)
def test_coloured_noise_is_measured(model, name):
    found = model.filter(SLOW + COLOURS[name])
    assert np.median(found.noise[LATE]) == pytest.approx(1, rel=0.35)
    assert 0.65 < coverage(found, SLOW) < 0.92
    rate = np.gradient(SLOW)
    assert 0.65 < np.mean((found.rate_lower < rate) & (rate < found.rate_upper)) < 0.93


@shortfall("0.66 to 0.69, since each pass keeps such noise until it is sure")
@pytest.mark.parametrize("name", COLOURS)
def test_coloured_noise_is_smoothed(model, name):
    assert rmse(model.smooth(SLOW + COLOURS[name]).value, SLOW) < 0.45


def test_a_true_noise_std_helps_under_colour(model):
    y = (SLOW + COLOURS["low-passed"])[:300]
    told, untold = (rmse(model.filter(y, noise_std=x).value, SLOW[:300]) for x in (1.0, None))
    assert told < 0.97 * untold


@shortfall("the noise's time is put too low")
def test_assess_gives_the_noises_time_and_the_true_error(model):
    y = SLOW + COLOURS["averaged"]
    for call, smooth in ((model.filter, False), (model.smooth, True)):
        report = ffm.assess(model, y, times=ROWS / 10, smooth=smooth).iloc[0]
        assert report["error"] == pytest.approx(rmse(call(y).value, SLOW), rel=0.4)
        assert report["noise_time"] == pytest.approx(0.6, rel=0.3)


@pytest.mark.parametrize("band", [(0.1, 0.3), short((0.02, 0.5), by="an error of 0.007")])
def test_a_broadband_signal_with_little_noise_is_left_alone(model, band):
    x = signal.lfilter(*signal.butter(2, band, "bandpass"), NOISE)
    y = x + 0.003 * NOISE[::-1]
    assert rmse(model.filter(y).value[100:], x[100:]) < 1.2 * 0.003


def test_a_real_step_in_coloured_noise_is_not_waited_for(model):
    x = SLOW + 30 * (ROWS >= 2000)
    assert np.abs(model.filter(x + COLOURS["low-passed"]).value - x)[2003:2040].max() < 3


@pytest.mark.parametrize(("call", "most"), [("filter", 0.3), ("smooth", 0.1)])
def test_bandwidth_takes_off_what_is_faster(model, call, most):
    x, shaking = np.sin(ROWS / 400), np.sin(ROWS / 2) + np.sin(ROWS / 1.3)
    y, estimate = x + shaking + 0.02 * NOISE, getattr(model, call)
    assert rmse(estimate(y, times=ROWS / 1000).value, x) > 0.9
    assert rmse(estimate(y, times=ROWS / 1000, bandwidth=10).value, x) < most


def test_bandwidth_is_a_butterworth_filters_corner(model):
    found = model.filter(np.sin(2 * np.pi * ROWS / 50), bandwidth=1 / 50).value
    assert found[LATE].max() == pytest.approx(0.5**0.5, rel=0.02)


@pytest.mark.parametrize("call", ["filter", "smooth"])
def test_tones_removes_a_drifting_mains_and_its_harmonic(model, call):
    phase, t = 2 * np.pi * np.cumsum(50.1 + 0.1 * np.sin(ROWS / 900)) / 500, ROWS / 500
    y = SLOW + 2 * np.sin(phase) + 0.6 * np.sin(3 * phase + 1) + 0.1 * NOISE
    assert rmse(getattr(model, call)(y, times=t, tones=[50]).value[LATE], SLOW[LATE]) < 0.15
    assert "pass tones=[50.1]" in ffm.assess(model, y, times=t)["warnings"][0]


@pytest.mark.parametrize("name", COLOURS)
def test_the_smoother_leaves_a_random_walk_with_little_noise_alone(model, name):
    x = np.cumsum(NOISE[::-1])
    assert rmse(model.smooth(x + 0.15 * COLOURS[name]).value, x) < 1.15 * 0.15
