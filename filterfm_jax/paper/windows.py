"""Runs the network on any length, through windows that overlap by half.

The first window answers for all its rows, and each later one for its second half. So no answer
waits for a later reading, and each has at least half a window of history.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from filterfm_jax.interface.arrays import Numbers, is_traced, namespace
from filterfm_jax.interface.estimate import Estimate, mapped
from filterfm_jax.interface.precision import default_settings
from filterfm_jax.paper import network
from filterfm_jax.paper.config import STATISTICS, PaperConfig
from filterfm_jax.paper.network import Params, Quantiles
from filterfm_jax.paper.normalisation import Scaling, running

_LARGEST_INPUT = 1e3  # An overflow would reach earlier steps, as NaN times a weight of zero.


class Given(NamedTuple):
    """Statistics that hold for a whole series, each of shape [series, 1, columns]."""

    kind: str
    readings: Scaling
    states: Scaling


def hop(config: PaperConfig) -> int:
    return max(config.window // 2, 1)


def _history(config: PaperConfig) -> tuple[int, int]:
    """The rows before a later window's first answer, and the longest gap that may end them."""
    rows = config.window - hop(config)
    return rows, rows // 2


def window_of(config: PaperConfig, row: Numbers) -> Numbers:
    """The number of the window that answers for a row."""
    return namespace(row).maximum((row - config.window) // hop(config) + 1, 0)


@functools.partial(jax.jit, static_argnums=(0, 1))
@default_settings()
def _one(config: PaperConfig, states: int, params: Params, kind: Array, z: Array) -> Quantiles:
    return network.apply(config, params, z, jnp.ones(z.shape[1], bool), states, kind=kind)


def _each(config: PaperConfig, states: int, params: Params, kind: str, z: Numbers) -> Quantiles:
    """One window at a time, so that neither memory nor compiling grows with their number."""
    number = np.int32(STATISTICS.index(kind))
    flat = z.reshape(-1, *z.shape[-2:]).clip(-_LARGEST_INPUT, _LARGEST_INPUT).astype(np.float32)
    if is_traced(params, z):
        found = jax.lax.map(functools.partial(_one, config, states, params, number), flat)
    else:
        with jax.core.eval_context():
            one = functools.partial(_one, config, states, jax.device_put(params), number)
            found = jax.tree.map(lambda *x: np.stack(x, dtype=float), *map(one, flat))
    return Quantiles(*(x.swapaxes(0, 1).reshape(3, *z.shape[:-1], states) for x in found))


def _in_bridged_gap(
    config: PaperConfig, count: Int[Numbers, "series windows window channels"]
) -> Numbers:
    """Where `cut` may have shortened a gap, so that the network's band would be too narrow."""
    history, longest = _history(config)
    unread = count == count[..., history - longest - 1, None, :]
    return unread & (np.arange(config.window) >= history)[None, None, :, None]


def _within(config: PaperConfig, params: Params, y: Numbers, given: Given | None) -> Estimate:
    """Every row of every window, from `y` of shape [series, windows, window, channels]."""
    xp, present = namespace(params, y, given and given[1:]), namespace(y).isfinite(y)
    if given:
        inputs, outputs = (Scaling(x.mean[:, None], x.std[:, None]) for x in given[1:])
    else:
        inputs = outputs = running(y, config.max_crest)
    y = xp.where(present, y, 0)  # NaN is put back last, to keep it out of gradients.
    z = xp.where(present, inputs.apply(y), np.nan)
    found = _each(config, outputs.mean.shape[-1], params, given.kind if given else "running", z)
    lower, value, upper = (outputs.undo(x) for x in found.posterior)
    before = xp.concatenate([value[..., :1, :], value[..., :-1, :]], -2)
    unknown, unread = xp.full(value.shape, np.nan), xp.full(y.shape, np.nan)
    if given:  # The sensors may read anything, so there is no saying how far off they are.
        rate = value - before
        return Estimate(value, lower, upper, rate, unread, unknown, unread, unknown, unknown)

    count = xp.cumsum(present, axis=-2)

    def running_rms(x: Numbers) -> Numbers:
        return xp.sqrt(xp.cumsum(present * x**2, axis=-2) / xp.maximum(count, 1) + 1e-37)

    innovation = y - (outputs.undo(found.prior[1]) if config.prior_to_posterior else before)
    surprise = xp.where(present, innovation / running_rms(innovation), np.nan)
    rate, noise = xp.where(count > 1, value - before, 0), running_rms(y - value)
    bridged = _in_bridged_gap(config, count)
    lower, upper = (xp.where(bridged, np.nan, x) for x in (lower, upper))
    estimate = Estimate(value, lower, upper, rate, surprise, unknown, noise, unknown, unknown)
    return mapped(lambda x: xp.where(count > 0, x, np.nan), estimate)


def cut(
    config: PaperConfig,
    y: Float[Numbers, "series rows channels"],
    numbers: Int[Numbers, "#series windows"],
    bridge_gaps: bool,
) -> Float[Numbers, "series windows window channels"]:
    """The windows of those numbers, with NaN past the end of the record.

    Running statistics need readings. With `bridge_gaps`, a channel that has had none for over a
    quarter of a window takes its first half from earlier, so that the gap there is just that long.
    """
    xp, length = namespace(y, numbers), y.shape[1]
    series, _, places, channels = np.ogrid[: len(y), :1, : config.window, : y.shape[2]]
    y, starts = xp.asarray(y), numbers[..., None, None] * hop(config)
    rows = starts + places
    if bridge_gaps:
        history, longest = _history(config)
        latest = xp.maximum.accumulate(xp.isfinite(y) * np.arange(length)[None, :, None], axis=1)
        middle = starts + history - 1
        gap = middle - latest[series, middle.clip(0, length - 1), channels]
        rows = rows - (places < history) * (gap - longest).clip(0, starts)
    return xp.where(rows < length, y[series, rows.clip(max=length - 1), channels], np.nan)


def estimate(
    config: PaperConfig,
    params: Params,
    y: Float[Numbers, "series rows channels"],
    wanted: Int[Numbers, "#series steps"],
    count: int,
    given: Given | None = None,
) -> Estimate:
    """The answers for the `wanted` rows, which follow each other and span `count` windows.

    Without `given`, each window is normalised by its own running statistics.
    """
    numbers = window_of(config, wanted)
    windows = cut(config, y, numbers[:, :1] + np.arange(count)[None], bridge_gaps=not given)
    places = np.arange(len(y))[:, None], numbers - numbers[:, :1], wanted - numbers * hop(config)
    return mapped(lambda x: x[places], _within(config, params, windows, given))
