"""What was released keeps its answers, and what it stored still opens. See `record_format1.py`."""

import dataclasses
import io
import json
import shutil
from pathlib import Path

import calls
import jax
import numpy as np
import pandas as pd
import pytest
from calls import assert_pinned

import filterfm_jax as ffm
from configs import stored, studies
from experiments.studies.learned import training_config
from experiments.studies.ledger import Ledger
from filterfm_jax.cli.main import main
from filterfm_jax.legacy.predictors.outlier_gate import OutlierGate
from filterfm_jax.research.baselines.config import TABLE_2
from filterfm_jax.research.training import loop, plan
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.workdir import check_settings

pytestmark = pytest.mark.slow

STORED = Path(__file__).with_name("format1")
ANSWERS = dict(np.load(STORED / "answers.npz"))
Y, TIMES = calls.recording(3)
FINGERPRINT = "726fb74f1fa359af"  # Every stream state that `v1` saves names it.


def with_another_gate(config):
    front_end = dataclasses.replace(config.front_end, gate=OutlierGate(threshold=2.0))
    return dataclasses.replace(config, front_end=front_end)


@pytest.fixture(scope="module")
def v1():
    return ffm.load("v1")


@pytest.mark.parametrize(
    ("call", "channels"),
    [("filter", 12), ("options", 12), ("forecast", 12), ("step", 3), ("export", 1)],
)
def test_v1_keeps_its_answers(v1, call, channels):
    """Each count of channels compiles once for records, and once for steps."""
    assert_pinned(calls.answer(v1, call, channels), ANSWERS[f"{call}{channels}"])


@pytest.mark.parametrize("name", ["streaming", "tuned"])
def test_a_stored_model_and_its_stream_carry_on_and_can_be_stored_again(name, tmp_path):
    model, expected = ffm.load(STORED / name), ANSWERS[name]
    model.save_state(model.load_state(STORED / f"{name}.state"), tmp_path / "state")
    model.save(tmp_path / "model")
    assert ffm.load(tmp_path / "model").config == model.config
    state = ffm.load(tmp_path / "model").load_state(tmp_path / "state")
    for row in range(len(expected) // 2, len(expected)):
        state, estimate = model.step(state, Y[row])
        assert_pinned(calls.stacked(estimate), expected[row])


def test_a_stored_oracle_and_its_stream_open_but_run_causally_only_if_relabelled(tmp_path):
    model, expected = ffm.load(STORED / "paper"), ANSWERS["paper"]
    model.save_state(model.load_state(STORED / "paper.state"), tmp_path / "state")
    model.save(tmp_path / "model")
    assert ffm.load(tmp_path / "model").config == model.config
    state = ffm.load(tmp_path / "model").load_state(tmp_path / "state")
    with pytest.raises(ValueError, match="not causal"):
        model.step(state, Y[10])
    config = dataclasses.replace(model.config, normalisation="running")
    running = ffm.Model(model.params, config, model.fingerprint)
    for row in range(len(expected) // 2, len(expected)):
        state, estimate = running.step(state, Y[row])
        assert_pinned(calls.stacked(estimate), expected[row])


def test_the_default_carries_on_a_stream_that_v1_began(v1, tmp_path):
    newest = ffm.load()
    state = calls.stepped(v1, v1.init(3), 3, range(20))[0]
    newest.save_state(calls.stepped(newest, state, 3, range(20, 40))[0], tmp_path / "state")
    for path in (tmp_path / "state", STORED / "live.state", STORED.with_name("format2.state")):
        found = calls.stepped(newest, newest.load_state(path), 3, range(40, calls.STEPPED))[1]
        assert_pinned(found, ANSWERS["step3"][40:])
        with pytest.raises(
            ValueError, match=f"saved with weights .* has {ffm.load('v2').fingerprint}"
        ):
            ffm.load("v2").load_state(path)


def test_a_state_of_format_1_resumes_as_an_unbroken_stream(v1):
    clean = np.sin(np.arange(300)[:, None] * [0.05, 0.11, 0.3, 0.02] + 1)
    y = clean + 0.2 * np.random.default_rng(0).standard_normal(clean.shape)
    unbroken, resumed = (
        v1.stream(4),
        v1.stream(state=v1.load_state(STORED / "v1-after-150-rows.state")),
    )
    for row in y[:150]:
        unbroken.step(row)
    for row in y[150:]:
        assert_pinned(resumed.step(row).value, unbroken.step(row).value)


def test_the_command_resumes_a_stored_stream(tmp_path, monkeypatch, capsys):
    shutil.copy(STORED / "live.state", tmp_path)
    rows = pd.DataFrame(Y, TIMES, list("abc")).iloc[40 : calls.STEPPED].to_csv(index_label="t")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(rows.encode())))
    assert main(["filter", "-", "--state", str(tmp_path / "live.state")]) == 0
    printed = capsys.readouterr().out
    assert_pinned(pd.read_csv(io.StringIO(printed)).filter(like="_est"), ANSWERS["step3"][40:, :3])


