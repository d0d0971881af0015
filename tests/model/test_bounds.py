"""A reading far outside the bounds is no reading. One that noise has carried outside still is."""

import io
import sys

import jax
import numpy as np
import pandas as pd
import pytest

from filterfm_jax.cli.main import main

NOISE = np.random.default_rng(0).standard_normal(400)
ROOM = 21 + np.sin(np.arange(400) / 40) + 0.1 * NOISE


def spoilt(rows, value):
    y = ROOM.copy()
    y[rows] = value
    return y


@pytest.mark.parametrize("call", ["filter", "smooth"])
@pytest.mark.parametrize(
    ("rows", "value", "bounds"),
    [
        ([0, 1, 3, 200], 85, (-20, 60)),
        (slice(100, 300), -127, (-20, 60)),
        (slice(0, None, 2), 85, (None, 60)),
        ([7, 150, 151], -9999, (0, None)),
    ],
)
def test_a_reading_far_outside_is_none_and_has_failed(model, call, rows, value, bounds):
    estimate = getattr(model, call)
    found = estimate(spoilt(rows, value), bounds=bounds, health=True)
    expected = estimate(spoilt(rows, np.nan), bounds=bounds, health=True)
    np.testing.assert_array_equal(found.value, expected.value)
    np.testing.assert_array_equal(found.health, np.where(expected.health == 9, 4, expected.health))
    assert set(found.fault[rows]) == {"bounds"}


@pytest.mark.parametrize("bounds", [(0, 1), (0, None)])
def test_noise_about_a_bound_is_kept(model, bounds):
    """Without the readings below it, the estimate would be 0.24 too high."""
    found = model.filter(0.3 * NOISE, bounds=bounds, health=True)
    assert (found.fault[10:] == "bounds").mean() < 0.01
    assert found.value[10:].mean() < 0.06


def test_a_sensor_that_rests_just_below_zero_reads_zero(model):
    assert (model.filter(np.full(50, -1.0), bounds=(0, None)).value == 0).all()


def test_steps_traced_calls_files_and_live_streams_agree(model, tmp_path, capsys, monkeypatch):
    y, bounds = spoilt([0, 30, 31], 85)[:60], (-20, 60)
    expected, state = model.filter(y, bounds=bounds).value, model.init(1, bounds=bounds)
    assert np.isnan(expected[0]) and expected[1:].max() < 23
    for row, value in zip(y, expected, strict=True):
        state, now = model.step(state, row)
        np.testing.assert_allclose(now.value, value, atol=1e-4)
    traced = jax.jit(lambda y: model.filter(y, bounds=bounds).value)(y)
    np.testing.assert_allclose(traced, expected, atol=1e-3)
    pd.DataFrame({"t": range(60), "a": y}).to_csv(source := tmp_path / "in.csv", index=False)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(source.read_bytes())))
    for given in (str(source), "-"):
        assert main(["filter", given, "--bounds", "a=-20:60", "--health"]) == 0
        found = pd.read_csv(io.StringIO(capsys.readouterr().out))
        np.testing.assert_allclose(found["a_est"], expected, atol=1e-3)
        assert list(found.index[found["a_health"] == 4]) == [0, 30, 31]
