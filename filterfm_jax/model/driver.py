"""Feeds a batch of whole series through an engine, in chunks of one compiled shape."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from tqdm import tqdm

from filterfm_jax.arrays import Numbers, namespace
from filterfm_jax.contract import Params, scan_steps
from filterfm_jax.model.engines.protocol import Engine, Results, default_settings, stacked_sample

_LANES_PER_CALL = 64

Kept = TypeVar("Kept")


class Inputs(NamedTuple):
    """Checked. `dt` is NaN for one period, and `noise_std` and `period` are NaN where unknown."""

    y: Float[Numbers, "series steps channels"]
    dt: Float[Numbers, "series steps"]
    noise_std: Float[Numbers, "series steps channels"]
    period: Float[Numbers, "series"]
    wraps: Bool[Numbers, "channels"]


def _to_lanes(inputs: Inputs, series: int, steps: int) -> Float[Numbers, "4 steps lanes"]:
    """Filled out with empty series and rows."""
    rows = stacked_sample(inputs.y, inputs.dt[..., None], inputs.noise_std)
    padding = ((0, 0), (0, series - rows.shape[1]), (0, steps - rows.shape[2]), (0, 0))
    padded = namespace(rows).pad(rows, padding, constant_values=np.nan)
    return padded.swapaxes(1, 2).reshape(len(rows), steps, -1)


def _from_lanes(results: Float[Numbers, "results steps lanes"], series: int) -> Numbers:
    return results.reshape(*results.shape[:2], series, -1).swapaxes(1, 2)


@functools.partial(jax.jit, static_argnums=0)
@default_settings()
def run_traced(engine: Engine, params: Params, inputs: Inputs) -> Results:
    """One scan over the chunks, for use inside the caller's own transformations."""
    series, steps, channels = inputs.y.shape
    length = engine.chunk_length(series * channels)
    rows = _to_lanes(inputs, series, -(-steps // length) * length)
    _, results = scan_steps(
        functools.partial(engine.run, params),
        engine.start(jnp.tile(inputs.wraps, series), jnp.repeat(inputs.period, channels)),
        rows.reshape(len(rows), -1, length, rows.shape[2]).swapaxes(0, 1),
    )
    results = results.swapaxes(0, 1).reshape(len(Results._fields), -1, results.shape[-1])
    return Results(*_from_lanes(results[:, :steps], series))


def run_on_host(
    engine: Engine,
    params: Params,
    inputs: Inputs,
    keep: Callable[[Results], Kept],
    progress: tqdm | None,
) -> Kept:
    """A loop over the chunks, so that a new length compiles nothing and memory stays flat.

    `keep` turns a chunk's results into the arrays that are wanted, so that a long record is never
    held in both forms. `progress` counts rows.
    """
    series, steps, channels = inputs.y.shape
    on_cpu = jax.default_backend() == "cpu"
    most = max((_LANES_PER_CALL if on_cpu else 128 * _LANES_PER_CALL) // channels, 1)
    group = 1 << min(most.bit_length() - 1, (series - 1).bit_length())
    length, columns = engine.chunk_length(group * channels), max(channels, engine.states)
    sample = keep(Results(*np.zeros((len(Results._fields), 1, 1, columns), np.float32)))
    results = jax.tree.map(lambda x: np.empty((series, steps, *x.shape[2:]), x.dtype), sample)

    # Constant inputs are evaluated now, even while the caller is tracing something else.
    @jax.core.eval_context()
    def run_group(first: int) -> None:
        members = slice(first, first + group)
        periods = np.resize(inputs.period[members], group).astype(np.float32)
        state = engine.start(np.tile(inputs.wraps, group), periods.repeat(channels))
        for row in range(0, steps, length):
            part = members, slice(row, row + length)
            chunk = inputs._replace(
                y=inputs.y[part], dt=inputs.dt[part], noise_std=inputs.noise_std[part]
            )
            state, found = engine.run(params, state, _to_lanes(chunk, group, length))
            filled, rows = chunk.dt.shape
            kept = keep(Results(*_from_lanes(np.asarray(found), group)[:, :filled, :rows]))
            for whole, piece in zip(*map(jax.tree.leaves, (results, kept)), strict=True):
                whole[part] = piece
            if progress is not None:
                progress.update(filled * rows)

    firsts = range(0, series, group)
    if on_cpu and len(firsts) > 1:
        # One call's small kernels keep only one core busy.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            list(pool.map(run_group, firsts))
    else:
        for first in firsts:
            run_group(first)
    return results
