"""Keeps the scale of a channel's innovations, and keeps wild readings from the predictors.

The gate decides nothing about the estimate: the network may follow any reading at once.
"""

from typing import NamedTuple

import jax.numpy as jnp

from filterfm_jax.core.arithmetic import averaged, chosen, within
from filterfm_jax.core.intake import LARGEST_STEP, MOST_COUNTED, Flags, PerChannel, Sample

WILD = 5.5  # In scales, which is 4.4 deviations of Gaussian noise.
EARLY_SLACK = 6.0  # Over the readings so far, it widens that.
FAST_SCALE_SPAN = 6.0
SCALE_SPAN = 48.0
SLOW_SCALE_SPAN = 400.0
FAST_SCALE_SHARE = 0.7
SCALE_FALL = 6.0  # The scale is at most so many times the fast one.
LEAST_SCALE = 3e-3  # In usual changes, for a channel with no noise.
SHIFT_AGREEMENT = 0.6  # A second wild reading confirms the first, if it is this much nearer to it.
LONGEST_WILD_RUN = 3.0
WILD_RUN_GROWTH = 4.0  # How fast the scale may grow during such a run.
RANGE_MARGIN = 0.5  # A prediction may leave the range so far by this share of it.
NOISE_MARGIN = 3.0  # And by so many scales more.
ECHO_SPAN = 100.0
FALSE_START_READINGS = 12.0  # A device may begin with nonsense, which sets a false scale.
FALSE_START_RUN = 3.0  # That shows in so many changes in a row that are far too small.
FALSE_START_RATIO = 8.0
WIDEST_SCALE = 1e6  # In units. Beyond it, or its inverse, the channel takes a new unit.


class Gate(NamedTuple):
    """The scales are running means of the innovations' size. `echo` is their autocorrelation."""

    readings: PerChannel
    fast: PerChannel
    usual: PerChannel
    slow: PerChannel
    wild_run: PerChannel
    calm_run: PerChannel
    low: PerChannel
    high: PerChannel
    last_miss: PerChannel
    echo: PerChannel

    def scale(self, x: Sample) -> PerChannel:
        return jnp.where(x.awake, jnp.maximum(self.usual, LEAST_SCALE * x.usual_change), 1)

    def bounds(self, x: Sample) -> tuple[PerChannel, PerChannel]:
        margin = RANGE_MARGIN * (self.high - self.low) + NOISE_MARGIN * self.scale(x)
        return self.low - margin, self.high + margin


class Verdict(NamedTuple):
    """A `wild` reading misses by over the `limit`. It is `trusted` only as a confirmed `shift`."""

    wild: Flags
    shift: Flags
    trusted: Flags
    miss: PerChannel
    limit: PerChannel


def start(x: Sample) -> Gate:
    """The longer a channel stood still, the wilder its first change is."""
    zero, scale = jnp.zeros_like(x.step), 1 / x.equal_readings.clip(1) ** 2
    return Gate(zero, scale, scale, scale, zero, zero, zero, zero, zero, zero)


def judge(gate: Gate, x: Sample, blend: PerChannel, growth: PerChannel) -> tuple[Gate, Verdict]:
    size = jnp.maximum(gate.scale(x), FAST_SCALE_SHARE * gate.fast)
    limit = WILD * (1 + EARLY_SLACK / (gate.readings + 1)) * size * growth
    miss = x.fresh * (x.step - blend)
    wild = jnp.abs(miss) > limit
    # Readings that were slightly wild do not vouch for one that leaps away from them.
    run = wild * jnp.minimum(~x.leap * gate.wild_run + 1, MOST_COUNTED)
    agrees = (run > 1) & (jnp.abs(x.change) < SHIFT_AGREEMENT * jnp.abs(miss))
    shift = wild & (agrees | (run >= LONGEST_WILD_RUN))
    trusted = x.fresh & (~wild | shift)

    most = limit * jnp.where(run >= LONGEST_WILD_RUN, WILD_RUN_GROWTH, 1)
    seen = jnp.minimum(jnp.abs(jnp.where(shift, x.change, miss)), most) / growth
    count = jnp.minimum(gate.readings + 1, MOST_COUNTED)
    fast = averaged(gate.fast, seen, count, FAST_SCALE_SPAN)
    usual = jnp.minimum(averaged(gate.usual, seen, count, SCALE_SPAN), SCALE_FALL * fast)
    tame = within(miss / (gate._replace(usual=usual).scale(x) * growth), 2.0)
    calm = FALSE_START_RATIO * jnp.abs(x.change) < usual
    updated = Gate(
        readings=count,
        fast=fast,
        usual=usual,
        slow=averaged(gate.slow, seen, count, SLOW_SCALE_SPAN),
        wild_run=run,
        calm_run=jnp.where(x.change != 0, calm * (gate.calm_run + 1), gate.calm_run),
        low=jnp.where(trusted, jnp.minimum(gate.low, x.step), gate.low),
        high=jnp.where(trusted, jnp.maximum(gate.high, x.step), gate.high),
        last_miss=tame,
        echo=averaged(gate.echo, tame * gate.last_miss, count + 4, ECHO_SPAN),
    )
    return chosen(x.fresh, updated, gate), Verdict(wild, shift, trusted, miss, limit)


def is_lost(gate: Gate, x: Sample, verdict: Verdict) -> Flags:
    """Where the channel has to fall asleep, and take its next change for its unit."""
    scale = gate.scale(x)
    false_start = (gate.readings <= FALSE_START_READINGS) & (gate.calm_run >= FALSE_START_RUN)
    outgrown = (scale > WIDEST_SCALE) | (scale < 1 / WIDEST_SCALE)
    return verdict.trusted & (false_start | outgrown | (jnp.abs(x.step) >= LARGEST_STEP))
