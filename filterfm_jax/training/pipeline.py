"""One batch per step, made ahead of time on a background thread."""

import collections
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor

import jax

from filterfm_jax.training.task import Batch, Task

_AHEAD = 8


def local_rows(batch_size: int) -> range:
    """The rows of every global batch that this process reads."""
    share = batch_size // jax.process_count()
    return range(share * jax.process_index(), share * (jax.process_index() + 1))


def batches(task: Task, batch_size: int, first_step: int) -> Generator[Batch, None, None]:
    """Batches depend only on their step, so resuming needs no iterator state."""
    rows, waiting = local_rows(batch_size), collections.deque[Future[Batch]]()
    with ThreadPoolExecutor(1) as pool:
        for step in range(first_step, task.total_steps):
            waiting.append(pool.submit(task.batch, step, rows))
            if len(waiting) > _AHEAD:
                yield waiting.popleft().result()
        yield from (batch.result() for batch in waiting)
