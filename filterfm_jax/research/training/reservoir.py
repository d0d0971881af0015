"""The streaming model's latest windows, kept on the device that trains on them.

A large batch is too much to simulate or copy at every step. So each shard is copied once, as soon
as it is ready, and takes the place of the oldest. The batches thus depend on the machine's speed.
"""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from filterfm_jax.interface.contract import Params
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.core_task import CoreTask, replayed, stacked
from filterfm_jax.research.training.simulators import own_task, simulators
from filterfm_jax.research.training.task import Batch

Odds = Float[np.ndarray, "windows"]
_PARTS = "observations", "targets"


def _simulate(config: TrainConfig, shard: int, folder: Path) -> Odds:
    """The windows go through files, since a pipe would take longer than simulating them."""
    task = own_task(config)
    assert isinstance(task, CoreTask)
    found = task.simulated("train", shard, task.shard_size)[: task.shard_size]
    arrays = stacked(found)
    for name in _PARTS:
        np.save(folder / f"{shard}-{name}.npy", arrays[name])
    return np.array([window.odds for window in found])


@functools.partial(jax.jit, donate_argnums=0)
def _replaced(kept: Batch, shard: Batch, slot: Int[ArrayLike, ""]) -> Batch:
    return jax.tree.map(lambda old, new: old.at[slot].set(new), kept, shard)


@jax.jit
def _taken(kept: Batch, slots: Int[ArrayLike, "rows"], rows: Int[ArrayLike, "rows"]) -> Batch:
    return jax.tree.map(lambda x: x[slots, rows], kept)


def _arrivals(
    fetch: Callable[[int], tuple[Batch, Odds]],
    shards: Iterator[int],
    pool: ThreadPoolExecutor,
    busy: int,
) -> Iterator[list[tuple[Batch, Odds]]]:
    """The shards that have become ready since it was last asked. It waits only for the first."""
    jobs, patience = {pool.submit(fetch, n) for n in itertools.islice(shards, busy)}, None
    while True:
        done, jobs = wait(jobs, patience, FIRST_COMPLETED)
        jobs, patience = jobs | {pool.submit(fetch, next(shards)) for _ in done}, 0
        yield [job.result() for job in done]


def _batches(
    task: CoreTask,
    arrivals: Iterator[list[tuple[Batch, Odds]]],
    latest: Callable[[], Params],
    rng: np.random.Generator,
) -> Iterator[Batch]:
    shape = task.config.shards_kept, task.shard_size
    odds, weights, kept = np.zeros(shape), np.zeros(shape, np.float32), Batch()
    free = itertools.cycle(range(shape[0]))
    for arrived in arrivals:
        for (shard, own), slot in zip(arrived, free, strict=False):
            kept = kept or {name: jnp.zeros((shape[0], *x.shape)) for name, x in shard.items()}
            odds[slot], weights[slot] = replayed(own, np.asarray(task.harm(latest(), shard)))
            kept = _replaced(kept, shard, slot)
        drawn = rng.choice(odds.size, task.config.batch_size, p=odds.ravel() / odds.sum())
        yield _taken(kept, *np.unravel_index(drawn, shape)) | {"weight": weights.ravel()[drawn]}


@contextlib.contextmanager
def drawn(
    task: CoreTask, first_step: int, latest: Callable[[], Params]
) -> Iterator[Iterator[Batch]]:
    """Windows that the `latest` weights harm when they arrive are drawn more often."""
    config = task.config
    if jax.process_count() > 1:
        raise ValueError("The streaming model's data_workers need a single training process.")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ThreadPoolExecutor(busy := 2 * config.data_workers) as threads,
        simulators(config.data_workers) as processes,
    ):

        def fetch(shard: int) -> tuple[Batch, Odds]:
            odds = processes.submit(_simulate, config, shard, Path(scratch)).result()
            paths = {name: Path(scratch, f"{shard}-{name}.npy") for name in _PARTS}
            arrays = jax.device_put({name: np.load(path) for name, path in paths.items()})
            for path in paths.values():
                path.unlink()
            return arrays, odds

        # A resumed run numbers its shards from far beyond those that it has seen.
        arrivals = _arrivals(fetch, itertools.count(first_step << 32), threads, busy)
        yield _batches(task, arrivals, latest, np.random.default_rng([config.seed, first_step]))
