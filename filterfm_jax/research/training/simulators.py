"""Processes that simulate training data on the CPU, while the main one drives a GPU."""

import contextlib
import functools
import multiprocessing
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import jax

from filterfm_jax.research.training import plan
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.task import Task


def _keep_to_the_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The main process saves, and then ends them.


@functools.cache
def own_task(config: TrainConfig) -> Task:
    """Each process builds its own, from what the main one has left in the cache."""
    return plan.make_task(config)


@contextlib.contextmanager
def simulators(count: int) -> Iterator[ProcessPoolExecutor]:
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _keep_to_the_cpu)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
