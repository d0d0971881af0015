"""The streaming model's latest windows, kept on the device that trains on them.

A large batch is too much to copy at every step. So each shard is copied once, and takes the place
of the oldest. Training waits for each shard, since the network would learn old ones by heart.
"""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Int

from filterfm_jax.interface.contract import Params
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.core_data import Window
from filterfm_jax.research.training.core_task import CoreTask
from filterfm_jax.research.training.pipeline import in_order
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


def _batches(
    task: CoreTask,
    shards: Iterator[Batch],
    latest: Callable[[], Params],
    rng: np.random.Generator,
) -> Iterator[Batch]:
    shape = task.config.shards_kept, task.shard_size
    odds, kept = np.zeros(shape), Batch()
    for windows, slot in zip(shards, itertools.cycle(range(shape[0]))):
        shard, odds[slot] = task.rehearsed(latest(), windows)
        kept = kept or {name: jnp.zeros((shape[0], *x.shape)) for name, x in shard.items()}
        kept = _replaced(kept, shard, slot)
        size = task.config.shard_steps, task.config.batch_size
        for drawn in rng.choice(odds.size, size, p=odds.ravel() / odds.sum()):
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

        numbers = range(first_step // config.shard_steps, task.total_steps)
        shards = in_order(threads, fetch, numbers, busy)
        yield _batches(task, shards, latest, np.random.default_rng([config.seed, first_step]))
