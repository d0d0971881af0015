"""Faults are caught, named and blamed on the right channel, and ordinary changes are not."""

import io
import sys

import numpy as np
import pandas as pd
import pytest

from experiments.health import FAULTS, ROWS
from filterfm_jax.cli.main import main

RNG, T = np.random.default_rng(0), np.arange(1000)
WEATHER = np.sin(T / 15) + np.cumsum(0.05 * RNG.standard_normal(1000))
LOG = WEATHER[:, None] * [1, 0.8, -1.3] + [20, 3, 50] + 0.03 * RNG.standard_normal((1000, 3))
FIRST = 800


def faulty(name, channel=1):
    y, part = LOG.copy(), slice(FIRST, FIRST + ROWS)
    y[part, channel] = FAULTS[name](y[part, channel], LOG[:, channel].std())
    return y


def flags(estimate):
    return np.isin(estimate.health, (3, 4))


@pytest.mark.parametrize("name", ["stuck", "spike", "offset", "drift", "noisy"])
def test_a_fault_is_named_blamed_and_ends(model, name):
    found = model.filter(faulty(name), health=True)
    assert name in found.fault[FIRST : FIRST + ROWS, 1]
    assert name == "spike" or flags(found)[FIRST + ROWS - 10 : FIRST + ROWS, 1].all()
    assert not flags(found)[:FIRST].any()
    assert not flags(found)[:, [0, 2]].any()
    assert not flags(found)[FIRST + 3 * ROWS :].any()


def test_codes_are_qartods(model):
    y = faulty("stuck")
    y[500, 0] = np.nan
    codes = model.filter(y, health=True).health
    assert (codes[0, 0], codes[499, 0], codes[500, 0], codes[FIRST + 40, 1]) == (2, 1, 9, 4)


def test_a_night_of_zeros_a_setpoint_and_a_coarse_converter_are_no_faults(model):
    sun = np.maximum(np.sin(2 * np.pi * T / 96), 0) * (1 + 0.02 * RNG.standard_normal(1000))
    for y in (sun, 17 + 4.0 * (T // 70 % 2), np.round(2 * np.sin(T / 60) + LOG[:, 0] - WEATHER)):
        assert flags(model.filter(y, health=True))[200:].sum() == 0


def test_a_change_that_an_input_or_the_others_explain_is_no_fault(model):
    pump = np.repeat(RNG.uniform(0, 1, 20), 50) + 3 * (T >= FIRST)
    y = LOG + 2 * pump[:, None] * [0, 1, 0]
    assert flags(model.filter(y, health=True))[FIRST, 1]
    assert not flags(model.filter(y, inputs=pump, health=True))[FIRST:].any()
    assert not flags(model.filter(LOG + (T >= FIRST)[:, None] * [2, 1.6, -2.6], health=True)).any()


def pump(kind, rows=3000):
    """Its current, which is noisier while it runs, and the rows at which it switches."""
    rng, stay = np.random.default_rng(1), 15 if kind == "seldom" else 1
    run = np.repeat(np.arange(60), stay * rng.integers(80, 160, 60))[: rows * min(stay, 3)]
    x = run % 2 * (rng.uniform(5, 15, 60)[run] if kind == "any speed" else 12.0)
    edges = np.flatnonzero(np.diff(run)) + 1
    x[edges] *= rng.uniform(1.3, 2, len(edges)) if kind == "inrush" else 1
    return x + np.where(x, 0.3, 0.02) * rng.standard_normal(len(x)), edges


@pytest.mark.parametrize("kind", ["plain", "seldom", "any speed", "inrush"])
def test_a_pumps_switching_is_learned_and_its_spikes_still_show(model, kind):
    y, edges = pump(kind)
    y[spike := edges[-2] + 40] += 30
    found = model.filter(y, health=True)
    assert found.fault[spike] == "spike"
    assert flags(found)[edges].sum() <= (3 if kind == "any speed" else 1) < len(edges)
    assert flags(found).mean() < 0.01


def test_a_spike_between_a_pumps_two_levels_shows_also_in_a_stream(model):
    y, edges = pump("plain", 1500)
    y[spike := edges[-2] + 40] = 6
    state, found = model.init(1, health=True), []
    for piece in np.array_split(y, 23):
        state, part = model.advance(state, piece)
        found += list(part.fault)
    assert found == list(model.filter(y, health=True).fault)
    assert found[spike] == "spike"


def test_frames_files_and_live_streams_agree_and_count(model, tmp_path, capsys, monkeypatch):
    frame = pd.DataFrame(faulty("stuck")[600:900], columns=list("abc")).assign(t=T[:300] / 2)
    frame.to_csv(source := tmp_path / "in.csv", index=False)
    expected = model.filter_frame(frame, health=True)
    assert (stuck := (expected["b_fault"] == "stuck").sum()) > 30
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(source.read_bytes())))
    for given in ([str(source), "--plot", str(tmp_path / "plot.svg")], ["-"]):
        assert main(["filter", *given, "--health"]) == 0
        printed = capsys.readouterr()
        found = pd.read_csv(io.StringIO(printed.out), keep_default_na=False)
        pd.testing.assert_frame_equal(found.iloc[:, -6:], expected.iloc[:, -6:])
        assert f"b {stuck} stuck" in printed.err
    assert "stuck" in (tmp_path / "plot.svg").read_text()
