"""One row's way to the network: centring, prediction, the outlier gate, and the updates."""

import dataclasses
import functools
import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from filterfm_jax.legacy.constants import FORESEEN, RUNAWAY
from filterfm_jax.legacy.predictors.bank import Bank, BankState, Candidates
from filterfm_jax.legacy.predictors.centring import Centred, CentringState, Sample
from filterfm_jax.legacy.predictors.config import FrontEndConfig
from filterfm_jax.legacy.predictors.inputs import InputState
from filterfm_jax.legacy.predictors.jumps import JumpState
from filterfm_jax.legacy.predictors.moments import MomentsState
from filterfm_jax.legacy.predictors.outlier_gate import GateState, Verdict
from filterfm_jax.legacy.predictors.protocol import (
    Context,
    Flags,
    Reading,
    Signals,
    Sizes,
    Stack,
    restarted,
)


class FrontEndState(NamedTuple):
    wraps: Flags
    centring: CentringState
    gate: GateState
    moments: MomentsState
    bank: BankState
    jumps: JumpState | None
    inputs: InputState | None


class Spread(NamedTuple):
    """The innovations' variance before and after a row, over each span, and this row's growth."""

    before: Signals
    after: Signals
    by_span: Float[Array, "3 signals"]
    growth: Signals


class Findings(NamedTuple):
    """What each part found in one row. A level x stands for `origin + origin_residue + unit * x`.

    `recent` holds the two readings before this one. `before` and `after` are the running moments.
    `history` has the features of the channel's jumps, and `activity` is that of the known inputs.
    With `random_jumps`, a reading in doubt is a glitch, whatever the network believes.
    """

    sample: Sample
    centring: CentringState
    centred: Centred
    recent: Float[Array, "2 signals"]
    verdict: Verdict
    spread: Spread
    before: MomentsState
    after: MomentsState
    candidates: Candidates
    history: Stack | None
    activity: Signals | None
    random_jumps: Flags | None


