"""What real streams do, against the known truth. Noise has unit deviation unless a test says so."""

import numpy as np
import pytest
from scipy import signal
from shortfall import shortfall

from filterfm_jax.evaluation.metrics import coverage, rmse
from filterfm_jax.filters.polynomial import fitted_trend

STEPS = np.arange(600)[:, None]
TRUTH = 4 * np.sin(STEPS * [0.031, 0.047, 0.023, 0.059] + [0, 1, 2, 3])
NOISE = np.random.default_rng(0).standard_normal(TRUTH.shape)
Y = TRUTH + NOISE


@pytest.fixture(scope="module")
def clean(model):
    return model.filter(Y)


def width(estimate):
    return estimate.upper - estimate.lower


def test_beats_a_fitted_trend_filter_with_an_honest_band(clean):
    assert rmse(clean.value, TRUTH) < rmse(fitted_trend(Y), TRUTH)
    assert 0.7 < coverage(clean, TRUTH) < 0.93
    assert 0.8 < clean.surprise[50:].std() < 1.2


def test_rate_beats_differencing(clean):
    rates = np.gradient(TRUTH, axis=0)[1:]
    assert rmse(clean.rate[1:], rates) < 0.6 * rmse(np.diff(clean.value, axis=0), rates)


def test_first_estimate_is_the_first_reading_and_nan_before(model):
    y = np.where(np.array([0, 30, 0, 600]) > STEPS, np.nan, Y)
    found = model.filter(y)
    np.testing.assert_allclose(found.value[[0, 30], [0, 1]], Y[[0, 30], [0, 1]], rtol=1e-12)
    np.testing.assert_array_equal(np.isnan(found.value), np.isnan(y))
    assert rmse(found.value[60:, :3], TRUTH[60:, :3]) < 0.5


def test_band_widens_through_a_gap_and_narrows_after(model):
    found = model.filter(np.where((STEPS >= 200) & (STEPS < 300), np.nan, Y))
    before, early, late, after = width(found)[[199, 210, 299, 340]].mean(1)
    assert before < early < late
    assert after < 1.5 * before < late / 2
    assert rmse(found.value[310:], TRUTH[310:]) < 0.55


