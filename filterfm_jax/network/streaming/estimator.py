"""Drives the front end and the network together: by whole patches, or row by row."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from filterfm_jax.contract import BAND_DEVIATIONS, Params, scan_steps
from filterfm_jax.network.config import StreamingConfig
from filterfm_jax.network.layers import Layer
from filterfm_jax.network.streaming.modules import (
    PRIOR_SCALARS,
    Active,
    Decoder,
    LocalEncoder,
    PatchEncoder,
    Readout,
)
from filterfm_jax.network.streaming.tokens import PerStep, Tokens, innovation, tokenise
from filterfm_jax.predictors.centring import Sample
from filterfm_jax.predictors.front_end import Findings, FrontEnd, FrontEndState
from filterfm_jax.predictors.protocol import Flags

# The row counter only has to tell early from late and keep its phase, so it never overflows.
_ROWS_COUNTED = 2**16


class Carry(NamedTuple):
    """Everything that a batch of streams remembers. Lanes are series x channels."""

    position: Int[Array, ""]
    front_end: FrontEndState
    local: Array
    caches: Float[Array, "blocks lanes window 2*width"]
    history: Float[Array, "lanes width"]
    plan: Float[Array, "plan lanes"]


class Output(NamedTuple):
    """Results in the readings' units. Quantiles are offsets from `origin + residue`.

    `origin` is NaN before a channel's first reading. `scale` is zero until it first changes.
    `rate` is per period.
    """

    origin: PerStep
    residue: PerStep
    posterior: Float[Array, "3 steps lanes"]
    prior: Float[Array, "3 steps lanes"]
    rate: PerStep
    noise_std: PerStep
    prior_noise_std: PerStep
    surprise: PerStep
    scale: PerStep


@dataclasses.dataclass(frozen=True)
class StreamingEstimator:
    """The streaming preset for series of `channels` channels, as pure functions."""

    config: StreamingConfig
    channels: int

    @property
    def front_end(self) -> FrontEnd:
        config = self.config
        return FrontEnd(config.front_end, self.channels, config.patch_length, config.muted)

    def init(self, wraps: Flags) -> Carry:
        config, lanes = self.config, len(wraps)
        pair, plan = 2 * config.width, PRIOR_SCALARS + self.front_end.bank.num_predictions
        local = (config.width,) if config.mixer == "recurrent" else (config.patch_length, pair)
        return Carry(
            position=jnp.zeros((), jnp.int32),
            front_end=self.front_end.init(wraps),
            local=jnp.zeros((lanes, *local), jnp.float32),
            caches=jnp.zeros((config.patch_blocks, lanes, config.patch_window, pair), jnp.float32),
            history=jnp.zeros((lanes, config.width), jnp.float32),
            plan=jnp.zeros((plan, lanes), jnp.float32),
        )

    def init_params(self, key: PRNGKeyArray) -> Params:
        config, keys = self.config, jax.random.split(key, 3)

        def first_row() -> tuple[Carry, Tokens, Array, Array]:
            carry = self.init(jnp.zeros(self.channels, bool))
            row = Sample(*jnp.ones((4, self.channels), jnp.float32))
            _, found = self.front_end.step(carry.front_end, row, carry.position)
            tokens, active = self._tokens(jax.tree.map(lambda x: x[None], found))
            return carry, tokens, active, carry.history[None]

        carry, tokens, active, x = jax.eval_shape(first_row)
        where = carry.position, active
        variables = {
            "local": LocalEncoder(config).lazy_init(keys[0], tokens, carry.local, *where),
            "decoder": Decoder(config).lazy_init(keys[1], x, x, tokens, carry.plan),
        }
        if config.cross_scale:
            variables["patch"] = PatchEncoder(config).lazy_init(keys[2], x, carry.caches, *where)
        return {name: dict(part["params"]) for name, part in variables.items()}

    def patches(self, params: Params, carry: Carry, rows: Sample) -> tuple[Carry, Output]:
        """Filters a whole number of patches, starting at a patch's first row."""
        length, front_end = self.config.patch_length, self.front_end

        def patch(state: FrontEndState, rows: Sample, end: Array) -> tuple[FrontEndState, Findings]:
            positions = end + jnp.arange(-length, 0, dtype=jnp.int32)
            state, found = scan_steps(front_end.step, state, rows, positions)
            return front_end.refresh(state, end), found

        by_patch = jax.tree.map(lambda x: x.reshape(-1, length, x.shape[-1]), rows)
        ends = carry.position + length * (1 + jnp.arange(len(by_patch.value), dtype=jnp.int32))
        state, found = scan_steps(patch, carry.front_end, by_patch, ends)
        found = jax.tree.map(lambda x: x.reshape(len(rows.value), *x.shape[2:]), found)

        tokens, active = self._tokens(found)
        local, mixer = self._apply(LocalEncoder, params["local"])(
            tokens, carry.local, carry.position, active
        )
        last = slice(length - 1, None, length)
        summaries, caches = self._summarise(params, carry, local[last], active[last])
        history = jnp.concatenate([carry.history[None], summaries[:-1]])
        readout, plan = self._apply(Decoder, params["decoder"])(local, history, tokens, carry.plan)
        carry = Carry(self._bounded(ends[-1]), state, mixer, caches, summaries[-1], plan)
        return carry, _in_reading_units(found, tokens, readout)

    def step(self, params: Params, carry: Carry, rows: Sample) -> tuple[Carry, Output]:
        """Filters one row, anywhere in a patch. `rows` and the output have one step."""
        length, position = self.config.patch_length, carry.position + 1
        row = jax.tree.map(lambda x: x[0], rows)
        state, found = self.front_end.step(carry.front_end, row, carry.position)
        found = jax.tree.map(lambda x: x[None], found)
        tokens, active = self._tokens(found)
        local, mixer = self._apply(LocalEncoder, params["local"])(
            tokens, carry.local, carry.position, active
        )
        readout, plan = self._apply(Decoder, params["decoder"])(
            local, carry.history[None], tokens, carry.plan
        )

        def close_patch() -> tuple[FrontEndState, Array, Array]:
            summaries, caches = self._summarise(params, carry, local, active)
            return self.front_end.refresh(state, position), caches, summaries[0]

        state, caches, history = jax.lax.cond(
            position % length == 0, close_patch, lambda: (state, carry.caches, carry.history)
        )
        carry = Carry(self._bounded(position), state, mixer, caches, history, plan)
        return carry, _in_reading_units(found, tokens, readout)

    def _apply(self, module: type[Layer], params: Params) -> Callable[..., PyTree]:
        def run(*arguments: PyTree) -> PyTree:
            return module(self.config).apply({"params": params}, *arguments)

        return jax.checkpoint(run) if self.config.remat else run

    def _tokens(self, found: Findings) -> tuple[Tokens, Active]:
        unit = found.centring.unit
        return tokenise(found, self.front_end.bank), (unit > 0).reshape(
            len(unit), -1, self.channels
        )

    def _summarise(
        self, params: Params, carry: Carry, local: Array, active: Active
    ) -> tuple[Array, Array]:
        if not self.config.cross_scale:
            return jnp.zeros(local.shape, jnp.float32), carry.caches
        done = carry.position // self.config.patch_length
        summaries, caches = self._apply(PatchEncoder, params["patch"])(
            local, carry.caches, done, active
        )
        return summaries.astype(jnp.float32), caches

    def _bounded(self, position: Int[Array, ""]) -> Int[Array, ""]:
        cycles = (predictor.cycle for predictor in self.config.front_end.predictors)
        cycle = self.config.patch_length * math.lcm(*cycles)
        return jnp.minimum(position, -(-_ROWS_COUNTED // cycle) * cycle + position % cycle)


def _in_reading_units(found: Findings, tokens: Tokens, readout: Readout) -> Output:
    unit, blend, given = found.centring.unit, found.candidates.blend, found.sample.noise_std
    # Until a channel changes there is no scale to learn from: only a hint can give it a band.
    hint = jnp.where((unit == 0) & jnp.isfinite(given), given, 0)
    hinted_band = BAND_DEVIATIONS * hint * jnp.array([-1.0, 0.0, 1.0])[:, None, None]
    prior = tokens.prior_scale * readout.prior
    prior_noise = jnp.sqrt(found.spread.before) * jnp.exp(readout.prior_log_noise.clip(-12, 4))
    deviation = jnp.hypot((prior[2] - prior[0]) / (2 * BAND_DEVIATIONS), prior_noise)
    noise = jnp.sqrt(found.spread.after) * jnp.exp(readout.log_noise.clip(-12, 4))
    surprise = (unit > 0) * (innovation(found) - prior[1]) / deviation
    return Output(
        origin=found.centring.origin,
        residue=found.centring.origin_residue,
        posterior=unit * (blend + found.verdict.shift + tokens.scale * readout.posterior)
        + hinted_band,
        prior=unit * (blend + prior),
        rate=unit * (found.candidates.rate + tokens.scale * readout.rate),
        noise_std=unit * noise + hint,
        prior_noise_std=unit * prior_noise,
        surprise=jnp.where(found.centred.present, surprise, jnp.nan),
        scale=unit * tokens.scale,
    )
