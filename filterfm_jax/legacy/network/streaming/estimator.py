"""Drives the front end and the network together: by whole patches, or row by row."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from filterfm_jax.interface.contract import Params, scan_steps
from filterfm_jax.interface.traits import Traits
from filterfm_jax.legacy.constants import ROWS_COUNTED
from filterfm_jax.legacy.guard import guard
from filterfm_jax.legacy.network.config import StreamingConfig
from filterfm_jax.legacy.network.layers import Layer
from filterfm_jax.legacy.network.streaming.finishing import FinishState, Motion
from filterfm_jax.legacy.network.streaming.modules import (
    PRIOR_SCALARS,
    Active,
    Decoder,
    LocalEncoder,
    PatchEncoder,
    Readout,
    Together,
)
from filterfm_jax.legacy.network.streaming.output import Anchors, Output, in_reading_units
from filterfm_jax.legacy.network.streaming.tokens import Tokens, extended, tokenise
from filterfm_jax.legacy.postfilter import refinement
from filterfm_jax.legacy.predictors import intake, screen, tones
from filterfm_jax.legacy.predictors.arithmetic import known
from filterfm_jax.legacy.predictors.centring import Sample
from filterfm_jax.legacy.predictors.front_end import Findings, FrontEnd, FrontEndState
from filterfm_jax.legacy.predictors.protocol import Flags


class Watch(NamedTuple):
    """What is kept of the raw readings and inputs. It depends on no predictor."""

    intake: intake.IntakeState
    screen: screen.ScreenState | None
    guard: guard.GuardState
    tones: tones.TonesState | None
    refinement: refinement.RefinementState | None


class Carry(NamedTuple):
    """Everything that a batch of streams remembers. Signals are series x channels.

    `caches` and `history` are the patch level's, which revision 2 lacks. Only it has a `watch`.
    """

    watch: Watch | None
    position: Int[Array, ""]
    front_end: FrontEndState
    local: Array
    caches: Float[Array, "blocks signals window 2*width"] | None
    history: Float[Array, "signals width"] | None
    plan: Float[Array, "plan signals"]
    finish: FinishState | None


def _taken_in(carry: Carry, rows: Sample) -> tuple[Carry, Sample]:
    def step(watch: Watch, row: Sample) -> tuple[Watch, Sample]:
        if watch.tones is not None:
            heard, row = tones.step(watch.tones, row, carry.front_end.wraps)
            watch = watch._replace(tones=heard)
        taken, row = intake.step(watch.intake, row, carry.front_end.wraps)
        if watch.screen is None or row.inputs is None:
            return watch._replace(intake=taken), row
        residues = jnp.zeros_like(row.inputs) if row.input_residues is None else row.input_residues
        screened, (inputs, residues), anew = screen.step(watch.screen, row.inputs, residues)
        return watch._replace(intake=taken, screen=screened), row._replace(
            inputs=inputs, input_residues=residues, anew=anew
        )

    if carry.watch is None:
        return carry, rows
    watch, rows = scan_steps(step, carry.watch, rows)
    return carry._replace(watch=watch), rows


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

    def init(self, wraps: Flags, traits: Traits | None = None) -> Carry:
        config, signals = self.config, len(wraps)
        given = Traits._make(map(jnp.asarray, traits or Traits.plain(signals)))
        pair, plan = 2 * config.width, PRIOR_SCALARS + self.front_end.bank.num_predictions
        local = (config.width,) if config.mixer == "recurrent" else (config.patch_length, pair)
        carry = Carry(
            watch=None,
            position=jnp.zeros((), jnp.int32),
            front_end=self.front_end.init(wraps),
            local=jnp.zeros((signals, *local), jnp.float32),
            caches=jnp.zeros(
                (config.patch_blocks, signals, config.patch_window, pair), jnp.float32
            ),
            history=jnp.zeros((signals, config.width), jnp.float32),
            plan=jnp.zeros((plan, signals), jnp.float32),
            finish=config.finishing.init(signals) if config.finishing else None,
        )
        if config.revision == 1:
            return carry
        watch = Watch(
            intake.init(jnp.asarray(given.max_rate), jnp.asarray(given.on_change)),
            screen.init(self.inputs, signals) if self.inputs else None,
            guard.init(signals),
            tones.init(jnp.transpose(given.tones)) if config.postfilter else None,
            refinement.init(config.postfilter, jnp.asarray(given.bandwidth))
            if config.postfilter
            else None,
        )
        return carry._replace(watch=watch, caches=None, history=None)

    def init_params(self, key: PRNGKeyArray) -> Params:
        config, keys = self.config, jax.random.split(key, 3)

        def first_row() -> tuple[Carry, Tokens, Array, Array]:
            carry = self.init(jnp.zeros(self.channels, bool))
            row = Sample(*jnp.ones((4, self.channels), jnp.float32))
            _, found = self.front_end.step(carry.front_end, row, carry.position)
            tokens = self._tokens(jax.tree.map(lambda x: x[None], found))
            return (
                carry,
                tokens,
                self._active(tokens.scale),
                jnp.zeros((1, self.channels, config.width)),
            )

        carry, tokens, active, x = jax.eval_shape(first_row)
        where = carry.position, active
        variables = {
            "local": LocalEncoder(config).lazy_init(keys[0], tokens, carry.local, *where),
            "decoder": Decoder(config).lazy_init(keys[1], x, x, tokens, carry.plan),
        }
        if config.cross_scale:
            variables["patch"] = PatchEncoder(config).lazy_init(keys[2], x, carry.caches, *where)
        params = {name: dict(part["params"]) for name, part in variables.items()}
        if config.postfilter:
            params["postfilter"] = config.postfilter.init_params(jax.random.fold_in(key, 1))
        return params

    def patches(self, params: Params, carry: Carry, rows: Sample) -> tuple[Carry, Output]:
        """Filters a whole number of patches, starting at a patch's first row."""
        return self.judge(params, *self.observe(carry, rows))

    def observe(self, carry: Carry, rows: Sample) -> tuple[Carry, Tokens, Anchors]:
        """The half of `patches` that has no weights."""
        length, front_end = self.front_end.spacing, self.front_end
        carry, rows = _taken_in(carry, rows)

        def stretch(
            state: FrontEndState, rows: Sample, end: Array
        ) -> tuple[FrontEndState, Findings]:
            positions = end + jnp.arange(-length, 0, dtype=jnp.int32)
            state, found = scan_steps(front_end.step, state, rows, positions, remat=True)
            return front_end.refresh(state, end), found

        by_stretch = jax.tree.map(lambda x: x.reshape(len(x) // length, length, *x.shape[1:]), rows)
        ends = carry.position + length * (1 + jnp.arange(len(by_stretch.value), dtype=jnp.int32))
        state, found = scan_steps(stretch, carry.front_end, by_stretch, ends, remat=True)
        found = jax.tree.map(lambda x: x.reshape(len(rows.value), *x.shape[2:]), found)
        return carry._replace(front_end=state), self._tokens(found), Anchors.of(found)

    def judge(
        self,
        params: Params,
        carry: Carry,
        tokens: Tokens,
        anchors: Anchors,
        together: Together | None = None,
    ) -> tuple[Carry, Output]:
        """The network's half. Only training gives `together`."""
        length, active = self.config.patch_length, self._active(anchors.unit)
        local, mixer = self._apply(LocalEncoder, params["local"])(
            tokens, carry.local, carry.position, active, together
        )
        history = None
        if carry.history is not None:
            last = slice(length - 1, None, length)
            summaries, caches = self._summarise(params, carry, local[last], active[last])
            history = jnp.concatenate([carry.history[None], summaries[:-1]])
            carry = carry._replace(caches=caches, history=summaries[-1])
        readout, plan = self._apply(Decoder, params["decoder"])(local, history, tokens, carry.plan)
        position = self._bounded(carry.position + len(local))
        carry = carry._replace(position=position, local=mixer, plan=plan)
        if together is not None:
            return carry, in_reading_units(anchors, tokens, readout, training=True)
        return self._finished(params, carry, anchors, tokens, readout)

    def step(self, params: Params, carry: Carry, rows: Sample) -> tuple[Carry, Output]:
        """Filters one row, anywhere in a patch. `rows` and the output have one step."""
        length, position = self.front_end.spacing, carry.position + 1
        carry, rows = _taken_in(carry, rows)
        row = jax.tree.map(lambda x: x[0], rows)
        state, found = self.front_end.step(carry.front_end, row, carry.position)
        found = jax.tree.map(lambda x: x[None], found)
        tokens, active = self._tokens(found), self._active(found.centring.unit)
        local, mixer = self._apply(LocalEncoder, params["local"])(
            tokens, carry.local, carry.position, active
        )
        history = None if carry.history is None else carry.history[None]
        readout, plan = self._apply(Decoder, params["decoder"])(local, history, tokens, carry.plan)
        carry = carry._replace(front_end=state, local=mixer, plan=plan)

        def catch_up() -> Carry:
            closed = carry._replace(front_end=self.front_end.refresh(state, position))
            if carry.history is None:
                return closed
            summaries, caches = self._summarise(params, carry, local, active)
            return closed._replace(caches=caches, history=summaries[0])

        closed = jax.lax.cond(position % length == 0, catch_up, lambda: carry)
        moved = closed._replace(position=self._bounded(position))
        return self._finished(params, moved, Anchors.of(found), tokens, readout)

    def _finished(
        self, params: Params, carry: Carry, anchors: Anchors, tokens: Tokens, readout: Readout
    ) -> tuple[Carry, Output]:
        out, finishing = in_reading_units(anchors, tokens, readout), self.config.finishing
        if finishing is None or carry.finish is None or out.acceleration is None:
            return carry, out
        lower, value, upper = out.posterior
        found = Motion(
            value, out.rate, out.acceleration, jnp.stack([value - lower, upper - value], 1)
        )
        finish, (found, surprise) = finishing.run(
            carry.finish, found, known(out.surprise), anchors.cues
        )
        value, (below, above) = found.level, found.sides.swapaxes(0, 1)
        out = out._replace(
            posterior=jnp.stack([value - below, value, value + above]),
            rate=found.rate,
            acceleration=found.acceleration,
            surprise=jnp.where(anchors.cues.present, surprise, jnp.nan),
        )
        return self._guarded(params, carry._replace(finish=finish), anchors, out)

    def _guarded(
        self, params: Params, carry: Carry, anchors: Anchors, out: Output
    ) -> tuple[Carry, Output]:
        watch, wraps, cues = carry.watch, carry.front_end.wraps, anchors.cues
        assert watch is not None and anchors.habits is not None
        claims = guard.Claim._make([*out.posterior, out.rate, out.acceleration, out.rejected])
        known_of_rows = out.origin, out.residue, out.prior[1], out.noise_std
        rows = guard.Setting(*known_of_rows, cues.hint, cues.dt, cues.present, anchors.habits)
        state, (found, rough) = guard.run(watch.guard, claims, rows, wraps)
        watch = watch._replace(guard=state)
        out = out._replace(
            posterior=jnp.stack(found[:3]),
            rate=found.rate,
            acceleration=found.acceleration,
            rejected=found.rejected,
        )
        if self.config.postfilter is None or watch.refinement is None:
            return carry._replace(watch=watch), out
        period = jnp.ones_like(cues.dt) if anchors.period is None else anchors.period
        given = params["postfilter"], watch.refinement, (found, rows, rough), period, wraps
        kept, refined = refinement.run(self.config.postfilter, *given)
        level = found.value + refined.level
        return carry._replace(watch=watch._replace(refinement=kept)), out._replace(
            posterior=jnp.stack([level - refined.below, level, level + refined.above]),
            rate=refined.rate,
            acceleration=refined.acceleration,
            noise_std=refined.noise,
            rate_reach=refined.rate_reach,
            noise_time=refined.noise_time,
            tones=anchors.tones,
        )

    def _apply(self, module: type[Layer], params: Params) -> Callable[..., PyTree]:
        def run(*arguments: PyTree) -> PyTree:
            return module(self.config).apply({"params": params}, *arguments)

        return jax.checkpoint(run) if self.config.remat else run

    def _tokens(self, found: Findings) -> Tokens:
        bank = self.front_end.bank
        if self.config.revision == 1:
            return tokenise(found, bank)
        return extended(found, bank, self.channels)

    def _active(self, unit: Float[Array, "steps signals"]) -> Active:
        return (unit > 0).reshape(len(unit), -1, self.channels)

    def _summarise(
        self, params: Params, carry: Carry, local: Array, active: Active
    ) -> tuple[Array, Array | None]:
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
        return jnp.minimum(position, -(-ROWS_COUNTED // cycle) * cycle + position % cycle)