@pytest.mark.parametrize(("every", "bound"), [(4, 1.0), (20, 2.8)])
def test_a_held_value_is_treated_like_a_missing_one(model, every, bound):
    sparse = model.filter(np.where(STEPS % every == 0, Y, np.nan))
    stairs = Y[STEPS[:, 0] // every * every]
    held = model.filter(stairs)
    assert rmse(sparse.value[100:], TRUTH[100:]) < bound
    assert rmse(held.value[100:], TRUTH[100:]) < 1.25 * rmse(sparse.value[100:], TRUTH[100:])
    assert rmse(held.value[100:], TRUTH[100:]) < rmse(stairs[100:], TRUTH[100:])
    assert coverage(held, TRUTH) > 0.5


@pytest.mark.parametrize(("row", "spike"), [(0, -9999), (1, -9999), (300, -9999), (300, 1e30)])
def test_a_lone_spike_is_ignored_and_spares_the_neighbours(model, clean, row, spike):
    y = Y.copy()
    y[row, 0] = spike
    found, after = model.filter(y, expect_outliers=True), slice(max(row, 10), None)
    assert np.abs(found.value - TRUTH)[after, 0].max() < 3
    for part in (0, slice(1, None)):
        errors = [rmse(x.value[after, part], TRUTH[after, part]) for x in (found, clean)]
        assert errors[0] < 1.3 * errors[1]


def test_surprise_finds_six_sigma_spikes(model):
    hit = np.random.default_rng(1).random(Y.shape) < 0.02
    score = np.abs(model.filter(Y + 6 * hit).surprise)
    assert (score[hit][:, None] > score[~hit]).mean() > 0.98


def test_a_level_shift_is_followed_within_ten_steps(model):
    shift = (STEPS >= 300) * [500, -200, 30, 0]
    errors = model.filter(Y + shift).value - TRUTH - shift
    assert np.abs(errors[310:]).max() < 2.5
    assert errors[310:].std() < 0.5


def test_a_constant_comes_back_unchanged_and_may_wake(model):
    y = np.where(np.array([600, 600, 200, 200]) > STEPS, [0.1, -7e8, 0, 300], Y)
    found = model.filter(y)
    np.testing.assert_allclose(found.value[:, :2], y[:, :2], rtol=1e-14)
    np.testing.assert_array_equal(found.value[:200, 2:], y[:200, 2:])
    assert rmse(found.value[220:, 2:], TRUTH[220:, 2:]) < 0.55


def test_a_noiseless_signal_is_left_nearly_untouched(model):
    truth = np.column_stack([TRUTH[:, :3], 0.01 * STEPS])
    assert (rmse(model.filter(truth).value, truth, 0) < 0.01 * truth.std(0)).all()


def test_noiseless_corners_and_set_points_are_followed(model):
    ramp = np.minimum(STEPS, 200)
    set_point = np.searchsorted([40, 130, 175, 300, 460], STEPS) % 2 * 100
    truth = np.hstack([ramp, np.abs(STEPS - 300), ramp + 1e-3 * NOISE[:, :1], set_point])
    errors = np.abs(model.filter(truth).value - truth)
    assert errors[320:, :3].max() < 0.2
    assert errors[:, 3].mean() < 2


def test_coarse_counts_are_refined(model):
    counts = np.round(TRUTH + 0.3 * NOISE).astype(int)
    assert rmse(model.filter(counts).value, TRUTH) < 0.7 * rmse(counts, TRUTH)


def test_an_angle_is_followed_across_the_wrap(model):
    def wrapped(x):
        return (x + np.pi) % (2 * np.pi) - np.pi

    truth = STEPS * [0.05, -0.2, 0, 0] + [0, 0, np.pi, 0]
    found = model.filter(wrapped(truth + 0.1 * NOISE), angles=(0, 1, 2))
    assert (rmse(wrapped(found.value - truth), 0, 0) < 0.05).all()


def test_noise_that_changes_level_or_differs_between_channels(model):
    level = np.where(STEPS < 300, [0.1, 1, 0.01, 3], [1, 0.1, 0.01, 3])
    found = model.filter(TRUTH + level * NOISE)
    assert (rmse(found.value[400:], TRUTH[400:], 0) < 0.8 * level[-1]).all()
    assert width(found)[400:, 0].mean() > 3 * width(found)[200:300, 0].mean()


def test_heavy_tailed_and_coloured_noise(model):
    heavy = np.random.default_rng(2).standard_t(2, Y.shape)
    assert rmse(model.filter(TRUTH + heavy).value[20:], TRUTH[20:]) < 0.7
    coloured = signal.lfilter([np.sqrt(1 - 0.6**2)], [1, -0.6], NOISE, axis=0)
    assert rmse(model.filter(TRUTH + coloured).value, TRUTH) < 0.85


def test_a_known_noise_level_helps_early_on(model):
    rng, errors = np.random.default_rng(3), []
    for _ in range(60):
        truth = 4 * np.sin(STEPS[:20] * rng.uniform(0.03, 0.4, 4) + rng.uniform(0, 7, 4))
        y = truth + rng.standard_normal(truth.shape)
        errors.append([rmse(model.filter(y, noise_std=s).value, truth) for s in (1.0, None)])
    hinted, plain = np.mean(errors, axis=0)
    assert hinted < plain
    assert width(model.filter(Y[:1], noise_std=1.0)) == pytest.approx(2.563, abs=1e-3)


@shortfall("0.77")
def test_redundant_sensors_help_each_other(model):
    truth = np.cumsum(np.random.default_rng(4).standard_normal((600, 1)), axis=0) * [1, -1, 1, 1]
    together = model.filter(truth + NOISE).value[:, 0]
    alone = model.filter((truth + NOISE) * [1, np.nan, np.nan, np.nan]).value[:, 0]
    assert rmse(together[100:], truth[100:, 0]) < 0.75 * rmse(alone[100:], truth[100:, 0])


def test_smoothing_beats_filtering_and_fills_gaps(model, clean):
    smoothed = model.smooth(Y)
    assert rmse(smoothed.value, TRUTH) < 0.7 * rmse(clean.value, TRUTH)
    assert 0.65 < coverage(smoothed, TRUTH) < 0.95

    lost = (STEPS < 8) | ((STEPS >= 300) & (STEPS < 315))
    y = np.where(lost, np.nan, Y) * [1, 0.1, 0, np.nan] + [0, np.pi, 7, 0]
    y[:, 1] = (y[:, 1] + np.pi) % (2 * np.pi) - np.pi
    found = model.smooth(y, times=0.5 * STEPS[:, 0], angles=[1])
    assert rmse(found.value[lost[:, 0], 0], TRUTH[lost[:, 0], 0]) < 0.8
    assert rmse(found.rate[:, 0], 2 * np.gradient(TRUTH[:, 0])) < 0.08
    assert rmse(np.sin(found.value[:, 1]), -np.sin(0.1 * TRUTH[:, 1])) < 0.04
    assert (found.value[:, 2] == 7).all()
    assert np.isnan(found.value[:, 3]).all()


def test_forecast_beats_holding_the_last_estimate(model, clean):
    ends = range(300, 580, 20)
    ahead = [model.forecast(Y[:end], 10) for end in ends]
    truths = [TRUTH[end : end + 10] for end in ends]
    held = rmse([clean.value[end - 1 : end] for end in ends], truths)
    assert rmse([found.value for found in ahead], truths) < 0.9 * held
    assert all((np.diff(width(found), axis=0) > -1e-9).all() for found in ahead)
