"""Drives the front end and the network together: by whole patches, or row by row."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from filterfm_jax.contract import Params, scan_steps
from filterfm_jax.network.config import StreamingConfig
from filterfm_jax.network.layers import Layer
from filterfm_jax.network.streaming.modules import (
    PRIOR_SCALARS,
    Active,
    Decoder,
    LocalEncoder,
    PatchEncoder,
    Together,
)
from filterfm_jax.network.streaming.output import Anchors, Output, in_reading_units
from filterfm_jax.network.streaming.tokens import Tokens, extended, tokenise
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


@dataclasses.dataclass(frozen=True)
class StreamingEstimator:
    """The streaming preset for series of `channels` channels, as pure functions."""

    config: StreamingConfig
    channels: int
    inputs: int = 0

    @property
    def front_end(self) -> FrontEnd:
        config = self.config
        return FrontEnd(
            config.front_end, self.channels, config.patch_length, config.muted, self.inputs
        )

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
            tokens = self._tokens(jax.tree.map(lambda x: x[None], found))
            return carry, tokens, self._active(tokens.scale), carry.history[None]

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
        state, tokens, anchors = self.observe(carry, rows)
        return self.judge(params, carry._replace(front_end=state), tokens, anchors)

    def observe(self, carry: Carry, rows: Sample) -> tuple[FrontEndState, Tokens, Anchors]:
        """The half of `patches` that has no weights."""
        length, front_end = self.config.patch_length, self.front_end

        def patch(state: FrontEndState, rows: Sample, end: Array) -> tuple[FrontEndState, Findings]:
            positions = end + jnp.arange(-length, 0, dtype=jnp.int32)
            state, found = scan_steps(front_end.step, state, rows, positions)
            return front_end.refresh(state, end), found

        by_patch = jax.tree.map(lambda x: x.reshape(len(x) // length, length, *x.shape[1:]), rows)
        ends = carry.position + length * (1 + jnp.arange(len(by_patch.value), dtype=jnp.int32))
        state, found = scan_steps(patch, carry.front_end, by_patch, ends)
        found = jax.tree.map(lambda x: x.reshape(len(rows.value), *x.shape[2:]), found)
        return state, self._tokens(found), Anchors.of(found)

    def judge(
        self,
        params: Params,
        carry: Carry,
        tokens: Tokens,
        anchors: Anchors,
        together: Together | None = None,
    ) -> tuple[Carry, Output]:
        """The network's half."""
        length, active = self.config.patch_length, self._active(anchors.unit)
        local, mixer = self._apply(LocalEncoder, params["local"])(
            tokens, carry.local, carry.position, active, together
        )
        last = slice(length - 1, None, length)
        summaries, caches = self._summarise(params, carry, local[last], active[last])
        history = jnp.concatenate([carry.history[None], summaries[:-1]])
        readout, plan = self._apply(Decoder, params["decoder"])(local, history, tokens, carry.plan)
        position = self._bounded(carry.position + len(local))
        carry = Carry(position, carry.front_end, mixer, caches, summaries[-1], plan)
        return carry, in_reading_units(anchors, tokens, readout)

    def step(self, params: Params, carry: Carry, rows: Sample) -> tuple[Carry, Output]:
        """Filters one row, anywhere in a patch. `rows` and the output have one step."""
        length, position = self.config.patch_length, carry.position + 1
        row = jax.tree.map(lambda x: x[0], rows)
        state, found = self.front_end.step(carry.front_end, row, carry.position)
        found = jax.tree.map(lambda x: x[None], found)
        tokens, active = self._tokens(found), self._active(found.centring.unit)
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
        return carry, in_reading_units(Anchors.of(found), tokens, readout)

    def _apply(self, module: type[Layer], params: Params) -> Callable[..., PyTree]:
        def run(*arguments: PyTree) -> PyTree:
            return module(self.config).apply({"params": params}, *arguments)

        return jax.checkpoint(run) if self.config.remat else run

    def _tokens(self, found: Findings) -> Tokens:
        bank = self.front_end.bank
        if self.config.revision == 1:
            return tokenise(found, bank)
        return extended(found, bank, self.channels)

    def _active(self, unit: Float[Array, "steps lanes"]) -> Active:
        return (unit > 0).reshape(len(unit), -1, self.channels)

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
