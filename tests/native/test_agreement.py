"""The C core and JAX give one answer.

Each model and shape costs JAX a compilation, so nearly all is done on three channels with times.
Options and weights cost none.
"""

import copy
import dataclasses

import numpy as np
import pytest
import rough

from filterfm_jax.model.recording import Recording
from filterfm_jax.stages.protocol import CORE_FIELDS

pytestmark = pytest.mark.slow

OPTIONS = {
    "angles": [0, 2],
    "max_rate": [np.nan, 3, 1],
    "on_change": [1],
    "bandwidth": [0.1, np.nan, 0.003],
    "tones": [0.05, 0.31],
    "steadiness": 0.7,
    "expect_outliers": True,
    "keep_outliers": True,
    "period": 0.8,
}


def in_jax(model):
    return dataclasses.replace(model, jax_only=True)


def inputs_of(model):
    return 0 if "micro" in model.kinds else 1


def share_that_agrees(model, y, unit=1, **given):
    """For each of the core's fields, to a hundredth of the noise, which is one `unit`."""
    assert (model.backend, in_jax(model).backend) == ("native", "jax")
    ours, theirs = (
        np.array(Recording.checked(x, y, **given).filtered(whole=True)[: len(CORE_FIELDS)])
        for x in (model, in_jax(model))
    )
    np.testing.assert_array_equal(np.isnan(ours), np.isnan(theirs))
    sizeless = np.isin(CORE_FIELDS, ["surprise", "rejected", "repeat", "noise_time", "period"])
    levels = np.isin(CORE_FIELDS, ["value", "lower", "upper", "prior"])[:, None, None, None]
    slack = 0.01 * (np.where(sizeless, 1, unit)[:, None, None, None] + ~levels * np.abs(theirs))
    return np.mean(~(np.abs(ours - theirs) > slack), axis=(1, 2, 3))


def assert_agreement(model, seeds, steps, channels=3, inputs=None, **told):
    """A reading at the very edge of a threshold may fall on either side of it."""
    inputs = inputs_of(model) if inputs is None else inputs
    streams = (rough.stream(seed, steps, channels, inputs) for seed in range(seeds))
    shares = np.mean([share_that_agrees(model, y, **given, **told) for _, y, given in streams], 0)
    assert shares.min() > 0.995, dict(zip(CORE_FIELDS, shares, strict=True))


def test_rough_streams_give_one_answer(either):
    assert_agreement(either, 18, 400)


def test_they_do_under_weights_that_heed_every_feature(either):
    assert_agreement(rough.shaken(either, 0.02), 6, 300)


def test_they_do_once_the_long_memory_is_full(model):
    assert_agreement(model, 1, 4600)


def test_they_do_in_a_series_that_is_split_into_groups_and_has_many_inputs(model):
    assert_agreement(model, 2, 60, channels=131, inputs=5)


@pytest.mark.parametrize("name", OPTIONS)
def test_they_do_with_each_option(model, name):
    assert_agreement(model, 4, 300, **{name: OPTIONS[name]})


def test_slow_sensors_nights_and_long_gaps_give_one_answer(either):
    """The learned predictors amplify rounding here, so C in another unit sets the yardstick."""
    rows, noise = np.arange(500), np.random.default_rng(0).standard_normal((3, 500))
    held = (10 * np.sin(rows / 40) + noise[1])[rows // 6 * 6]
    days = np.maximum(np.sin(rows / 20), 0) * (100 + np.cumsum(noise[2]))
    patchy = np.where(abs(rows - 380) < 70, np.nan, 10 * np.sin(rows / 50) + noise[0])
    given = {"inputs": np.ones((500, inputs_of(either))), "times": rows + 1e4 * (rows > 200)}
    y = np.column_stack([held, days, patchy])

    def band(model, unit=1):
        found = model.filter(unit * y, **given)
        return np.stack([found.lower, found.value, found.upper]) / unit

    others = band(in_jax(either)), *(band(either, unit) for unit in (0.9, 1.3, 7.1))
    apart, *by_rounding = np.mean(~(np.abs(others - band(either)) < 0.01), axis=(1, 2, 3))
    assert apart < 2 * max(by_rounding) + 0.01


@pytest.mark.parametrize("unit", [1e-33, 1e-20, 1e20, 1e36])
def test_extreme_sizes_give_one_answer(either, unit):
    _, y, given = rough.stream(1, 200, 3, inputs_of(either))
    given = {k: x if k == "times" else unit * x for k, x in given.items()}
    assert share_that_agrees(either, unit * (y - rough.OFFSET), unit, **given).min() > 0.99


def test_evenly_spaced_series_are_taken_side_by_side(micro):
    y = np.array([rough.stream(seed, 200, 2)[1] for seed in range(2)])
    assert share_that_agrees(micro, y).min() > 0.995


@pytest.mark.parametrize("cut", [1, 15, 16, 130])
def test_a_state_carries_on_in_the_other_back_end(either, cut, tmp_path):
    """The cuts fall before and after the memory's search."""
    _, y, given = rough.stream(1, 200, 3, count := inputs_of(either))
    u = given.get("inputs", y[:, :0])
    whole = either.filter(y, inputs=u, steadiness=0.3).value
    for first, second in ((either, in_jax(either)), (in_jax(either), either)):
        state = first.init(3, num_inputs=count, steadiness=0.3)
        state = first.advance(state, y[:cut], inputs=u[:cut])[0]
        first.save_state(state, tmp_path / "state")
        for moved in (state, second.load_state(tmp_path / "state"), copy.deepcopy(state)):
            found = second.advance(moved, y[cut:], inputs=u[cut:])[1].value
            np.testing.assert_allclose(found, whole[cut:], rtol=0, atol=0.01)
