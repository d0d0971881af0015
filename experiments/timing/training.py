"""How much of the machine training uses, measured on the real command."""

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

from configs import main, pretrain
from experiments.timing.flops import matmul_flops
from experiments.timing.stopwatch import Row, seconds
from filterfm_jax.training import plan
from filterfm_jax.training.config import TrainConfig
from filterfm_jax.training.step import Trainer, make_optimizer
from filterfm_jax.training.task import Batch


def _peak_flops() -> float:
    size = 2048
    matrix, product = jnp.ones((size, size), jnp.float32), jax.jit(jnp.matmul)
    return 2 * size**3 / seconds(lambda: product(matrix, matrix), repeats=9)[0]


def _metrics(recipe: str, steps: int, log_every: int) -> list[dict[str, float]]:
    """The log of `experiments.train`'s first steps."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--config={recipe}", f"--workdir={folder}", f"--config.log_every={log_every}"]
        log, records = Path(folder) / "metrics.jsonl", []
        with subprocess.Popen([sys.executable, "-m", "experiments.train", *flags]) as process:
            while len(records) < steps // log_every:
                if process.poll() is not None:
                    raise OSError(f"Training {recipe} ended early.")
                time.sleep(1)
                records = log.read_text().split("\n")[:-1] if log.exists() else []
            process.terminate()
    return [json.loads(line) for line in records[: steps // log_every]]


def _useful_flops(config: TrainConfig, steps: range) -> float:
    """Forward and backward matrix products, less the share spent on padding channels."""
    task = plan.make_task(config)
    params = jax.eval_shape(task.init_params, jax.random.key(0))
    gradient = jax.grad(lambda params, batch: task.loss(params, batch)["loss"])
    by_shape: dict[tuple[int, ...], int] = {}

    def useful(batch: Batch) -> float:
        filled = batch.get("observations_valid")
        filled = np.isfinite(batch["readings"]).any(-2) if filled is None else filled
        if filled.shape + batch["states"].shape not in by_shape:
            by_shape[filled.shape + batch["states"].shape] = matmul_flops(gradient, params, batch)
        return by_shape[filled.shape + batch["states"].shape] * filled.mean()

    return sum(useful(task.batch(step, range(config.batch_size))) for step in steps)


def _rows(name: str, config: TrainConfig, skipped: int, steps: int, least: float) -> Iterator[Row]:
    """`skipped` steps come first, in which every shape is compiled."""
    records = _metrics(f"configs/{name}.py", skipped + steps, 1)[skipped - 1 :]
    durations = np.diff([record["seconds"] for record in records])
    waited = durations @ [record["data_wait"] for record in records[1:]]
    rate = _useful_flops(config, range(skipped, skipped + steps)) / durations.sum()
    peak = _peak_flops()
    detail = f"{rate / 1e9:.0f} against {peak / 1e9:.0f} GFLOP/s"
    yield Row(f"{name}.py, useful FLOP/s / matrix product", detail, rate / peak, least=least)
    yield Row(
        f"{name}.py, time waiting for data", f"{steps} steps", waited / durations.sum(), most=0.05
    )


def shipped_preset() -> Iterator[Row]:
    yield from _rows("pretrain", pretrain.shipped(), skipped=20, steps=100, least=0.2)


def paper_preset() -> Iterator[Row]:
    task = plan.make_task(main.full())
    widths = [task.batch(step, range(1))["states"].shape[-1] for step in range(200)]
    compiled = max(widths.index(width) for width in set(widths)) + 1
    yield from _rows("main", main.full(), skipped=compiled, steps=8, least=0.4)


def paper_memory() -> Iterator[Row]:
    """XLA's plan for the widest batch on one device, in float32. Nothing is run."""
    for name, config in (("main.py", main.full()), ("main.py:colab", main.colab())):
        config = plan.fit_to_devices(config, jax.default_backend(), jax.device_count())
        task = plan.make_task(config)
        trainer = Trainer(task, make_optimizer(config, task.total_steps), config.accumulation)
        state = jax.eval_shape(trainer.init, jax.eval_shape(task.init_params, jax.random.key(0)))
        batches = (task.batch(step, range(config.batch_size)) for step in range(200))
        widest = max(batches, key=lambda batch: batch["states"].size)
        stop = np.zeros(jax.device_count(), bool)
        found = trainer.update.lower(state, widest, stop).compile().memory_analysis()
        total = found.temp_size_in_bytes + found.argument_size_in_bytes
        most = 16 if name.endswith("colab") else np.inf
        yield Row(f"{name}, planned GB", "100 channels, batch of 2", total / 1e9, most=most)
