"""Takes the guarded estimate through the post-filter, and then through any `bandwidth`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from filterfm_jax.interface.contract import Params, scan_steps
from filterfm_jax.legacy import constants as c
from filterfm_jax.legacy.guard.guard import Claim, Setting
from filterfm_jax.legacy.guard.roughness import Roughness
from filterfm_jax.legacy.postfilter import bandwidth
from filterfm_jax.legacy.postfilter.bandwidth import LowPass, Refined
from filterfm_jax.legacy.postfilter.evidence import MIDDLE, Evidence, Heard
from filterfm_jax.legacy.postfilter.network import Postfilter, tokenise
from filterfm_jax.legacy.predictors.arithmetic import (
    apart,
    between,
    bounded,
    chosen,
    known,
    ramp,
    ratio,
)
from filterfm_jax.legacy.predictors.protocol import Flags, Signals

_YOUNG = 3


class Travel(NamedTuple):
    """The proposed estimate's long-run `mean`, as an offset, and its usual distance from that."""

    mean: Signals
    size: Signals


class RefinementState(NamedTuple):
    """The last row's estimate is `origin + residue + level`, and `last` is what was made of it.

    `lively` is one where the sensor seldom repeated itself, when it last changed.
    """

    origin: Signals
    residue: Signals
    level: Signals
    lively: Signals
    last: Refined
    travel: Travel
    evidence: Evidence
    low_pass: LowPass


def init(postfilter: Postfilter, limits: Signals) -> RefinementState:
    zero, evidence = jnp.zeros_like(limits), postfilter.analysis.init(len(limits))
    last = Refined._make([zero] * len(Refined._fields))
    return RefinementState(
        zero + jnp.nan, zero, zero, zero, last, Travel(zero, zero), evidence, bandwidth.init(limits)
    )


def _heard(
    state: RefinementState, claim: Claim, row: Setting, rough: Roughness, wraps: Flags
) -> Heard:
    habits, origin, value = row.habits, (known(row.origin), known(row.residue)), known(claim.value)
    reading = apart((known(habits.last), habits.last_residue), origin, wraps)
    motion = apart(origin, (known(state.origin), state.residue), wraps) + (value - state.level)
    return Heard(
        motion=jnp.isfinite(state.origin) * apart((motion, 0 * motion), (0 * motion,) * 2, wraps),
        residual=bounded(reading - value),
        innovation=bounded(reading - known(row.prior)),
        below=value - known(claim.lower),
        above=known(claim.upper) - value,
        rate=known(claim.rate),
        acceleration=known(claim.acceleration),
        noise=known(row.noise),
        rejected=claim.rejected,
        roughness=rough.first,
        repeats=rough.repeats,
        stride=habits.stride,
        hint=row.hint,
        dt=row.dt,
        fresh=habits.fresh,
    )


def _room(rough: Roughness) -> Signals:
    """For a correction. There is none after a lone stair."""
    lone = jnp.abs(rough.stair) / c.LONE_STAIR >= rough.first
    return ~lone * bounded(c.ROOM_FOR_COLOUR * rough.first)


def _proposed(
    postfilter: Postfilter, params: Params, evidence: Evidence, row: Heard, room: Signals
) -> Refined:
    """The first three fields are corrections."""
    found = postfilter.judge(params, tokenise(evidence, row))
    unit, stride = evidence.unit, row.stride
    refined = Refined(
        level=between(bounded(unit * found.level), 0, row.residual, room),
        rate=bounded(unit * found.rate).clip(-room, room) / stride,
        acceleration=bounded(unit * found.acceleration).clip(-room, room) / stride / stride,
        below=unit * found.below,
        above=unit * found.above,
        rate_reach=unit * found.rate_reach / stride,
        noise=unit * found.noise,
        noise_time=found.noise_time * stride,
    )
    return jax.tree.map(bounded, refined)


def _travelled(travel: Travel, proposed: Refined, evidence: Evidence, row: Heard) -> Travel:
    mean, count = bounded(travel.mean - row.motion), evidence.count.clip(1)
    mean += row.fresh / count.clip(max=c.TRAVEL_SPANS[0]) * (proposed.level - mean)
    gain = row.fresh / (count / 3 + 1).clip(max=c.TRAVEL_SPANS[1])
    size = travel.size + gain * (jnp.abs(proposed.level - mean) - travel.size)
    return Travel(mean, (count > 1) * size)


