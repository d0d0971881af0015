"""Turns raw readings into steps from the last trusted one, so offsets and units never matter."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.legacy.constants import LARGEST_STEP, LEAST_VARIANCE
from filterfm_jax.legacy.predictors.arithmetic import known
from filterfm_jax.legacy.predictors.protocol import Flags, Habits, Signals
from filterfm_jax.store.settings import added


class Sample(NamedTuple):
    """One row of input, or several with steps as a leading axis.

    Attributes:
        value: The reading; NaN or infinite where there is none.
        residue: What float32 rounded off `value`, where the caller had float64.
        dt: The time since the row before.
        noise_std: The reading's noise, or NaN where it is unknown.
        retimed: Where the period has changed so much that what was learned no longer holds.
        inputs: The known inputs of each signal's series; NaN holds the last one.
        input_residues: What float32 rounded off them.
        period: The unit of `dt`, in the caller's unit of time; one by default.
        habits: What the intake adds; likewise `anew`, where an input's first value proved wrong.
        tones: What has been taken off the reading for them.
    """

    value: Float[Array, "*steps signals"]
    residue: Float[Array, "*steps signals"]
    dt: Float[Array, "*steps signals"]
    noise_std: Float[Array, "*steps signals"]
    retimed: Bool[Array, "*steps signals"] | None = None
    inputs: Float[Array, "*steps inputs signals"] | None = None
    input_residues: Float[Array, "*steps inputs signals"] | None = None
    period: Float[Array, "*steps signals"] | None = None
    habits: Habits | None = None
    anew: Bool[Array, "*steps inputs signals"] | None = None
    tones: Float[Array, "*steps signals"] | None = None


class CentringState(NamedTuple):
    """`origin` is the last trusted reading; `unit` stays zero until the channel first changes.

    `run` counts the rows for which the last value has stood, and `hold` how many it is expected to.
    """

    origin: Signals
    origin_residue: Signals
    unit: Signals
    last: Signals
    last_residue: Signals
    run: Signals
    last_run: Signals
    hold: Signals


class Centred(NamedTuple):
    """A reading as a `step` from the origin, in units once `awake`. A held one is not `fresh`.

    A `leap` is too far to measure, both from the origin and from the reading before.
    """

    step: Signals
    present: Flags
    repeat: Flags
    fresh: Flags
    awake: Flags
    leap: Flags


@dataclasses.dataclass(frozen=True, kw_only=True)
class Centring:
    """Centres, scales and unwraps each channel.

    Attributes:
        longest_hold: Values that repeat in steady runs of up to this many rows are a slow
            sensor's, and only the first of each run counts as a reading. From revision 2 the
            intake decides that, and these runs are only a feature.
        patience: A first change after this many equal readings is doubted for a row, since equal
            readings do not prove a noiseless sensor. Zero never doubts it.
    """

    longest_hold: int = 32
    patience: int = added(0)

    def init(self, signals: int) -> CentringState:
        zero = jnp.zeros(signals, jnp.float32)
        unseen = zero + jnp.nan
        return CentringState(unseen, zero, zero, unseen, zero, zero, zero, zero)

    def centre(
        self, state: CentringState, sample: Sample, wraps: Flags
    ) -> tuple[CentringState, Centred]:
        value, residue = sample.value, sample.residue
        present = jnp.isfinite(value)
        first = present & jnp.isnan(state.origin)
        origin = jnp.where(first, value, state.origin)
        origin_residue = jnp.where(first, residue, state.origin_residue)
        step = jnp.where(present, (value - origin) + (residue - origin_residue), 0)
        step = jnp.where(wraps, step - 2 * jnp.pi * jnp.round(step / (2 * jnp.pi)), step)

        # Two readings with the hinted noise differ by root two times that noise.
        waking = (state.unit == 0) & (step != 0)
        if self.patience:
            waking &= state.run < self.patience
        unit = jnp.where(
            waking, jnp.maximum(jnp.abs(step), 2**0.5 * known(sample.noise_std)), state.unit
        )
        awake = unit > 0

        # A held value repeats for a steady number of rows; a quantised one does not keep that up.
        repeat = (value == state.last) & (residue == state.last_residue)
        changed = present & ~repeat & ~first
        held = repeat & (state.run < state.hold)
        shorter = jnp.minimum(state.run, state.last_run)
        longer = jnp.maximum(state.run, state.last_run)
        steady = (longer <= self.longest_hold) & ((longer - shorter <= 1) | (longer == 2 * shorter))
        updated = CentringState(
            origin=origin,
            origin_residue=origin_residue,
            unit=unit,
            last=jnp.where(present, value, state.last),
            last_residue=jnp.where(present, residue, state.last_residue),
            run=jnp.where(changed, 1, jnp.minimum(state.run + present, self.longest_hold + 1)),
            last_run=jnp.where(changed, state.run, state.last_run),
            hold=jnp.where(changed, steady * shorter, state.hold),
        )
        leap = jnp.minimum(jnp.abs(step), jnp.abs(value - state.last)) > LARGEST_STEP * unit
        step = jnp.clip(step / jnp.where(awake, unit, 1), -LARGEST_STEP, LARGEST_STEP)
        fresh = awake & (present & ~held if sample.habits is None else sample.habits.fresh)
        return updated, Centred(step, present, repeat & present, fresh, awake, fresh & leap)

    def outgrown(self, centred: Centred, trusted: Flags, variance: Signals) -> Flags:
        """Where the unit no longer fits, as when the first change was a rounding error."""
        return trusted & (centred.leap | (variance < LEAST_VARIANCE))

    def move_origin(self, state: CentringState, sample: Sample, trusted: Flags) -> CentringState:
        return state._replace(
            origin=jnp.where(trusted, sample.value, state.origin),
            origin_residue=jnp.where(trusted, sample.residue, state.origin_residue),
        )
