"""Runs the paper's preset causally, on the running statistics of the readings so far."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from filterfm_jax.model.engine import Memory, Results, Rows
from filterfm_jax.model.packing import pack, unpack
from filterfm_jax.network import paper
from filterfm_jax.network.config import PaperConfig


class Window(NamedTuple):
    position: Int[Array, ""]
    readings: Float[Array, "window lanes"]
    origin: Float[Array, "2 lanes"]


@dataclasses.dataclass(frozen=True)
class WindowedEngine:
    """`step` evaluates the whole window again; nothing in the network looks ahead."""

    config: PaperConfig
    channels: int

    @property
    def states(self) -> int:
        return self.channels

    def check(self, steps: int, **given: object) -> None:
        window = self.config.window
        if steps > window:
            raise ValueError(f"This model's window is {window} steps, but it was given {steps}.")
        for name, value in given.items():
            if value is not None:
                raise ValueError(f"A model of the paper's preset does not support {name}.")

    def _start(self, lanes: int) -> Window:
        empty = jnp.full((self.config.window, lanes), jnp.nan, jnp.float32)
        return Window(jnp.zeros((), jnp.int32), empty, jnp.full((2, lanes), jnp.nan, jnp.float32))

    def shapes(self, lanes: int) -> Window:
        return jax.eval_shape(lambda: self._start(lanes))

    def init(self, wraps: Bool[Array, "lanes"], period: Float[Array, ""]) -> Memory:
        return pack(self._start(len(wraps)))

    def chunk_length(self, lanes: int) -> int:
        return self.config.window

    def step(self, params: Any, memory: Memory, row: Array) -> tuple[Memory, Array]:
        memory, results = self.chunk(params, memory, row[None])
        return memory, results[0]

    def chunk(self, params: Any, memory: Memory, rows: Rows) -> tuple[Memory, Results]:
        steps, _, lanes = rows.shape
        position, readings, origin = unpack(memory, self.shapes(lanes))
        present = jnp.isfinite(rows[:, 0])
        first = jnp.take_along_axis(rows[:, :2], present.argmax(0)[None, None], axis=0)[0]
        origin = jnp.where(jnp.isnan(origin[0]) & present.any(0), first, origin)
        centred = jnp.where(present, (rows[:, :2] - origin).sum(1), jnp.nan)
        readings = jax.lax.dynamic_update_slice_in_dim(readings, centred, position, 0)

        by_series = readings.reshape(len(readings), -1, self.channels)
        found = jax.vmap(lambda y: self._estimate(params, y), 1, 2)(by_series)
        found = jax.lax.dynamic_slice_in_dim(found.reshape(len(found), -1, lanes), position, steps)
        results = jnp.concatenate([jnp.broadcast_to(origin, (steps, 2, lanes)), found], axis=1)
        # Under the caller's jit, a step past the window cannot raise.
        results = jnp.where(position + steps <= self.config.window, results, jnp.nan)
        return pack(Window(position + steps, readings, origin)), results

    def _estimate(self, params: Any, y: Array) -> Float[Array, "steps 8 channels"]:
        scaling = paper.running(y)
        quantiles: Any = paper.PaperNetwork(self.config).apply(
            {"params": params}, scaling.apply(y), jnp.ones(self.channels, bool), self.channels
        )
        lower, value, upper = scaling.undo(quantiles.posterior)
        before = jnp.concatenate([value[:1], value[:-1]])
        least, prior, most = scaling.undo(quantiles.prior)
        innovation = y - (prior if self.config.prior_to_posterior else before)

        def running_rms(x: Array) -> Array:
            return jnp.sqrt(jnp.nancumsum(x**2, axis=0) / jnp.cumsum(jnp.isfinite(x), axis=0))

        surprise = innovation / (running_rms(innovation) + 1e-30)
        results = [lower, value, upper, value - before, surprise, running_rms(y - value)]
        return jnp.stack([*results, prior, most - least], axis=1)
