"""The grain pipeline: one element per step, made ahead of time on a background thread."""

import grain
import jax

from filterfm_jax.training.task import Task


def local_rows(batch_size: int) -> range:
    """The rows of every global batch that this process reads."""
    share = batch_size // jax.process_count()
    return range(share * jax.process_index(), share * (jax.process_index() + 1))


def batches(task: Task, batch_size: int, first_step: int) -> grain.DatasetIterator:
    """Batches depend only on their step, so resuming needs no iterator state."""
    rows = local_rows(batch_size)
    steps = grain.MapDataset.range(first_step, task.total_steps)
    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=8)
    return iter(steps.map(lambda step: task.batch(step, rows)).to_iter_dataset(options))
