"""The GPU command on a CPU, without the packages that a GPU machine may lack."""

import dataclasses
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import filterfm_jax as ffm
from configs import gpu
from experiments.gpu.padded import Padded
from experiments.gpu.resident import ResidentTask
from experiments.studies import paper_model
from filterfm_jax.paper import network as paper
from filterfm_jax.research.training import plan

pytestmark = pytest.mark.slow

ABSENT = ("ml_collections", "dysts", "openpyxl", "matplotlib")
PROGRAM = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({ABSENT}))
runpy.run_module("experiments.gpu", run_name="__main__")
"""


def start(folder, *flags):
    flags = "--config=configs/gpu.py:smoke", f"--workdir={folder / 'work'}", *flags
    shared = {"JAX_COMPILATION_CACHE_DIR": str(Path(os.environ["FILTERFM_CACHE"]) / "compiled")}
    env = {**os.environ, **shared, "FILTERFM_CACHE": str(folder / "cache")}
    with (folder / "log").open("w") as log:
        command, root = [sys.executable, "-c", PROGRAM, *flags], Path(__file__).parents[2]
        return subprocess.Popen(command, cwd=root, env=env, stdout=log, stderr=log)


def finished(folder, *flags):
    status = start(folder, *flags).wait(600)
    assert status == 0, (folder / "log").read_text()
    return (folder / "log").read_text(), json.loads((folder / "work/results.json").read_text())[
        "cells"
    ]


def test_it_stops_on_time_survives_a_kill_and_finishes_every_part(tmp_path):
    printed, cells = finished(tmp_path, "--config.time_limit=0")
    assert ("goes on from here" in printed, cells) == (True, [])

    process = start(tmp_path)
    while not any(tmp_path.glob("work/oracle/checkpoints/30*")):
        assert process.poll() is None, (tmp_path / "log").read_text()
        time.sleep(0.005)
    process.kill()
    process.wait()
    before = json.loads((tmp_path / "work/results.json").read_text())["cells"]
    assert [cell["part"] for cell in before] == ["agreement", "inference", "training speed"]
    assert all(found["agrees"] for found in before[0]["filters"].values())
    assert min(before[1]["milliseconds"].values()) > 0

    *_, early = finished(tmp_path, "--score")[1]
    assert early["steps"] in (20, 30)
    printed, cells = finished(tmp_path)
    assert re.search("Resuming from step [23]0.*Everything is finished", printed, re.S)
    assert cells[:3] == before
    oracle, causal = cells[-2:]
    assert [(x["protocol"], x["steps"]) for x in (oracle, causal)] == [
        ("oracle", 60),
        ("causal", 60),
    ]
    assert causal["zero_shot"]["raw_mean"] < early["zero_shot"]["raw_mean"]
    assert oracle["device"].startswith("cpu")


def test_the_resident_corpus_gives_the_plain_tasks_loss():
    config, key = gpu.smoke().train, jax.random.key(0)
    plain, resident = plan.make_task(config), ResidentTask(config, config.model, config.data)
    losses = [
        jax.jit(task.loss)(task.init_params(key) | task.frozen_params, task.batch(5, range(2)))
        for task in (plain, resident)
    ]
    assert float(losses[0]["loss"]) == pytest.approx(float(losses[1]["loss"]), rel=1e-5)


@pytest.mark.parametrize("normalisation", ["oracle", "running"])
def test_padding_changes_no_estimate(normalisation):
    network = dataclasses.replace(gpu.smoke().train.model, normalisation=normalisation)
    params = paper.init_params(network, jax.random.key(0))
    y, x = np.random.default_rng(0).normal(size=(2, 3, 40, 2)).astype(np.float32)
    found = Padded(network, params, (4,), 2, normalisation == "oracle")(y, x).value
    np.testing.assert_allclose(found, paper_model.estimator(network, params)(y, x).value, atol=1e-4)


def test_every_product_at_inference_is_in_full_float32_on_a_gpu():
    model = ffm.load(backend="jax")
    system, y = ffm.systems.get("pendulum"), np.zeros((20, 4), np.float32)
    network = dataclasses.replace(gpu.smoke().train.model, normalisation="running")
    papers = ffm.Model(paper.init_params(network, jax.random.key(0)), network, "")
    texts = []
    for subject in (model, papers, ffm.filters.ukf(system.model), ffm.filters.enkf(system.model)):
        texts.append(jax.jit(subject.filter).trace(y).lower(lowering_platforms=("cuda",)).as_text())
    for text in texts:
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert products
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert jax.config.jax_default_matmul_precision is None
