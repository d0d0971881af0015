"""What the shipped `paper` must do."""

import jax
import numpy as np
import pytest
from shortfall import short, shortfall

import filterfm_jax as ffm
from filterfm_jax.evaluation.metrics import rmse

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def paper():
    return ffm.load("paper")


@pytest.mark.parametrize("noise", [0, 0.01, 0.05])
@pytest.mark.parametrize("row", [30, 110, 190])
def test_a_clear_step_is_followed_at_once_however_long_the_rest_before_it(paper, row, noise):
    x = -3.0 * (np.arange(200) >= row)
    y = x + 3 * noise * np.random.default_rng(row).standard_normal(200)
    np.testing.assert_allclose(paper.filter(y).value[row:], -3, rtol=0.2)


def test_coupled_neighbours_help_and_shuffled_ones_still_leave_a_good_filter(paper):
    run = ffm.systems.get("lorenz96").simulate(jax.random.key(5), 2)
    y, x, order = run.observations, run.states, np.random.default_rng(0).permutation(72)
    ordered = rmse(paper.filter(y).value, x)
    shuffled = rmse(paper.filter(y[..., order]).value, x[..., order])
    assert ordered < 0.9 * shuffled < 0.9 * 0.55 * rmse(y, x)


def test_unrelated_channels_do_as_well_side_by_side_as_alone(paper):
    rng = np.random.default_rng(0)
    x = np.sin(np.arange(200)[:, None] * rng.uniform(0.02, 0.2, 72) + rng.uniform(0, 7, 72))
    y = x + 0.3 * rng.standard_normal(x.shape)
    alone = paper.filter(y.T[..., None]).value[..., 0].T
    assert rmse(paper.filter(y).value, x) < 1.1 * rmse(alone, x)


def test_a_gap_of_several_windows_keeps_the_level_and_claims_no_band_deep_inside(paper):
    y = 20 + np.random.default_rng(0).standard_normal(900)
    y[250:800] = np.nan
    found = paper.filter(y)
    np.testing.assert_allclose(found.value[250:800], 20, atol=1)
    width = found.upper - found.lower
    assert np.isnan(width[300:800]).all() and np.r_[width[250:300], width[800:]].min() > 0.1


@shortfall("The error is 1.26 times that of the readings.")
def test_a_rough_walk_with_little_noise_is_not_smoothed_away(paper):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((8, 200, 1)).cumsum(1)
    y = x + 0.2 * rng.standard_normal(x.shape)
    assert rmse(paper.filter(y).value, x) < 1.25 * rmse(y, x)


@pytest.mark.parametrize(
    "period", [short(7, by="The error falls by 3%."), short(12, by="The error falls by 9%."), 24]
)
def test_a_fast_cycle_loses_a_fifth_of_its_noise(paper, period):
    rng = np.random.default_rng(period)
    x = np.sin(2 * np.pi * (np.arange(200)[:, None] / period + rng.random((8, 1, 1))))
    y = x + 0.35 * rng.standard_normal(x.shape)
    assert rmse(paper.filter(y).value, x) < 0.8 * rmse(y, x)
