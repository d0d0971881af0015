"""One batch per step. Batches depend only on their step, so resuming needs no iterator state."""

import contextlib
import functools
from collections.abc import Iterator

import jax

from filterfm_jax.research.training.task import Batch, Task

_AHEAD = 8


def local_rows(batch_size: int) -> range:
    """The rows of every global batch that this process reads."""
    share = batch_size // jax.process_count()
    return range(share * jax.process_index(), share * (jax.process_index() + 1))


@contextlib.contextmanager
def prefetched(task: Task, batch_size: int, first_step: int) -> Iterator[Iterator[Batch]]:
    """Made ahead of time, on one thread, since tasks keep caches."""
    import grain  # The GPU command must run without it.

    steps = grain.MapDataset.range(first_step, task.total_steps)
    batches = steps.map(functools.partial(task.batch, rows=local_rows(batch_size)))
    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=_AHEAD)
    with contextlib.closing(iter(batches.to_iter_dataset(options))) as iterator:
        yield iterator


@contextlib.contextmanager
def in_turn(task: Task, batch_size: int, first_step: int) -> Iterator[Iterator[Batch]]:
    """For a corpus that is on the device, whose batches are only its numbers."""
    yield (task.batch(step, local_rows(batch_size)) for step in range(first_step, task.total_steps))