def _trusted(
    proposed: Refined, travel: Travel, evidence: Evidence, row: Heard, resting: Signals
) -> Refined:
    """Coloured noise with no larger signal above it may be the signal, unless it was named.

    Nor can smooth noise be there if the readings are often at rest, as in nights of zeros.
    A `noise_std` far above what the readings show asks for smoothing, which has been done.
    """
    zero, reach = 0 * row.noise, (row.below + row.above) / row.stride
    plain = Refined(zero, zero, zero, row.below, row.above, reach, row.noise, row.stride)
    overstated = ratio(row.hint, evidence.misses[MIDDLE] + evidence.unit / 100)
    colour = jnp.maximum(proposed.noise - c.WHITE_ENOUGH * row.noise, 0) + evidence.unit / 1e4
    larger = ramp(ratio(travel.size, colour), *c.LARGER_SIGNAL)
    belied = ramp(resting, *c.QUIET) * ramp(proposed.noise_time / row.stride, *c.SMOOTH_NOISE)
    trust = jnp.where(row.hint > 0, ramp(overstated, *c.OVERSTATED), larger * (1 - belied))
    return _mixed(plain, proposed, (evidence.unit > 0) * (evidence.count >= _YOUNG) * trust)


def _mixed(a: Refined, b: Refined, share: Signals) -> Refined:
    return jax.tree.map(lambda x, y: (1 - share) * x + jnp.where(share > 0, share * y, 0), a, b)


def _held(found: Refined, evidence: Evidence, row: Heard, rough: Roughness) -> Refined:
    """Steps get no correction, and in a long gap it leads little further from the last reading."""
    recent = ramp(evidence.elapsed / row.stride, *c.LONG_GAP[:2])
    slack = recent * _room(rough) + c.LONG_GAP[2] * found.noise
    return found._replace(level=rough.gradual * between(found.level, 0, row.residual, slack))


def _coasted(
    found: Refined, last: Refined, evidence: Evidence, row: Heard, empty: Signals
) -> Refined:
    """A short gap follows the estimated rate, unless that is far off, as in a fast oscillation."""
    slope = row.rate + found.rate - row.dt / 2 * (row.acceleration + found.acceleration)
    pull = bounded(last.level - row.motion + bounded(row.dt * slope) - found.level)
    share = empty * jnp.maximum(1 - evidence.elapsed / row.stride / c.SHORT_GAP[0], 0)
    room = jnp.maximum(2 * c.SHORT_GAP[1] * row.noise - jnp.abs(pull), 0)
    return found._replace(level=found.level + share * pull.clip(-room, room))


def _finished(state: RefinementState, found: Refined, row: Setting, rejected: Signals) -> Refined:
    """An empty row or an outlier continues the last correction. A stuck band does not narrow."""
    last, stuck = state.last, state.lively * row.present * (row.habits.change == 0)
    found = _mixed(found, last, ~row.present * jnp.maximum(1 - row.dt, 0))
    return found._replace(
        level=found.level + rejected * (last.level - found.level),
        below=jnp.maximum(found.below, stuck * last.below),
        above=jnp.maximum(found.above, stuck * last.above),
    )


def run(
    postfilter: Postfilter,
    params: Params,
    state: RefinementState,
    guarded: tuple[Claim, Setting, Roughness],
    period: Array,
    wraps: Flags,
) -> tuple[RefinementState, Refined]:
    def step(
        state: RefinementState, claim: Claim, row: Setting, rough: Roughness, period: Signals
    ) -> tuple[RefinementState, Refined]:
        heard, habits = _heard(state, claim, row, rough, wraps), row.habits
        evidence = postfilter.analysis.step(state.evidence, heard)
        proposed = _proposed(postfilter, params, evidence, heard, _room(rough))
        travel = _travelled(state.travel, proposed, evidence, heard)
        found = _trusted(proposed, travel, evidence, heard, rough.resting)
        found = _held(found, evidence, heard, rough)
        found = _coasted(found, state.last, evidence, heard, rough.gradual * ~row.present)
        found = _finished(state, found, row, heard.rejected)
        motion = heard.motion + found.level - state.last.level
        residual = (1 - heard.rejected) * (heard.residual - found.level)
        whole = found._replace(
            rate=bounded(heard.rate + found.rate),
            acceleration=bounded(heard.acceleration + found.acceleration),
        )
        given = motion, residual, habits.fresh, row.dt, period
        low_pass, limited = bandwidth.step(state.low_pass, whole, *given)
        changed = habits.fresh & (habits.change != 0)
        lively = jnp.where(changed, rough.repeats < c.COARSE, state.lively)
        limited = limited._replace(rate=limited.rate.clip(-habits.max_rate, habits.max_rate))
        zero = jnp.zeros_like(period)
        standing = Refined(
            zero, zero, zero, heard.below, heard.above, zero, heard.noise, habits.stride
        )
        place = row.origin, row.residue, known(claim.value), lively, found, travel
        begun = jnp.isfinite(row.origin) & jnp.isfinite(habits.last) & ~habits.on_change
        return chosen(
            begun, (RefinementState(*place, evidence, low_pass), limited), (state, standing)
        )

    return scan_steps(step, state, *guarded, period, remat=True)
