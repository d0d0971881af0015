"""One batch per step. Batches depend only on their step, so resuming needs no iterator state."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

import jax

from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.simulators import own_task, simulators
from filterfm_jax.research.training.task import Batch, Task

_AHEAD = 8


def local_rows(batch_size: int) -> range:
    """The rows of every global batch that this process reads."""
    share = batch_size // jax.process_count()
    return range(share * jax.process_index(), share * (jax.process_index() + 1))


def in_order(
    pool: Executor, make: Callable[[int], Batch], steps: range, ahead: int
) -> Iterator[Batch]:
    jobs = collections.deque(pool.submit(make, step) for step in steps[:ahead])
    for step in steps[ahead:]:
        jobs.append(pool.submit(make, step))
        yield jobs.popleft().result()
    yield from (job.result() for job in jobs)


def _simulated(config: TrainConfig, step: int, rows: range) -> Batch:
    return own_task(config).batch(step, rows)


@contextlib.contextmanager
def prefetched(config: TrainConfig, task: Task, first_step: int) -> Iterator[Iterator[Batch]]:
    """Made ahead of time by the `data_workers`, or else on one thread, since tasks keep caches."""
    count, steps = config.data_workers, range(first_step, task.total_steps)
    make = functools.partial(_simulated, config) if count else task.batch
    with simulators(count) if count else ThreadPoolExecutor(1) as pool:
        own = functools.partial(make, rows=local_rows(config.batch_size))
        yield in_order(pool, own, steps, _AHEAD * max(count, 1))
