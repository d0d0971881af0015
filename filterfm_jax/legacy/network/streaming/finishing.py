"""Four promises that training cannot guarantee, kept by small recursions after the network.

A larger `noise_std` is smoother. A stuck sensor's band does not narrow. An empty row continues
the last estimate. A surprise of 3 is rare on any stream.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.interface.contract import scan_steps
from filterfm_jax.legacy.predictors.arithmetic import quotient
from filterfm_jax.legacy.predictors.protocol import Flags, Signals

Sides = Float[Array, "*steps 2 signals"]
"""From the value down to the band's lower edge, and up to its upper one."""


class Motion(NamedTuple):
    """An estimate, in the readings' units and in periods. `level` is an offset from the origin."""

    level: Float[Array, "*steps signals"]
    rate: Float[Array, "*steps signals"]
    acceleration: Float[Array, "*steps signals"]
    sides: Sides


class Cues(NamedTuple):
    """What the front end knows of a row.

    Attributes:
        moved: How far the origin moves after it.
        overstatement: How many times too large the caller's `noise_std` must be.
        hint: That `noise_std`, or zero.
        repeats: The recent share of readings that repeated the one before.
    """

    dt: Float[Array, "*steps signals"]
    moved: Float[Array, "*steps signals"]
    overstatement: Float[Array, "*steps signals"]
    hint: Float[Array, "*steps signals"]
    repeats: Float[Array, "*steps signals"]
    repeat: Bool[Array, "*steps signals"]
    present: Bool[Array, "*steps signals"]


class FinishState(NamedTuple):
    """`kept` is the share of `last` that lives on for a period, and `slack` the most lag allowed.

    `usual` is the band's running mean, and `floor` its least while the reading repeats.
    `log_scale` is the log of what surprises are divided by.
    """

    last: Motion
    kept: Signals
    slack: Signals
    usual: Sides
    floor: Sides
    log_scale: Signals


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finishing:
    """It has no weights, and plays no part in training.

    Attributes:
        smoothing: The gain of the extra smoothing is the overstatement to minus this power.
        most_lag: That smoothing stays within this many of the caller's deviations.
        band_span: The readings over which the usual band is averaged.
        most_repeats: A sensor that repeats more often than this is coarse, and not stuck.
        continuation: The most weight that the extrapolated last estimate has in an empty row's.
        bend: The share of the acceleration in that, from two periods on. Its noise grows fast.
        agreement: That weight is halved where the two differ by so many half-widths of the band.
        horizon: It is halved too at this many periods.
        alarm: The surprise that `alarm_rate` of the readings may exceed.
        alarm_step: How much each alarm adds to the log of the surprises' scale.
        largest_scale: It leaves a spike of ten noise deviations above the alarm.
    """

    smoothing: float = 0.75
    most_lag: float = 3.0
    band_span: float = 16.0
    most_repeats: float = 0.4
    continuation: float = 0.95
    bend: float = 0.3
    agreement: float = 2.0
    horizon: float = 22.0
    alarm: float = 3.0
    alarm_rate: float = 0.005
    alarm_step: float = 0.25
    largest_scale: float = 2.2

    def init(self, signals: int) -> FinishState:
        zero, sides = jnp.zeros(signals, jnp.float32), jnp.zeros((2, signals), jnp.float32)
        return FinishState(Motion(zero, zero, zero, sides), zero, zero, sides, sides, zero)

    def _continued(self, last: Motion, found: Motion, present: Flags, dt: Signals) -> Motion:
        """Draws an empty row's estimate towards the last one, extrapolated.

        Within a period it starts from that. Beyond one they are averaged, as far as they agree:
        their errors differ, so the mean beats both.
        """
        bend = 1 + (self.bend - 1) * jnp.clip(dt - 1, 0, 1)
        reached = last.level + dt * (last.rate + dt * bend * last.acceleration / 2)
        reach = found.sides.mean(0)
        apart = jnp.abs(reached - found.level)
        apart = quotient(jnp.minimum(apart, 1e3 * reach), jnp.where(reach > 0, reach, 1))
        later = (
            jnp.clip(dt - 1, 0, 1)
            * (reach > 0)
            * self.continuation
            / (1 + (apart / self.agreement) ** 4)
        )
        later /= 1 + (dt / self.horizon) ** 2
        soon = ~present * jnp.maximum(1 - dt, 0)
        share = jnp.where(~present & (apart < 10), later, 0) + soon
        return Motion(
            level=found.level + jnp.where(share > 0, share * (reached - found.level), 0),
            rate=found.rate
            + soon * (last.rate + jnp.minimum(dt, 1) * last.acceleration - found.rate),
            acceleration=found.acceleration + soon * (last.acceleration - found.acceleration),
            sides=found.sides + soon * (last.sides - found.sides),
        )

    def _step(
        self, state: FinishState, found: Motion, surprise: Signals, cues: Cues
    ) -> tuple[FinishState, tuple[Motion, Signals]]:
        last, dt, present = state.last, cues.dt, cues.present
        kept = jnp.where(present, 1 - cues.overstatement**-self.smoothing, state.kept)
        slack = jnp.where(present, self.most_lag * cues.hint, state.slack)
        share = (kept > 0) * jnp.where(kept > 0, kept, 1) ** jnp.maximum(dt, 1)
        sides = found.sides * (1 - kept) ** (-0.5 / self.smoothing)

        sides = jnp.where(cues.repeat, jnp.maximum(sides, state.floor), sides)
        changed = present & ~cues.repeat
        usual = state.usual + changed * (sides - state.usual) / self.band_span
        floor = (cues.repeats < self.most_repeats) * jnp.maximum(sides, usual)

        lag = share * (last.level + dt * last.rate - found.level)
        smooth = Motion(
            level=found.level + lag.clip(-slack, slack),
            rate=found.rate + share * (last.rate - found.rate),
            acceleration=found.acceleration + share * (last.acceleration - found.acceleration),
            sides=sides,
        )
        now = self._continued(last, smooth, present, dt)

        scaled = surprise * jnp.exp(-state.log_scale)
        alarmed = (jnp.abs(scaled) > self.alarm) - self.alarm_rate
        log_scale = state.log_scale + present * self.alarm_step * alarmed
        return FinishState(
            last=now._replace(level=now.level - cues.moved),
            kept=kept,
            slack=slack,
            usual=usual,
            floor=jnp.where(changed, floor, state.floor),
            log_scale=log_scale.clip(0, jnp.log(self.largest_scale)),
        ), (now, scaled)

    def run(
        self, state: FinishState, found: Motion, surprise: Float[Array, "steps signals"], cues: Cues
    ) -> tuple[FinishState, tuple[Motion, Float[Array, "steps signals"]]]:
        return scan_steps(self._step, state, found, surprise, cues)
