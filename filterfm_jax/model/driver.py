"""Feeds a batch of whole series through an engine, in chunks of one compiled shape."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from filterfm_jax.contract import scan_steps
from filterfm_jax.model.engine import (
    RESULTS,
    Engine,
    Memory,
    Results,
    Rows,
    as_rows,
    default_settings,
)

_LANES_PER_CALL = 64


@functools.partial(jax.jit, static_argnums=0)
@default_settings()
def start(engine: Engine, wraps: Bool[Array, "lanes"], period: Float[Array, ""]) -> Memory:
    return engine.init(wraps, period)


@functools.partial(jax.jit, static_argnums=0)
@default_settings()
def _chunk(engine: Engine, params: Any, memory: Memory, rows: Rows) -> tuple[Memory, Results]:
    return engine.chunk(params, memory, rows)


def _to_lanes(rows: Any, series: int, steps: int) -> Any:
    """[series, steps, 4, channels] as [steps, 4, lanes], filled out with empty rows."""
    xp = np if isinstance(rows, np.ndarray) else jnp
    padding = ((0, series - len(rows)), (0, steps - rows.shape[1]), (0, 0), (0, 0))
    padded = xp.pad(rows, padding, constant_values=np.nan)
    return padded.transpose(1, 2, 0, 3).reshape(steps, 4, -1)


def _from_lanes(results: Any, series: int) -> Any:
    return results.reshape(*results.shape[:2], series, -1).transpose(2, 0, 1, 3)


@functools.partial(jax.jit, static_argnums=0)
@default_settings()
def run_traced(
    engine: Engine, params: Any, y: Array, dt: Array, hint: Array, wraps: Array, period: Array
) -> Float[Array, "series steps results channels"]:
    """One scan over the chunks, for use inside the caller's own transformations."""
    series, steps, channels = y.shape
    length = engine.chunk_length(series * channels)
    rows = _to_lanes(as_rows(y, dt[..., None], hint), series, -(-steps // length) * length)
    _, results = scan_steps(
        functools.partial(engine.chunk, params),
        engine.init(jnp.tile(wraps, series), period),
        rows.reshape(-1, length, *rows.shape[1:]),
    )
    return _from_lanes(results.reshape(-1, *results.shape[2:])[:steps], series)


def run_on_host(
    engine: Engine,
    params: Any,
    y: np.ndarray,
    dt: np.ndarray,
    hint: np.ndarray,
    wraps: np.ndarray,
    period: float,
    advance: Callable[[int], object],
    keep: Callable[[Float[np.ndarray, "series steps results channels"]], Any],
) -> Any:
    """A loop over the chunks, so that a new length compiles nothing and memory stays flat.

    `advance` is told how many rows each chunk finished. `keep` turns a chunk's results into the
    arrays that are wanted, so that a long record is never held in both forms.
    """
    series, steps, channels = y.shape
    on_cpu = jax.default_backend() == "cpu"
    most = max((_LANES_PER_CALL if on_cpu else 128 * _LANES_PER_CALL) // channels, 1)
    group = 1 << min(most.bit_length() - 1, (series - 1).bit_length())
    length = engine.chunk_length(group * channels)
    sample = keep(np.zeros((1, 1, RESULTS, max(channels, engine.states)), np.float32))
    results = jax.tree.map(lambda x: np.empty((series, steps, *x.shape[2:]), x.dtype), sample)

    def run_group(first: int) -> None:
        memory = blank
        for row in range(0, steps, length):
            part = slice(first, first + group), slice(row, row + length)
            rows = as_rows(y[part], dt[part][..., None], hint[part])
            with jax.core.eval_context():
                memory, found = _chunk(engine, params, memory, _to_lanes(rows, group, length))
            kept = keep(_from_lanes(np.asarray(found), group)[: len(rows), : rows.shape[1]])
            for whole, piece in zip(*map(jax.tree.leaves, (results, kept)), strict=True):
                whole[part] = piece
            advance(len(rows) * rows.shape[1])

    # Constant inputs are evaluated now, even while the caller is tracing something else.
    with jax.core.eval_context():
        blank = start(engine, np.tile(wraps, group), np.float32(period))
    firsts = range(0, series, group)
    if on_cpu and len(firsts) > 1:
        # One call's small kernels keep only one core busy.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            list(pool.map(run_group, firsts))
    else:
        for first in firsts:
            run_group(first)
    return results
