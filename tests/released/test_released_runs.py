"""Training runs of `v2` and `v3` go on as they would have. See `record_v3.py`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import filterfm_jax as ffm
from configs import stored
from filterfm_jax.research.training import loop, plan
from filterfm_jax.research.training.config import TrainConfig

pytestmark = pytest.mark.slow

STORED = Path(__file__).with_name("v3")


@pytest.mark.parametrize("name", ["v2", "v3"])
def test_a_stopped_run_resumes_with_the_same_losses(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "v2-model", "v2-model")
    shutil.unpack_archive(STORED / f"{name}-run.zip", "run")
    config = TrainConfig.from_dict(stored.get_config("run").to_dict() | {"log_every": 1})
    assert loop.train(config, plan.make_task(config), Path("run")).step == 3
    log = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    expected = np.load(STORED / "answers.npz")[f"{name} run"]
    np.testing.assert_allclose([x["loss"] for x in log if "loss" in x], expected, atol=0.01)
    assert ffm.load("run/model").config == config.model
