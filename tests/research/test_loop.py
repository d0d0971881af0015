"""The loop's handling of faults, on a task that is only a straight-line fit."""

import dataclasses
import json
import resource
import signal

import jax.numpy as jnp
import numpy as np
import pytest

from configs import main
from filterfm_jax.research.training import loop
from filterfm_jax.research.training.step import learning_rate

pytestmark = pytest.mark.slow

CONFIG = dataclasses.replace(
    main.smoke(), learning_rate=0.1, checkpoint_every=5, log_every=1, max_skipped=4, patience=2
)


@dataclasses.dataclass
class Fit:
    poisoned: range = range(0)
    validation_target: float = 1.0
    total_steps: int = 30
    validate_every: int = 5
    exported: object = None
    frozen_params: dict = dataclasses.field(default_factory=dict)

    def describe(self):
        return {}

    def prepare(self):
        pass

    def init_params(self, key):
        return {"w": jnp.zeros(20_000)}

    def batch(self, step, rows):
        wobble = np.random.default_rng(step).normal(1, 0.1, (len(rows), 20_000))
        return {"x": np.float32(np.nan if step in self.poisoned else 1) * wobble.astype(np.float32)}

    def validation_batches(self, rows):
        yield {"x": np.full((len(rows), 1), self.validation_target, np.float32)}

    def loss(self, params, batch):
        return {"loss": jnp.mean((params["w"] - batch["x"]) ** 2)}

    def score(self, params, batch):
        return jnp.array([self.loss(params, batch)["loss"], 1])

    def export(self, params, folder):
        self.exported = params["w"].mean()


def saved_steps(folder):
    return sorted(int(p.name) for p in (folder / "checkpoints").iterdir() if p.name.isdigit())


def test_non_finite_steps_are_skipped_and_counted(tmp_path):
    task = Fit(poisoned=range(6, 9))
    loop.train(CONFIG, task, tmp_path)
    records = list(map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines()))
    steps = [record for record in records if "loss" in record]
    assert [record["step"] for record in steps if record["loss"] is None] == [7, 8, 9]
    assert steps[-1]["skipped"] == 3
    assert task.exported == pytest.approx(1, abs=0.1)


def test_a_run_of_non_finite_steps_stops_with_the_last_good_checkpoint(tmp_path):
    with pytest.raises(FloatingPointError, match="not finite for 4 steps in a row, up to step 12"):
        loop.train(CONFIG, Fit(poisoned=range(8, 30)), tmp_path)
    assert saved_steps(tmp_path) == [5]


def test_training_stops_early_and_keeps_the_best_model(tmp_path):
    task = Fit(validation_target=0.4)
    assert loop.train(CONFIG, task, tmp_path).step == 15
    assert task.exported == pytest.approx(0.48, abs=0.05)


def test_a_failed_write_is_a_clear_error_and_the_run_resumes(tmp_path):
    loop.train(CONFIG, Fit(total_steps=5), tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        with pytest.raises(OSError, match="Could not write the checkpoint of step 10"):
            loop.train(CONFIG, Fit(total_steps=10), tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert saved_steps(tmp_path) == [5]
    loop.train(CONFIG, Fit(total_steps=10), tmp_path)
    assert saved_steps(tmp_path) == [5, 10]


def test_the_schedule_starts_again_at_each_restart_and_follows_a_time_limit():
    config = dataclasses.replace(
        CONFIG, steps=30, restarts=(10,), schedule="linear", final_learning_rate=0
    )
    rates = [learning_rate(config, step, 30, 0) for step in (0, 5, 10, 25)]
    np.testing.assert_allclose(rates, [0.1, 0.05, 0.1, 0.025], rtol=1e-6)
    timed = dataclasses.replace(config, max_seconds=100)
    assert learning_rate(timed, 0, 30, 90) == pytest.approx(0.01)


def test_a_run_may_begin_late_and_end_on_time(tmp_path):
    config = dataclasses.replace(
        CONFIG, steps=10**6, first_step=500, max_seconds=1, checkpoint_every=10**6
    )
    task = Fit(total_steps=10**6, validate_every=10**6)
    progress = loop.train(config, task, tmp_path)
    assert json.loads((tmp_path / "metrics.jsonl").read_text().split("\n")[0])["step"] == 501
    assert progress.stepping_seconds >= 1
    assert progress.step < 10**6
    assert task.exported is not None
