import jax
import numpy as np
import pytest

from filterfm_jax import filters
from filterfm_jax.evaluation.metrics import coverage, rmse
from filterfm_jax.filters.autoregressive import autoregression
from filterfm_jax.filters.polynomial import fitted_trend, hindsight_trend


def test_trend_filters_reach_the_bayes_error_of_a_random_walk():
    rng = np.random.default_rng(0)
    x = np.cumsum(rng.normal(0, 0.3, (3000, 4)), axis=0)
    y = 1e6 + x + rng.standard_normal(x.shape)
    optimum = np.sqrt((np.sqrt(0.3**4 + 4 * 0.3**2) - 0.3**2) / 2)
    fitted, hindsight = rmse(fitted_trend(y) - 1e6, x), rmse(hindsight_trend(y, x + 1e6) - 1e6, x)
    assert 0.97 * optimum < hindsight <= fitted < 1.04 * optimum


def test_autoregression_learns_a_fast_oscillation():
    x = 4 * np.sin(1.1 * np.arange(2000))[:, None]
    y = x + np.random.default_rng(0).standard_normal(x.shape)
    assert (
        rmse(autoregression(1.0).filter(y).value[500:], x[500:])
        < 0.4
        < 0.9
        < rmse(fitted_trend(y), x)
    )


@pytest.mark.parametrize("build", [filters.trend, lambda _: filters.autoregression([1.0, 1.0])])
def test_yardsticks_stream_through_gaps_with_an_honest_band(build):
    rng = np.random.default_rng(1)
    x = 5e6 + 4 * np.sin(np.arange(800)[:, None] * [0.05, 0.1])
    y = x + rng.standard_normal(x.shape)
    yardstick = build(y)
    y[rng.random(y.shape) < 0.1], y[:3, 1] = np.nan, np.nan
    found, state, rows = yardstick.filter(y), yardstick.init(2), []
    assert np.isnan(found.value[:3, 1]).all()
    later = jax.tree.map(lambda z: z[100:], found)
    assert rmse(later.value, x[100:]) < 0.7
    assert 0.7 < coverage(later, x[100:]) < 0.9
    for row in y[:30]:
        state, estimate = yardstick.step(state, row)
        rows.append(estimate.upper)
    np.testing.assert_allclose(rows, found.upper[:30], rtol=1e-12)


def test_the_trend_filter_of_a_record_gives_its_fitted_trend():
    y = np.cumsum(np.random.default_rng(2).standard_normal((200, 2)), axis=0)
    np.testing.assert_allclose(filters.trend(y).filter(y).value, fitted_trend(y), atol=1e-3)
