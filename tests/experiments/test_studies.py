"""The experiments' entry points, in this process, on their smoke settings or smaller ones."""

import dataclasses
import importlib
import json
import types

import jax
import pytest
import tiny

import filterfm_jax as ffm
from configs import main
from configs.studies import PAPERS
from experiments import launch
from experiments.studies import cells
from experiments.studies.ledger import Ledger, average_and_wins, shown
from filterfm_jax.store.settings import from_dict

pytestmark = pytest.mark.slow

PLUGIN = """
import dataclasses
import filterfm_jax as ffm

def loud():
    return dataclasses.replace(ffm.systems.get("selkov"), noise_var=0.1)

def lost(system):
    return ffm.filters.ekf(dataclasses.replace(system.model, transition=lambda x: x / 0))
"""
TINY = {"summary_layers": 1, "patch_length": 50, "intra_interaction": False}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # One tiny run leaves memory enough.

    def run(name, **changes):
        config = importlib.import_module(f"configs.{name}").get_config("smoke")
        key = "base" if name == "scaling" else "paper"
        config[key].model.update(TINY)
        config[key].steps = 4
        config.update_from_flattened_dict(changes)
        monkeypatch.setattr(launch, "CONFIG", types.SimpleNamespace(value=config))
        monkeypatch.setattr(launch, "workdir", lambda: tmp_path / name)
        importlib.import_module(f"experiments.{name}").main()
        found = json.loads((tmp_path / name / "results.json").read_text())["cells"]
        assert all(c["protocol"] in ("oracle", "causal") for c in found)
        assert all(c["setting"] in ("paper", "tuned") for c in found)
        return found

    return run


@pytest.mark.parametrize("variant", ["", "cpu", "smoke"])
@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, "Study") for name in ("benchmark", "zero_shot", "ocer", "interpret")]
    + [(name, name.title()) for name in ("ablation", "scaling", "departures", "runtime")],
)
def test_every_recipe_survives_the_trip_through_flags(name, kind, variant):
    settings = importlib.import_module("experiments.studies.settings")
    config = importlib.import_module(f"configs.{name}").get_config(variant)
    assert type(from_dict(getattr(settings, kind), config.to_dict())).__name__ == kind


def test_benchmark_takes_plugins_shows_divergence_and_skips_what_is_done(
    run, tmp_path, monkeypatch
):
    (tmp_path / "own_plugin.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    methods = ("raw", "trend", "ekf", "own_plugin:lost")
    changes = {"systems": ("selkov", "own_plugin:loud"), "methods": methods}
    found = {(c["system"], c["method"]): c for c in run("benchmark", **changes)}
    assert found["own_plugin:loud", "raw"]["rmse"] == pytest.approx(0.1**0.5, rel=0.06)
    assert found["selkov", "raw"]["standard_error"] == pytest.approx(0.0316 / 3200**0.5, rel=0.8)
    assert found["selkov", "ekf"]["rmse"] == pytest.approx(0.016, rel=0.08)
    assert "| diverged | diverged |" in (tmp_path / "benchmark" / "results.md").read_text()

    monkeypatch.setattr(cells, "scored", None)
    assert run("benchmark", **changes) == list(found.values())


def test_ocer_scales_the_noise_but_not_what_the_filter_assumes(run):
    raw, loud_raw, ekf, loud_ekf = run("ocer", methods=("raw", "ekf"), systems=("hopf",))
    assert loud_raw["rmse"] == pytest.approx(10 * raw["rmse"], rel=1e-3)
    assert loud_ekf["coverage"] < 0.3 < 0.7 < ekf["coverage"]


def test_the_paper_model_experiments_share_one_run(run, tmp_path):
    data = {"paper.data.systems": ("hopf",)}
    (full,) = run("ablation", switches=(), **data)
    trend, oracle = run("zero_shot", methods=("trend", "paper_oracle"), checkpoint="train", **data)
    assert oracle["raw_mean"] == full["unseen_raw_mean"]
    assert oracle["minutes"] == full["minutes"]
    assert trend["normalised_mean"] < 0.5
    (maps,) = run("interpret", systems=("hopf",), checkpoint="train", **data)
    assert [sum(row) for row in maps["attention"][0]] == pytest.approx([1] * 4, abs=1e-3)
    assert maps["attention"][0][0][1:] == [0, 0, 0]
    assert len(list(tmp_path.glob("*/*.png"))) == 6


def test_a_checkpoint_is_scored_only_on_the_statistics_that_it_was_trained_on(run, tmp_path):
    network = dataclasses.replace(main.smoke().model, **TINY, normalisation="running")
    ffm.Model(tiny.random_params(network), network, "").save(tmp_path / "mine")
    changes = {"methods": PAPERS, "systems": ("hopf",), "checkpoint": str(tmp_path / "mine")}
    oracle, causal, fixed = run("benchmark", **changes)
    assert "rmse" not in oracle | fixed
    assert causal["checkpoint"] == ffm.load(tmp_path / "mine").fingerprint


def test_the_average_skips_missing_systems_and_wins_are_by_system():
    table = {"a": {"x": {"rmse": 1.0}, "y": {"rmse": 4.0}}, "b": {"x": {}, "y": {"rmse": 3.0}}}
    assert [average_and_wins(table, name) for name in "ab"] == [("2.50", 1), ("3.00", 1)]


def test_changed_settings_are_worked_out_anew_and_the_old_cell_is_kept(tmp_path):
    for setting in (1, 2):
        ledger = Ledger(tmp_path)
        cell = ledger.cell({"name": "a"}, setting, lambda s=setting: {"rmse": 0.5 * s})
        ledger.finish("")
    assert shown(cell, "rmse") == "1.00"
    assert Ledger(tmp_path).cell({"name": "a"}, 1, None)["rmse"] == 0.5
