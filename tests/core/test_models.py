"""What holds for the two models by their design, whatever their weights."""

import dataclasses

import jax
import numpy as np
import pytest
import rough
from scipy import signal

from filterfm_jax.core.config import MICRO, CoreConfig
from filterfm_jax.core.predictors.autoregression import Autoregression
from filterfm_jax.core.predictors.stacking import Stacking
from filterfm_jax.store.settings import to_dict


def test_the_defaults_are_the_shipped_models(model, micro):
    assert (model.config, micro.config) == (CoreConfig(), MICRO)


def test_micro_is_small(micro):
    assert sum(x.size for x in jax.tree.leaves(micro.params)) <= 20_000
    for channels in (1, 40):
        assert micro.init(channels).parts["core"].nbytes <= 2000 * channels


def test_micro_takes_each_channel_alone(micro):
    _, y, given = rough.stream(3, 300, 3)
    together = micro.filter(y, times=given["times"]).value
    for channel in range(3):
        alone = micro.filter(y[:, channel], times=given["times"]).value
        np.testing.assert_allclose(alone, together[:, channel], rtol=0, atol=1e-3)


@pytest.mark.parametrize("size", [0.1, 3, 1e3])
@pytest.mark.parametrize("seed", range(4))
def test_any_weights_give_a_finite_estimate_near_the_range_so_far(either, size, seed):
    """A prediction may leave the range by a share of it, and by a few times the noise."""
    _, y, given = rough.stream(seed, 1000, 3)
    y[0], y[600:800] = rough.OFFSET, np.nan
    found = rough.shaken(either, size, seed).filter(y, times=given["times"])
    assert np.isfinite([found.value, found.lower, found.upper, found.rate, found.noise]).all()
    low, high = np.fmin.accumulate(y), np.fmax.accumulate(y)
    assert (np.abs(found.value - (low + high) / 2) <= 4 * (high - low) + 1e-6).all()
    assert np.nanmax(np.abs(found.value - y)) > 0.1  # It is not just the reading.


def test_a_bandwidth_is_a_butterworth_filter_after_the_estimate(micro):
    times = np.arange(600) / 100
    y = np.sin(2 * np.pi * times) + 0.3 * np.sin(2 * np.pi * 9 * times)
    free, limited = (micro.filter(y, times=times, bandwidth=x).value for x in (None, 3))
    expected = signal.lsim(signal.butter(2, 2 * np.pi * 3, analog=True), free, times)[1]
    np.testing.assert_allclose(limited[100:], expected[100:], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": 0}, "hidden must be at least 1"),
        ({"encoder": ()}, "encoder must be a list of widths"),
        ({"predictors": (Stacking(), Autoregression())}, "regressions last"),
    ],
)
def test_impossible_settings_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(CoreConfig(), **change)


def test_a_config_names_predictors_and_can_import_none():
    with pytest.raises(ValueError, match=r"no predictor 'os\.system'.*Autoregression"):
        CoreConfig.from_dict(to_dict(MICRO) | {"predictors": [{"name": "os.system"}]})
