"""Time per step as in Table 5, the throughput of a large batch, and training's use of the card."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

import filterfm_jax as ffm
from experiments.gpu.padded import Padded
from experiments.gpu.resident import ResidentTask
from experiments.gpu.settings import GpuStudy
from experiments.studies import cells
from experiments.studies.ledger import Cell
from experiments.timing.flops import matmul_flops, peak_flops
from experiments.timing.stopwatch import seconds
from filterfm_jax.paper import network as paper
from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.research.training.step import Trainer
from filterfm_jax.systems import benchmarks


def inference(study: GpuStudy, network: PaperConfig, system: str) -> Cell:
    """Milliseconds per step of one trajectory: one at a time as in the paper, and many at once."""
    y, x = cells.test_set(system, study.trajectories)
    many = [np.resize(z, (study.large_batch, *z.shape[1:])) for z in (y, x)]
    params, shipped = paper.init_params(network, jax.random.key(0)), ffm.load(backend="jax")
    enkf = ffm.filters.enkf(benchmarks.get(system).model, study.members, paper=True)
    papers = functools.partial(Padded, network, params, study.train.buckets, oracle=True)
    jobs: dict[str, tuple[Callable[[], object], int]] = {
        "streaming model": (lambda: [shipped.filter(each) for each in y], len(y)),
        "paper's model": (lambda: papers(1)(y, x), len(y)),
        "EnKF": (lambda: enkf.filter(y), len(y)),
        "streaming model, large batch": (lambda: shipped.filter(many[0]), study.large_batch),
        "paper's model, large batch": (lambda: papers(study.large_batch)(*many), study.large_batch),
    }
    with ThreadPoolExecutor() as pool:  # Only to overlap their compilations.
        list(pool.map(lambda job: job[0](), jobs.values()))
    taken = zip(jobs.items(), seconds(*(job for job, _ in jobs.values())), strict=True)
    return {"milliseconds": {name: 1e3 * t / (runs * y.shape[1]) for (name, (_, runs)), t in taken}}


def training(study: GpuStudy, trainer: Trainer, task: ResidentTask) -> Cell:
    """The run's first steps. Matrix products on padding channels count as done."""
    rows, stop = range(task.config.batch_size), np.zeros(jax.local_device_count(), bool)
    batches = [task.batch(step, rows) for step in range(study.timed_steps)]
    params = task.init_params(jax.random.key(0))
    states = [jax.jit(trainer.init, out_shardings=trainer.replicated)(params)]

    def steps() -> None:
        for batch in batches:
            placed, flags = trainer.place((batch, stop))
            states[0], metrics = trainer.update(
                states[0], trainer.frozen, placed, np.float32(0), flags
            )
            jax.device_get(metrics)

    gradient = jax.grad(lambda params, frozen, batch: task.loss(params | frozen, batch)["loss"])
    by_width = {batch["bucket"].shape: batch for batch in batches}
    flops = {
        k: matmul_flops(gradient, states[0].params, trainer.frozen, x) for k, x in by_width.items()
    }
    (taken,), peak = seconds(steps), peak_flops(jnp.dtype(task.network.precision))
    rate = sum(flops[batch["bucket"].shape] for batch in batches) / taken
    return {
        "milliseconds_per_update": 1e3 * taken / len(batches),
        "minutes_for_the_run": taken / len(batches) * task.total_steps / 60,
        "teraflops": rate / 1e12,
        "share_of_peak": rate / peak,
    }
