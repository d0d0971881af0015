"""How much of the machine training uses."""

import dataclasses
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from experiments.timing.flops import matmul_flops, peak_flops
from experiments.timing.stopwatch import Row, seconds
from filterfm_jax.research.training import plan
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.step import Trainer, make_optimizer
from filterfm_jax.research.training.task import Batch, Task


def _timings(workdir: Path) -> list[dict[str, float]]:
    log = workdir / "metrics.jsonl"
    lines = log.read_text(encoding="utf-8").split("\n")[:-1] if log.exists() else []
    return [record for record in map(json.loads, lines) if "seconds" in record]


def _fresh_timings() -> list[dict[str, float]]:
    """The first three log lines of the real command."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--config=configs/pretrain.py", f"--workdir={folder}"]
        with subprocess.Popen([sys.executable, "-m", "experiments.train", *flags]) as process:
            while len(records := _timings(Path(folder))) < 3:
                if process.poll() is not None:
                    raise OSError("Pretraining ended early.")
                time.sleep(1)
            process.terminate()
    return records


def _useful_flops(task: Task, batch: Batch) -> float:
    """Matrix products, less the share spent on padding channels, and on working any out again.

    The backward pass takes two for each one of the forward pass.
    """
    params = jax.eval_shape(task.init_params, jax.random.key(0))
    filled = batch.get("observations_valid")
    return 3 * matmul_flops(task.loss, params, batch) * (1 if filled is None else filled.mean())


def _share_of_peak(name: str, rate: float, least: float) -> Row:
    peak = peak_flops(jnp.float32)
    detail = f"{rate / 1e9:.0f} against {peak / 1e9:.0f} GFLOP/s"
    return Row(f"{name}, useful FLOP/s / matrix product", detail, rate / peak, least=least)


def shipped_preset(config: TrainConfig, workdir: Path | None) -> Iterator[Row]:
    """Medians over the log's intervals, which leaves compiling and validating out."""
    records = _fresh_timings() if workdir is None else _timings(workdir)
    task = plan.make_task(dataclasses.replace(config, shards_kept=1, shard_steps=1))
    flops = _useful_flops(task, task.batch(0, range(config.batch_size)))
    steps, elapsed = (np.diff([record[key] for record in records]) for key in ("step", "seconds"))
    yield _share_of_peak("pretrain.py", flops * np.median(steps / elapsed), least=0.2)
    waited = float(np.median([record["data_wait"] for record in records[1:]]))
    yield Row(
        "pretrain.py, share of time waiting for data", f"{steps.sum()} steps", waited, most=0.05
    )


def _paper_step(config: TrainConfig, channels: int) -> tuple[Trainer, Batch, np.ndarray]:
    """The trainer, and the arguments of its first step in the bucket of `channels`."""
    config = plan.fit_to_devices(
        config, jax.device_count(), plan.has_bfloat16(jax.local_devices()[0])
    )
    task = plan.make_task(config)
    batches = (task.batch(step, range(config.batch_size)) for step in range(task.total_steps))
    batch = next(batch for batch in batches if batch["states"].shape[-1] == channels)
    trainer = Trainer(task, make_optimizer(config), config.accumulation)
    return trainer, batch, np.zeros(jax.device_count(), bool)


def paper_preset(config: TrainConfig) -> Iterator[Row]:
    """One bucket, in this process: compiling and running all six would take half an hour."""
    trainer, batch, stop = _paper_step(config, 64)
    task = trainer.task
    start = jax.jit(trainer.init, out_shardings=trainer.replicated)
    states = [start(task.init_params(jax.random.key(0)))]

    def step() -> object:
        states[0], metrics = trainer.update(states[0], {}, batch, np.float32(1e-4), stop)
        return metrics

    stepping, loading = seconds(step, lambda: task.batch(0, range(2)), repeats=1)
    yield _share_of_peak("main.py at 64 channels", _useful_flops(task, batch) / stepping, 0.4)
    detail = f"{1e3 * loading:.1f} ms against {stepping:.1f} s"
    yield Row("main.py, making a batch / a step", detail, loading / stepping, most=0.05)


def paper_memory(config: TrainConfig) -> Iterator[Row]:
    """XLA's plan for the widest batch on this one device. Nothing is run."""
    trainer, batch, stop = _paper_step(config, 100)
    state = jax.eval_shape(
        lambda key: trainer.init(trainer.task.init_params(key)), jax.random.key(0)
    )
    found = trainer.gradients.lower(state.params, {}, batch, stop).compile().memory_analysis()
    assert found is not None
    resident = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves((state, batch)))
    total = found.temp_size_in_bytes + found.output_size_in_bytes + resident
    yield Row("main.py:colab, planned GB", "100 channels, float32", total / 1e9, most=16)
