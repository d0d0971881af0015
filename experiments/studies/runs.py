"""Trained models. They are kept in the cache by their settings, so experiments share them."""

import dataclasses
import json
import sys
from pathlib import Path

import jax

from experiments.studies.ledger import Cell, digest
from filterfm_jax.process.caches import cache_root
from filterfm_jax.research.training import loop, plan, workdir
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.task import Task


@dataclasses.dataclass(frozen=True)
class Trained:
    task: Task
    model: Path
    progress: workdir.Progress

    @property
    def budget(self) -> Cell:
        return {"steps": self.progress.step, "minutes": self.progress.stepping_seconds / 60}

    @property
    def losses(self) -> list[tuple[int, float]]:
        lines = (self.model.parent / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
        return [
            (record["step"], record["loss"])
            for record in map(json.loads, lines)
            if "loss" in record
        ]


def trained(config: TrainConfig) -> Trained:
    """Trains or resumes `config` in this process, unless that is done."""
    jax.clear_caches()  # A few runs' programs would use up the memory maps that Linux allows.
    config = plan.fit_to_devices(
        config, jax.device_count(), plan.has_bfloat16(jax.local_devices()[0])
    )
    task, folder = plan.make_task(config), cache_root() / "runs" / digest(workdir.identity(config))
    progress = loop.train(config, task, folder)
    if not loop.finished(config, task, progress):
        sys.exit("Stopped while training; the same command goes on from here.")
    if progress.best_score is None:
        raise FloatingPointError("The validation error was never finite.")
    return Trained(task, folder / "model", progress)
