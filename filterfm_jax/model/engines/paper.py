"""Runs the paper's preset causally, on the running statistics of the readings so far."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from filterfm_jax.arrays import Numbers, is_traced
from filterfm_jax.contract import Params
from filterfm_jax.model.backends.protocol import Traits
from filterfm_jax.model.engines.protocol import Engine, Results
from filterfm_jax.network.config import PaperConfig
from filterfm_jax.network.paper import network, normalisation
from filterfm_jax.predictors.centring import Sample
from filterfm_jax.predictors.protocol import Lanes


class Window(NamedTuple):
    position: Int[Array, ""]
    readings: Float[Array, "window lanes"]
    origin: Float[Array, "2 lanes"]


@dataclasses.dataclass(frozen=True)
class PaperEngine(Engine[Window]):
    """Every call evaluates the whole window again; nothing in the network looks ahead."""

    config: PaperConfig
    channels: int

    def check(self, steps: int, **given: object) -> None:
        window = self.config.window
        if steps > window:
            raise ValueError(f"This model's window is {window} steps, but it was given {steps}.")
        for name, value in given.items():
            if value is not None:
                raise ValueError(f"A model of the paper's preset does not support {name}.")

    def init(self, traits: Traits, period: Lanes) -> Window:
        empty = jnp.full((self.config.window + 2, len(traits.wraps)), jnp.nan, jnp.float32)
        return Window(jnp.zeros((), jnp.int32), readings=empty[2:], origin=empty[:2])

    def chunk_length(self, lanes: int) -> int:
        return self.config.window

    def rows_taken(self, packed: Numbers) -> int:
        return int(self.unpack(packed, self.channels).position)

    def starts_chunk(self, rows_taken: int) -> bool:
        return rows_taken == 0

    def check_length(self, packed: Numbers) -> None:
        if not is_traced(packed):
            self.check(self.rows_taken(packed))

    def advance(self, params: Params, state: Window, rows: Sample) -> tuple[Window, Results]:
        (position, readings, origin), steps = state, len(rows.value)
        present, halves = jnp.isfinite(rows.value), jnp.stack([rows.value, rows.residue], axis=1)
        first = jnp.take_along_axis(halves, present.argmax(0)[None, None], axis=0)[0]
        origin = jnp.where(jnp.isnan(origin[0]) & present.any(0), first, origin)
        centred = jnp.where(present, (halves - origin).sum(1), jnp.nan)
        readings = jax.lax.dynamic_update_slice_in_dim(readings, centred, position, 0)

        def newest(x: Float[Array, "window series channels"]) -> Float[Array, "steps lanes"]:
            x = jax.lax.dynamic_slice_in_dim(x.reshape(len(x), -1), position, steps)
            # Under the caller's jit, a step past the window cannot raise.
            return jnp.where(position + steps <= self.config.window, x, jnp.nan)

        by_series = (x.reshape(len(x), -1, self.channels) for x in (readings, origin))
        found = jax.vmap(self._estimate, (None, 1, 1), 1)(params, *by_series)
        return Window(position + steps, readings, origin), jax.tree.map(newest, found)

    def _estimate(
        self, params: Params, y: Float[Array, "window channels"], origin: Float[Array, "2 channels"]
    ) -> Results:
        scaling, valid = normalisation.running(y), jnp.ones(self.channels, bool)
        quantiles = network.apply(self.config, params, scaling.apply(y), valid, self.channels)
        lower, value, upper = scaling.undo(quantiles.posterior)
        before = jnp.concatenate([value[:1], value[:-1]])
        least, prior, most = scaling.undo(quantiles.prior)
        innovation = y - (prior if self.config.prior_to_posterior else before)

        def running_rms(x: Array) -> Array:
            return jnp.sqrt(jnp.nancumsum(x**2, axis=0) / jnp.cumsum(jnp.isfinite(x), axis=0))

        return Results(
            origin=jnp.broadcast_to(origin[0], y.shape),
            residue=jnp.broadcast_to(origin[1], y.shape),
            lower=lower,
            value=value,
            upper=upper,
            rate=value - before,
            surprise=innovation / (running_rms(innovation) + 1e-30),
            noise_std=running_rms(y - value),
            prior=prior,
            prior_width=most - least,
            acceleration=jnp.nan * value,
            rejected=jnp.zeros_like(y),
            repeat=jnp.zeros_like(y),
        )
