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
from jaxtyping import ArrayLike, Int

from filterfm_jax.interface.contract import Params
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.core_data import Window
from filterfm_jax.research.training.core_task import CoreTask
from filterfm_jax.research.training.simulators import own_task, simulators
from filterfm_jax.research.training.task import Batch


def _simulate(config: TrainConfig, shard: int, folder: Path) -> None:
    """The windows go through files, since a pipe would take longer than simulating them."""
    task = own_task(config)
    assert isinstance(task, CoreTask)
    for name, x in task.simulated("train", shard, task.shard_size).items():
        np.save(folder / f"{shard}-{name}.npy", x)


@functools.partial(jax.jit, donate_argnums=0)
def _replaced(kept: Batch, shard: Batch, slot: Int[ArrayLike, ""]) -> Batch:
    return jax.tree.map(lambda old, new: old.at[slot].set(new), kept, shard)


@jax.jit
def _taken(kept: Batch, slots: Int[ArrayLike, "rows"], rows: Int[ArrayLike, "rows"]) -> Batch:
    return jax.tree.map(lambda x: x[slots, rows], kept)


def _arrivals(
    fetch: Callable[[int], Batch],
    shards: Iterator[int],
    pool: ThreadPoolExecutor,
    busy: int,
) -> Iterator[list[Batch]]:
    """The shards that have become ready since it was last asked. It waits only for the first."""
    jobs, patience = {pool.submit(fetch, n) for n in itertools.islice(shards, busy)}, None
    while True:
        done, jobs = wait(jobs, patience, FIRST_COMPLETED)
        jobs, patience = jobs | {pool.submit(fetch, next(shards)) for _ in done}, 0
        yield [job.result() for job in done]


def _batches(
    task: CoreTask,
    arrivals: Iterator[list[Batch]],
    latest: Callable[[], Params],
    rng: np.random.Generator,
) -> Iterator[Batch]:
    shape = task.config.shards_kept, task.shard_size
    odds, kept = np.zeros(shape), Batch()
    free = itertools.cycle(range(shape[0]))
    for arrived in arrivals:
        for windows, slot in zip(arrived, free, strict=False):
            shard, odds[slot] = task.rehearsed(latest(), windows)
            kept = kept or {name: jnp.zeros((shape[0], *x.shape)) for name, x in shard.items()}
            kept = _replaced(kept, shard, slot)
        drawn = rng.choice(odds.size, task.config.batch_size, p=odds.ravel() / odds.sum())
        yield _taken(kept, *np.unravel_index(drawn, shape))


@contextlib.contextmanager
def drawn(
    task: CoreTask, first_step: int, latest: Callable[[], Params]
) -> Iterator[Iterator[Batch]]:
    """Each shard is rehearsed with the `latest` weights as it arrives."""
    config = task.config
    if jax.process_count() > 1:
        raise ValueError("The streaming model's data_workers need a single training process.")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ThreadPoolExecutor(busy := 2 * config.data_workers) as threads,
        simulators(config.data_workers) as processes,
    ):

        def fetch(shard: int) -> Batch:
            processes.submit(_simulate, config, shard, Path(scratch)).result()
            paths = {name: Path(scratch, f"{shard}-{name}.npy") for name in Window._fields}
            arrays = jax.device_put({name: np.load(path) for name, path in paths.items()})
            for path in paths.values():
                path.unlink()
            return arrays

        # A resumed run numbers its shards from far beyond those that it has seen.
        arrivals = _arrivals(fetch, itertools.count(first_step << 32), threads, busy)
        yield _batches(task, arrivals, latest, np.random.default_rng([config.seed, first_step]))
