"""Timing after warm-up, with results blocked on."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import jax


class Row(NamedTuple):
    """A measure, what it compares, and the range in which it meets its target."""

    measure: str
    detail: str
    value: float
    least: float = 0.0
    most: float = float("inf")


def seconds(*jobs: Callable[[], object], repeats: int = 3) -> list[float]:
    """Each job's median time. They take turns, so that a busy spell slows all alike."""

    def once(job: Callable[[], object]) -> float:
        start = time.perf_counter()
        jax.block_until_ready(job())
        return time.perf_counter() - start

    rounds = [[once(job) for job in jobs] for _ in range(1 + repeats)][1:]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]