def test_the_front_end_comes_from_the_file_and_is_in_the_fingerprint(v1, tmp_path):
    ffm.Model(v1.params, with_another_gate(v1.config), "").save(tmp_path / "other")
    other = ffm.load(tmp_path / "other")
    assert other.config.front_end.gate.threshold == 2
    assert other.fingerprint != v1.fingerprint == FINGERPRINT
    v1.save_state(v1.init(3), tmp_path / "state")
    for state in (tmp_path / "state", STORED / "live.state"):
        with pytest.raises(ValueError, match="was saved with weights"):
            other.load_state(state)


def test_the_shipped_config_leaves_no_setting_to_a_default(v1, tmp_path):
    v1.save(tmp_path)
    shipped = Path(ffm.__file__).parent / "model/weights/v1"
    ours, theirs = (json.loads((x / "config.json").read_text()) for x in (tmp_path, shipped))
    assert ours["network"] == theirs["network"]


@pytest.mark.parametrize("name", sorted(set(TABLE_2) - {"llmfilter"}))
def test_a_stored_baseline_keeps_its_answers(name):
    learning = dataclasses.replace(studies.smoke().learning, width_share=0.06)
    task = plan.make_task(training_config(name, ("selkov",), learning))
    found = task.load(STORED / name).filter(0.1 * np.sin(np.arange(60)[:, None] * [0.1, 0.2]))
    np.testing.assert_allclose(found.value, ANSWERS[name], atol=1e-4, rtol=1e-3)


def test_a_stored_run_is_restored_and_knows_its_front_end(tmp_path):
    shutil.unpack_archive(STORED / "run.zip", tmp_path)
    model = ffm.load(tmp_path / "model")
    config = TrainConfig.from_dict(stored.get_config(str(tmp_path)).to_dict())
    trainer = loop.Trainer(plan.make_task(config), loop.make_optimizer(config))
    state, progress = loop._start(config, trainer, loop.Workdir(tmp_path, config))
    assert progress.step == 4
    batch = trainer.task.batch(4, range(config.batch_size))
    assert jax.eval_shape(trainer.task.loss, state.params, batch)["loss"].shape == ()
    jax.tree.map(np.testing.assert_array_equal, state.params, model.params)
    with pytest.raises(ValueError, match=r"front_end.gate.threshold was 4.5 and is now 2"):
        check_settings(tmp_path, dataclasses.replace(config, model=with_another_gate(model.config)))


def test_stored_results_are_not_computed_again(tmp_path):
    shutil.copytree(STORED / "experiment", tmp_path, dirs_exist_ok=True)
    labels = {"method": "raw", "protocol": "causal", "setting": "tuned"}
    assert Ledger(tmp_path).cell(labels, [20], pytest.fail)["rmse"] == 2
