import numpy as np

from filterfm_jax.evaluation.metrics import rmse
from filterfm_jax.filters.autoregressive import autoregression
from filterfm_jax.filters.trend import fitted_trend, hindsight_trend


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
    assert rmse(autoregression(y, 1.0)[500:], x[500:]) < 0.4 < 0.9 < rmse(fitted_trend(y), x)
