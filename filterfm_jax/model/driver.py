"""Takes whole records through a chain: in blocks and on every core, or in one traced call."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from filterfm_jax.interface.arrays import Numbers, is_traced
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.protocol import PUBLIC_FIELDS, Answer, Rows, Stage, Start

_VALUES_PER_BLOCK = 2**14  # Between blocks, Python hears Ctrl-C and shows progress.
_CHUNK = 192
_SIGNALS_PER_CALL = 64


def threads() -> int:
    """OMP_NUM_THREADS is how Dask, Spark and batch systems tell a worker its share."""
    told = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(told) if told.isdecimal() and int(told) else os.cpu_count() or 1, 8)


def _block(weights: Weights, series: int, channels: int) -> tuple[int, int]:
    """The series and the rows that one call takes."""
    if weights.backend == "native":
        rows = max(_VALUES_PER_BLOCK // channels, 1)
        return 1, rows - rows % _CHUNK or rows
    on_cpu = sys.modules["jax"].default_backend() == "cpu"
    most = max(_SIGNALS_PER_CALL * (1 if on_cpu else 128) // channels, 1)
    group = 1 << min(most.bit_length() - 1, (series - 1).bit_length())
    return group, _CHUNK * max(_VALUES_PER_BLOCK // (group * channels * _CHUNK), 1)


def run(
    weights: Weights,
    chain: Stage,
    rows: Rows,
    period: Float[Numbers, "series"],
    whole: bool = False,
    progress: tqdm | None = None,
) -> Answer:
    """Only a `whole` answer has every field. `progress` counts rows."""
    series, steps, channels = rows.y.shape
    even = not is_traced(rows.dt) and bool(np.isnan(rows.dt).all())
    if is_traced(weights.params, weights.physics, rows, period):
        return chain.advance(chain.init(Start(period, steps, even, traced=True)), rows)[1]
    if weights.backend != "native":
        import jax  # noqa: F401
    (group, length), fields = _block(weights, series, channels), dict[str, np.ndarray]()
    over, allocating = threading.Event(), threading.Lock()

    def run_group(first: int) -> None:
        """The last group is filled out with other series, so that it compiles nothing."""
        count = min(group, series - first)
        members = (
            slice(first, first + group)
            if count == group
            else np.arange(first, first + group) % series
        )
        state = chain.init(Start(np.asarray(period)[members], steps, even))
        for row in range(0, steps, length):
            if over.is_set():
                return
            state, found = chain.advance(state, rows.at(members, part := slice(row, row + length)))
            for name, x in found._asdict().items():
                if x is not None and (whole or name in PUBLIC_FIELDS):
                    with allocating:
                        if name not in fields:
                            fields[name] = np.empty((series, steps, x.shape[2]))
                    fields[name][first : first + count, part] = x[:count]
            if progress is not None:
                progress.update(count * found.value.shape[1])

    if series <= group:
        run_group(0)
        return Answer(**fields)
    pool = ThreadPoolExecutor(threads())
    try:
        list(pool.map(run_group, range(0, series, group)))
    finally:
        over.set()
        pool.shutdown(wait=False, cancel_futures=True)
    return Answer(**fields)