@dataclasses.dataclass(frozen=True)
class FrontEnd:
    """Pure functions for series of `channels` channels, refreshed every `patch` rows.

    The recursions lose their definiteness in a GPU's default TF32, so they ask for full float32.
    """

    config: FrontEndConfig
    channels: int
    patch: int
    muted: tuple[str, ...] = ()
    inputs: int = 0

    @property
    def bank(self) -> Bank:
        return Bank(self.config.predictors, self.config.scoring, self.muted)

    def _sizes(self, signals: int) -> Sizes:
        return Sizes(signals, self.channels, self.patch, self.inputs, self.bank.num_predictions)

    def init(self, wraps: Flags) -> FrontEndState:
        config, signals = self.config, len(wraps)
        return FrontEndState(
            wraps=wraps,
            centring=config.centring.init(signals),
            gate=config.gate.init(signals),
            moments=config.moments.init(signals),
            bank=self.bank.init(self._sizes(signals)),
            jumps=config.jumps.init(signals) if config.jumps else None,
            inputs=config.inputs.init(self.inputs, signals)
            if config.inputs and self.inputs
            else None,
        )

    def _context(self, state: FrontEndState, position: Int[Array, ""], dt: Signals) -> Context:
        moments = state.moments
        return Context(
            sizes=self._sizes(len(dt)),
            position=position,
            dt=dt,
            gap=moments.gap,
            variance=self.config.gate.variance(state.gate),
            steady_variance=self.config.gate.steady_variance(state.gate),
            baseline=moments.baseline,
            taken=moments.taken,
            mean=moments.mean,
            spread=moments.spread,
            motion=moments.motion,
            inputs=jnp.zeros((0, len(dt))) if state.inputs is None else state.inputs.level,
        )

    def _arrive(
        self, state: FrontEndState, sample: Sample, position: Int[Array, ""]
    ) -> tuple[FrontEndState, Context, Signals | float]:
        """Passes any dropped rows, and takes in the known inputs. Also gives the gate's slack."""
        config, slack, changes = self.config, cast(Signals | float, 1.0), None
        if config.most_skipped:
            before = self._context(state, position, sample.dt)
            state = state._replace(bank=self.bank.bridge(state.bank, before, config.most_skipped))
        if config.inputs and state.inputs and sample.inputs is not None:
            bandwidth = config.moments.baseline_bandwidth
            residues = sample.input_residues
            halves = sample.inputs, jnp.zeros_like(sample.inputs) if residues is None else residues
            last = jnp.where(
                False if sample.anew is None else sample.anew, jnp.nan, state.inputs.last
            )
            known = state.inputs._replace(last=last)
            inputs, changes = config.inputs.update(known, *halves, sample.dt, bandwidth)
            state, slack = state._replace(inputs=inputs), config.inputs.slack(inputs)
        context = self._context(state, position, sample.dt)
        return state, context._replace(input_changes=changes, habits=sample.habits), slack

    @jax.default_matmul_precision("highest")
    def step(
        self, state: FrontEndState, sample: Sample, position: Int[Array, ""]
    ) -> tuple[FrontEndState, Findings]:
        """Takes in the stream's row number `position`."""
        config = self.config
        state, context, slack = self._arrive(state, sample, position)
        centring, centred = config.centring.centre(state.centring, sample, state.wraps)
        bank, blend = self.bank.predict(state.bank, context, config.most_skipped > 0, centred.fresh)
        patience, random_jumps = jnp.zeros_like(blend.level), None
        if config.jumps and state.jumps:
            patience, random_jumps = config.jumps.expect(state.jumps, context.taken)
        innovation = centred.fresh * (centred.step - blend.level)
        if len(blend.vouching):
            missed = jnp.abs(centred.step - blend.vouching).min(0)
            foreseen = (patience == 0) & (missed < FORESEEN * jnp.abs(innovation))
            slack = jnp.where(foreseen, 1e6, slack)

        expectation = config.moments.expect(state.moments, sample, blend.relative_variance)
        growth = expectation.growth
        seasoned = config.centring.patience > 0 and context.taken >= config.centring.patience
        verdict = config.gate.judge(
            state.gate,
            centred,
            blend.level,
            growth,
            self.channels,
            slack,
            seasoned,
            blend.copied,
            patience,
        )
        gate = config.gate.update(state.gate, centred, verdict, growth)
        reading = Reading(
            value=blend.level + verdict.innovation,
            fresh=centred.fresh,
            trusted=verdict.trusted,
            taken=config.moments.counted(state.moments, centred.fresh),
            relative_noise=expectation.relative_noise,
            variance=config.gate.variance(gate),
            innovation=verdict.innovation / jnp.sqrt(growth),
            blend=blend.level,
            rate=blend.rate,
            # A trusted reading becomes the origin. Every level follows, except by a level shift.
            origin_step=verdict.trusted * jnp.where(verdict.shift == 0, centred.step, blend.level),
            rejected=innovation - verdict.innovation - verdict.shift,
            predictions=blend.levels,
        )

        bank, candidates = self.bank.update(bank, context, blend, reading, growth, innovation)
        moments = config.moments.update(
            state.moments, sample, centred, expectation, reading, candidates.rate
        )
        jumps, history = state.jumps, None
        if config.jumps and jumps:
            noise = jnp.sqrt(context.variance)
            jumps, history = config.jumps.update(
                jumps, centred, verdict, blend.level, sample.dt, noise
            )
        findings = Findings(
            sample=sample,
            centring=centring,
            centred=centred,
            recent=state.gate.recent,
            verdict=verdict,
            spread=Spread(context.variance, reading.variance, gate.variances, growth),
            before=state.moments,
            after=moments,
            candidates=candidates,
            history=history,
            activity=state.inputs and state.inputs.activity,
            random_jumps=random_jumps,
        )
        centring = config.centring.move_origin(centring, sample, verdict.trusted)
        outgrown = config.centring.outgrown(centred, verdict.trusted, reading.variance)
        centring = centring._replace(unit=jnp.where(outgrown, 0, centring.unit))
        updated = FrontEndState(state.wraps, centring, gate, moments, bank, jumps, state.inputs)
        # Until a channel first changes, each of its readings counts as its first.
        lost = (centred.present & ~centred.awake) | outgrown | ~(jnp.abs(blend.level) < RUNAWAY)
        lost = lost if sample.retimed is None else lost | sample.retimed
        return self._restart(updated, lost), findings

    def _restart(self, state: FrontEndState, lost: Flags) -> FrontEndState:
        """Starts `lost` signals again, and any whose unit was set by a spike."""
        config, signals = self.config, len(lost)
        spoiled, true_step = config.gate.false_start(state.gate)
        unit, again = state.centring.unit, lost | spoiled
        centring = state.centring._replace(unit=jnp.where(spoiled, unit * true_step, unit))

        def restart() -> tuple[GateState, MomentsState, BankState]:
            return (
                restarted(again, config.gate.init(signals), state.gate),
                restarted(again, config.moments.init(signals), state.moments),
                self.bank.restart(state.bank, self._sizes(signals), again),
            )

        # The branch is rare, and fusing its select into every update makes them 2.5 times slower.
        kept = jax.lax.cond(again.any(), restart, lambda: (state.gate, state.moments, state.bank))
        jumps = restarted(again, config.jumps.init(signals), state.jumps) if config.jumps else None
        gate, moments, bank = kept
        return FrontEndState(state.wraps, centring, gate, moments, bank, jumps, state.inputs)

    @property
    def spacing(self) -> int:
        """Only after a multiple of this many rows can any work be due."""
        return math.gcd(self.patch, *self.bank.phases)

    @jax.default_matmul_precision("highest")
    def refresh(self, state: FrontEndState, position: Int[Array, ""]) -> FrontEndState:
        """The work that is due `position` rows into the stream, at a multiple of `spacing`."""
        context = self._context(state, position, jnp.zeros_like(state.moments.gap))
        scheduled = [
            functools.partial(self.bank.refresh, context=context, phase=phase)
            for phase in range(0, self.patch, self.spacing)
        ]
        bank = jax.lax.switch(position % self.patch // self.spacing, scheduled, state.bank)
        return state._replace(bank=bank)
