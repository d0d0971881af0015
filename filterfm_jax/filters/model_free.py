"""The init/step contract for filters that treat each channel alone and know no equations."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, Float, PyTree

from filterfm_jax.interface import arrays
from filterfm_jax.interface.contract import scan_steps
from filterfm_jax.interface.estimate import BAND_DEVIATIONS, Estimate, of_levels

Scalar = Float[Array, ""]


class ChannelEstimate(NamedTuple):
    """Of one channel, measured from its first reading."""

    value: Scalar
    deviation: Scalar
    rate: Scalar
    surprise: Scalar


@dataclasses.dataclass(frozen=True, eq=False)
class ChannelFilter:
    """`start` takes one channel's `settings`; `advance` those, its memory and a reading or NaN.

    It computes in float64, which recursive least squares needs, and so is for bare calls.
    """

    settings: Float[np.ndarray, "#channels settings"]
    start: Callable[[Array], PyTree]
    advance: Callable[[Array, PyTree, Scalar], tuple[PyTree, ChannelEstimate]]

    def init(self, num_channels: int) -> PyTree:
        if len(self.settings) not in (1, num_channels):
            raise ValueError(
                f"This filter was set up for {len(self.settings)} channels, not {num_channels}."
            )
        settings = np.broadcast_to(self.settings, (num_channels, self.settings.shape[1]))
        with jax.enable_x64(True):
            memory = jax.device_get(jax.vmap(self.start)(jnp.asarray(settings)))
        return settings, np.full(num_channels, np.nan), memory

    def step(self, state: PyTree, y: npt.ArrayLike) -> tuple[PyTree, Estimate]:
        with jax.enable_x64(True):
            return jax.device_get(self._step(state, arrays.as_row(y, len(state[0]))))

    def filter(self, y: npt.ArrayLike) -> Estimate:
        batch, shape = arrays.as_batch(y)
        state = self.init(batch.shape[2])
        with jax.enable_x64(True):
            found = jax.device_get(self._filter(state, batch))
        return jax.tree.map(lambda x: arrays.like_input(x, shape), found)

    @functools.cached_property
    def _filter(self) -> Callable[..., Estimate]:
        return jax.jit(jax.vmap(lambda state, y: scan_steps(self._step, state, y)[1], (None, 0)))

    @functools.cached_property
    def _step(self) -> Callable[..., tuple[PyTree, Estimate]]:
        def channel(state: PyTree, y: Scalar) -> tuple[PyTree, Estimate]:
            settings, origin, memory = state
            y = jnp.where(jnp.isfinite(y), y, jnp.nan)
            origin = jnp.where(jnp.isnan(origin), y, origin)
            moved, found = self.advance(settings, memory, y - origin)
            memory = jax.tree.map(functools.partial(jnp.where, jnp.isnan(origin)), memory, moved)
            value, reach = origin + found.value, BAND_DEVIATIONS * found.deviation
            rate = found.rate + 0 * origin
            estimate = of_levels(value, value - reach, value + reach, rate, found.surprise)
            return (settings, origin, memory), estimate

        return jax.jit(jax.vmap(channel))
