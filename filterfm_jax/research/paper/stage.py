"""Runs the paper's preset causally, on the running statistics of the readings so far."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.arrays import is_traced, namespace
from filterfm_jax.contract import Params
from filterfm_jax.network.config import PaperConfig
from filterfm_jax.precision import default_settings
from filterfm_jax.research.paper import network, normalisation
from filterfm_jax.stages.protocol import Answer, Rows, Start, State


@functools.partial(jax.jit, static_argnums=0)
@functools.partial(jax.vmap, in_axes=(None, None, 0))
@default_settings()
def _estimate(config: PaperConfig, params: Params, y: Float[Array, "window channels"]) -> Answer:
    scaling, channels = normalisation.running(y), y.shape[1]
    quantiles = network.apply(config, params, scaling.apply(y), jnp.ones(channels, bool), channels)
    lower, value, upper = scaling.undo(quantiles.posterior)
    before = jnp.concatenate([value[:1], value[:-1]])
    innovation = y - (scaling.undo(quantiles.prior)[1] if config.prior_to_posterior else before)

    def running_rms(x: Array) -> Array:
        return jnp.sqrt(jnp.nancumsum(x**2, axis=0) / jnp.cumsum(jnp.isfinite(x), axis=0))

    surprise, noise = innovation / (running_rms(innovation) + 1e-30), running_rms(y - value)
    return Answer(
        value, lower, upper, value - before, surprise, jnp.nan * y, noise, jnp.zeros_like(y)
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Window:
    """Every call evaluates the whole window again; nothing in the network looks ahead.

    Readings are kept as offsets from the first, which is in two float32 halves.
    """

    config: PaperConfig
    params: Params
    channels: int

    def _check(self, steps: int) -> None:
        if steps > self.config.window:
            raise ValueError(
                f"This model's window is {self.config.window} steps, but it was given {steps}."
            )

    def init(self, start: Start) -> State:
        self._check(start.steps or 0)
        empty = np.full((len(start.period), self.config.window, self.channels), np.nan, np.float32)
        return {
            "position": np.zeros(len(empty), np.float32),
            "readings": empty,
            "origin": empty[:, :2],
        }

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        xp, (position, origin), steps = (
            namespace(self.params, state, rows),
            (state["position"], state["origin"]),
            rows.y.shape[1],
        )
        if not is_traced(position):
            self._check(int(position.max()) + steps)
        present = xp.isfinite(rows.y)
        y = xp.where(present, rows.y, np.nan)
        first = xp.take_along_axis(y, present.argmax(1)[:, None], 1)
        halves = xp.concatenate([first, first - first.astype(np.float32)], 1).astype(np.float32)
        origin = xp.where(xp.isnan(origin[:, :1]), halves, origin)
        slots = np.arange(self.config.window)[None, :, None] - position[:, None, None].astype(
            np.int32
        )
        placed = xp.take_along_axis(y - origin[:, :1] - origin[:, 1:], slots.clip(0, steps - 1), 1)
        readings = xp.where((slots >= 0) & (slots < steps), placed, state["readings"]).astype(
            np.float32
        )
        if xp is np:
            with jax.core.eval_context():
                found = _estimate(self.config, self.params, readings).mapped(np.float64)
        else:
            found = _estimate(self.config, self.params, readings)
        wanted = position[:, None, None].astype(np.int32) + np.arange(steps)[None, :, None]
        # Under the caller's jit, a step past the window cannot raise.
        unread = xp.where(wanted < self.config.window, 0 * origin[:, :1], np.nan)
        found = found.mapped(
            lambda x: xp.take_along_axis(x, wanted.clip(max=x.shape[1] - 1), 1) + unread
        )
        levels = {x: getattr(found, x) + origin[:, 1:] + origin[:, :1] for x in Answer._fields[:3]}
        return state | {
            "position": position + steps,
            "readings": readings,
            "origin": origin,
        }, found._replace(**levels)
