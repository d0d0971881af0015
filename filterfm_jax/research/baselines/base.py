"""What the learned baselines share: a recurrent cell, its loss, and init, step and filter."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, Float, PyTree

from filterfm_jax.interface import arrays
from filterfm_jax.interface.contract import Params, scan_steps
from filterfm_jax.interface.estimate import BAND_DEVIATIONS, Estimate, of_levels
from filterfm_jax.research.baselines.config import BaselineConfig
from filterfm_jax.systems.system import System

Row = Float[Array, "channels"]
State = Float[Array, "states"]
Readings = Float[Array, "steps channels"]
States = Float[Array, "steps states"]


class Statistics(NamedTuple):
    """Of the training set. `by_reading` regresses standardised states on standardised readings."""

    reading_mean: Float[np.ndarray, "channels"]
    reading_std: Float[np.ndarray, "channels"]
    state_mean: Float[np.ndarray, "states"]
    state_std: Float[np.ndarray, "states"]
    by_reading: Float[np.ndarray, "channels states"]

    @classmethod
    def of(cls, readings: np.ndarray, states: np.ndarray) -> "Statistics":
        y, x = (np.asarray(z, float).reshape(-1, z.shape[-1]) for z in (readings, states))
        moments = y.mean(0), y.std(0) + 1e-6, x.mean(0), x.std(0) + 1e-6
        y, x = (y - moments[0]) / moments[1], (x - moments[2]) / moments[3]
        slopes = np.linalg.solve(y.T @ y + np.eye(y.shape[1]), y.T @ x)
        return cls._make(part.astype(np.float32) for part in (*moments, slopes))

    def standard_reading(self, y: Array) -> Array:
        return (y - self.reading_mean) / self.reading_std

    def standard_state(self, x: Array) -> Array:
        return (x - self.state_mean) / self.state_std

    def raw_state(self, z: Array) -> Array:
        return z * self.state_std + self.state_mean

    def first_guess(self, y: Row) -> State:
        """Where a recursive baseline starts. The paper does not say, and the truth would leak."""
        return self.raw_state(self.standard_reading(y) @ self.by_reading)


@dataclasses.dataclass(frozen=True, eq=False)
class Setting:
    config: BaselineConfig
    system: System
    statistics: Statistics

    @property
    def states(self) -> int:
        return len(self.statistics.state_mean)

    @property
    def channels(self) -> int:
        return len(self.statistics.reading_mean)

    def width(self, in_the_paper: int) -> int:
        return max(round(in_the_paper * self.config.width_share / 16), 1) * 16


class Baseline(nn.Module):
    """One series at a time."""

    setting: Setting

    def start(self, y: Row) -> PyTree:
        """The memory before `y`, the first reading, is taken in."""
        raise NotImplementedError

    def __call__(self, memory: PyTree, y: Row) -> tuple[PyTree, State]:
        raise NotImplementedError

    def variance(self, memory: PyTree) -> State:
        """Of the latest estimate; NaN for a point estimator."""
        return jnp.full(self.setting.states, jnp.nan)

    def window(self, y: Readings) -> States:
        scanned = nn.scan(
            lambda cell, memory, row: cell(memory, row),
            variable_broadcast="params",
            split_rngs={"params": False, "dropout": True},
        )
        return scanned(self, self.start(y[0]), y)[1]

    def loss(self, y: Readings, x: States) -> Array:
        """The mean squared error in the states' own units, over one number for all of them."""
        return jnp.mean((self.window(y) - x) ** 2) / jnp.mean(self.setting.statistics.state_std**2)


class _Place(NamedTuple):
    memory: PyTree
    started: Array
    reading: Row
    value: State


@dataclasses.dataclass(frozen=True, eq=False)
class LearnedFilter:
    """A trained baseline. A missing reading is replaced by the last one. `surprise` is NaN."""

    module: Baseline
    params: Params

    def init(self, num_channels: int | None = None) -> PyTree:
        self._check(num_channels)
        return self._blank(self.params)

    def step(self, state: PyTree, y: npt.ArrayLike) -> tuple[PyTree, Estimate]:
        return self._step(self.params, state, arrays.as_row(y, self.module.setting.channels))

    def filter(self, y: npt.ArrayLike) -> Estimate:
        batch, shape = arrays.as_batch(y)
        self._check(batch.shape[2])
        return jax.tree.map(lambda x: arrays.like_input(x, shape), self._filter(self.params, batch))

    def _check(self, channels: int | None) -> None:
        if channels not in (None, self.module.setting.channels):
            raise ValueError(f"It takes {self.module.setting.channels} channels, not {channels}.")

    def _blank(self, params: Params) -> _Place:
        statistics = self.module.setting.statistics
        y, x = jnp.asarray(statistics.reading_mean), jnp.asarray(statistics.state_mean)
        memory = self.module.apply({"params": params}, y, method="start")
        return _Place(memory, jnp.array(False), y, x)

    @functools.cached_property
    def _step(self) -> Callable[..., tuple[_Place, Estimate]]:
        def step(params: Params, place: _Place, y: Row) -> tuple[_Place, Estimate]:
            apply: Callable[..., PyTree] = functools.partial(self.module.apply, {"params": params})
            y = jnp.where(jnp.isfinite(y), y, place.reading)
            keep = functools.partial(jnp.where, place.started)
            memory, value = apply(jax.tree.map(keep, place.memory, apply(y, method="start")), y)
            reach = BAND_DEVIATIONS * jnp.sqrt(apply(memory, method="variance"))
            rate = place.started * (value - place.value)
            found = of_levels(value, value - reach, value + reach, rate, y * jnp.nan)
            return _Place(memory, jnp.array(True), y, value), found

        return jax.jit(step)

    @functools.cached_property
    def _filter(self) -> Callable[..., Estimate]:
        def one(params: Params, y: Readings) -> Estimate:
            return scan_steps(functools.partial(self._step, params), self._blank(params), y)[1]

        return jax.jit(jax.vmap(one, (None, 0)))
