"""Where the search starts. The states' units are unknown, so the readings must tell them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from filterfm_jax.filters.physics import Functions, Learned
from filterfm_jax.learn.fitting.record import Record

_SIZES = np.geomspace(1e-9, 1e9, 37)
_READINGS, _WINDOWS = 12, 4


@functools.partial(jax.jit, static_argnums=0)
def _effects(
    functions: Functions, params: PyTree, start: Array, noise: Array, dt: Array, inputs: Array
) -> Float[Array, "sizes states"]:
    """The most that a few windows' readings move, in deviations, when one entry is nudged."""

    def readings(x: Array, dt: Array, inputs: Array) -> Array:
        def step(x: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            return functions.moved(x, row[1], row[0], params), functions.sensed(x, params)

        return jax.lax.scan(step, x, (dt, inputs))[1]

    def effect(nudge: Array) -> Array:
        ours, plain = (
            jax.vmap(readings, (None, 0, 0))(x, dt, inputs) for x in (start + nudge, start)
        )
        return jnp.nan_to_num(jnp.abs(functions.wrapped(ours - plain)) / noise).max()

    return jax.lax.map(
        lambda size: jax.vmap(effect)(size * jnp.eye(len(start))), jnp.asarray(_SIZES)
    )


def resolution(
    functions: Functions, params: PyTree, start: np.ndarray, record: Record
) -> Float[np.ndarray, "states"]:
    """The least change of each entry that soon shows through the noise; one, if none does."""
    rows, length = record.rows, min(round(_READINGS * record.stride), len(record.rows.y))
    windows = np.linspace(0, len(rows.y) - length, _WINDOWS).astype(int)[:, None] + np.arange(
        length
    )
    dt = np.nan_to_num(rows.dt, nan=record.period).clip(max=4 * record.period)[windows]
    inputs = np.where(np.isfinite(rows.inputs), rows.inputs, input_scales(record)[0])[windows]
    effects = np.asarray(_effects(functions, params, start, record.noise, dt, inputs))
    first = (effects >= 1).argmax(0)
    found = _SIZES[first] / effects[first, np.arange(len(start))].clip(1, _SIZES[1] / _SIZES[0])
    return np.where((effects >= 1).any(0), found, 1.0)


def input_scales(record: Record) -> tuple[np.ndarray, np.ndarray]:
    known = np.ma.masked_invalid(record.rows.inputs)
    spread = known.std(0).filled(0)
    return known.mean(0).filled(0), np.where(spread > 0, spread, 1)


def first(start: np.ndarray, sizes: np.ndarray, record: Record) -> Learned:
    """With no hidden rates, and nothing linear."""
    (centre, spread), count = input_scales(record), len(start)
    return Learned(
        noise_var=record.noise**2,
        process_var=sizes**2 / (record.period * record.stride),
        slip_var=np.zeros(count),
        rate_var=np.zeros(0),
        rate_time=np.zeros(0),
        linear=np.zeros((count, 1 + count + len(centre))),
        centre=np.append(start, centre),
        spread=np.append(30 * sizes, spread),
        start_mean=start,
        start_var=(5 * sizes) ** 2,
        search_var=(20 * sizes) ** 2,
        period=np.array(record.period),
        longest=np.array(4 * record.period * record.stride),
    )


def with_rates(learned: Learned, record: Record, share: float) -> Learned:
    """Hidden rates take over that `share` of the wandering."""
    count, time = len(learned.start_mean), 30 * record.period * record.stride
    rate_var = share * learned.process_var / time * 3
    return learned._replace(
        process_var=(1 - share) * learned.process_var,
        rate_var=rate_var,
        rate_time=np.full(count, time),
        linear=np.insert(learned.linear, [1 + count] * count, 0, axis=1),
        centre=np.insert(learned.centre, count, np.zeros(count)),
        spread=np.insert(learned.spread, count, np.sqrt(rate_var)),
    )
