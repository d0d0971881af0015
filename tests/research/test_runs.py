"""The training command, as a user runs it, on the smallest run that exercises everything."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from forked import ROOT, Training

import filterfm_jax as ffm
from configs import main
from filterfm_jax.research.training import plan

pytestmark = pytest.mark.slow

# Without the other tests' older emitters: under them, this model's one-device run goes astray.
QUICK_TO_COMPILE = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_backend_optimization_level=0"}
TINY = {
    "model.window": 20,
    "model.patch_length": 10,
    "model.summary_layers": 1,
    "model.variable_interaction": False,
    "model.intra_interaction": False,
    "model.cross_scale": False,
    "buckets": "(24,)",
    "batch_size": 8,
    "steps": 24,
    "validate_every": 12,
    "checkpoint_every": 4,
    "log_every": 1,
}


def start(workdir, *flags, devices=1, **settings):
    overrides = [f"--config.{key}={value}" for key, value in {**TINY, **settings}.items()]
    given = "--config=configs/main.py:smoke", f"--workdir={workdir}", *overrides, *flags
    return Training(*given, devices=devices, **QUICK_TO_COMPILE)


def finish(process, status=0):
    out, err = process.printed()
    assert process.exitcode == status, err
    assert "Traceback" not in err
    return out + err


def logged(workdir, name="loss"):
    lines = (workdir / "metrics.jsonl").read_text().splitlines()
    return [record[name] for record in map(json.loads, lines) if name in record]


def interrupt(process, number, once):
    while not once():
        assert process.is_alive(), process.printed()
        time.sleep(0.005)
    os.kill(process.pid, number)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    plan.make_task(main.smoke()).prepare()  # The corpus compiles faster under the usual flags.
    workdir = tmp_path_factory.mktemp("reference")
    finish(start(workdir))
    return workdir


def test_a_run_learns_and_exports_a_model_that_keeps_to_its_protocol(reference):
    losses = logged(reference)
    assert len(losses) == 24
    assert np.mean(losses[-4:]) < 0.95 * np.mean(losses[:4])
    with pytest.raises(ValueError, match="not causal"):
        ffm.load(reference / "model").filter(np.ones((20, 3)))


def test_kill_during_a_save_then_sigterm_end_with_the_same_weights(reference, tmp_path):
    killed = start(tmp_path)
    interrupt(killed, signal.SIGKILL, lambda: any(tmp_path.glob("checkpoints/8*")))
    finish(killed, -signal.SIGKILL)
    stopped = start(tmp_path)
    interrupt(stopped, signal.SIGTERM, (tmp_path / "model").exists)
    assert "the same command resumes" in finish(stopped)
    assert "Resuming from step 1" in finish(start(tmp_path))
    assert logged(tmp_path) == logged(reference)
    assert ffm.load(tmp_path / "model").fingerprint == ffm.load(reference / "model").fingerprint


def test_four_devices_agree_and_their_checkpoint_restores_on_one(reference, tmp_path):
    process = start(tmp_path, devices=4, batch_size=5, accumulation=2, remat=True)
    interrupt(process, signal.SIGTERM, (tmp_path / "model").exists)
    assert "batch_size rounded up from 5 to 8" in finish(process)
    assert "Resuming from step 1" in finish(start(tmp_path))
    np.testing.assert_allclose(logged(tmp_path), logged(reference), rtol=2e-3)


def test_two_processes_agree(reference, tmp_path):
    if len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2:
        pytest.skip("needs two cores that can be pinned")
    assert "2 process(es)" in finish(start(tmp_path, cpu_workers=2))
    np.testing.assert_allclose(logged(tmp_path), logged(reference), rtol=2e-3)
    np.testing.assert_allclose(*(logged(d, "validation") for d in (tmp_path, reference)), rtol=2e-3)


def test_sigterm_before_the_first_step_of_a_distributed_run_is_not_lost():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    program = """
import runpy, signal
from filterfm_jax.research.training.paper_task import PaperTask
PaperTask.describe = lambda self: signal.raise_signal(signal.SIGTERM) or {}
runpy.run_module("experiments.train", run_name="__main__")
"""
    flags = f"--coordinator={address} --num_processes=1 --process_id=0 --dry_run".split()
    command = [sys.executable, "-c", program, "--config=configs/main.py:smoke", *flags]
    assert subprocess.run(command, cwd=ROOT, check=False).returncode == -signal.SIGTERM


def test_a_changed_config_is_refused_and_destroys_nothing(reference):
    before = {path: path.stat().st_mtime_ns for path in reference.rglob("*")}
    assert "learning_rate was 0.003 and is now 0.5" in finish(
        start(reference, learning_rate=0.5), 1
    )
    assert {path: path.stat().st_mtime_ns for path in reference.rglob("*")} == before


def test_dry_run_and_mistakes_do_no_work(reference, tmp_path):
    printed = start(tmp_path / "run", "--dry_run").printed()[0]
    params = ffm.load(reference / "model").params
    assert json.loads(printed)["parameters"] == sum(x.size for x in jax.tree.leaves(params))
    assert "learning_rte" in finish(start(tmp_path / "run", learning_rte=1), 1)
    assert not (tmp_path / "run").exists()
