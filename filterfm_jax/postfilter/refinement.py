"""Takes the guarded estimate through the post-filter, and then through any `bandwidth`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from filterfm_jax.contract import Params, scan_steps
from filterfm_jax.guard.guard import Claim, Setting
from filterfm_jax.guard.roughness import Roughness
from filterfm_jax.postfilter import bandwidth
from filterfm_jax.postfilter.bandwidth import LowPass, Refined
from filterfm_jax.postfilter.evidence import Evidence, Heard
from filterfm_jax.postfilter.network import Postfilter, tokenise
from filterfm_jax.predictors.arithmetic import apart, bounded, chosen, known
from filterfm_jax.predictors.protocol import Flags, Lanes

_YOUNG = 3


class RefinementState(NamedTuple):
    """The last row's estimate is `origin + residue + level`, and `correction` was added to it."""

    origin: Lanes
    residue: Lanes
    level: Lanes
    correction: Lanes
    evidence: Evidence
    low_pass: LowPass


def init(postfilter: Postfilter, limits: Lanes) -> RefinementState:
    zero, evidence = jnp.zeros_like(limits), postfilter.analysis.init(len(limits))
    return RefinementState(zero + jnp.nan, zero, zero, zero, evidence, bandwidth.init(limits))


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


def _judged(postfilter: Postfilter, params: Params, evidence: Evidence, row: Heard) -> Refined:
    found, unit, stride = (
        postfilter.judge(params, tokenise(evidence, row)),
        evidence.unit,
        row.stride,
    )
    refined = Refined(
        level=unit * found.level,
        rate=row.rate + unit * found.rate / stride,
        acceleration=row.acceleration + unit * found.acceleration / stride / stride,
        below=unit * found.below,
        above=unit * found.above,
        rate_reach=unit * found.rate_reach / stride,
        noise=unit * found.noise,
        noise_time=found.noise_time * stride,
    )
    reach = (row.below + row.above) / stride
    plain = Refined(
        0 * unit, row.rate, row.acceleration, row.below, row.above, reach, row.noise, stride
    )
    return chosen((unit > 0) & (evidence.count >= _YOUNG), jax.tree.map(bounded, refined), plain)


def run(
    postfilter: Postfilter,
    params: Params,
    state: RefinementState,
    guarded: tuple[Claim, Setting, Roughness],
    period: Array,
    wraps: Flags,
) -> tuple[RefinementState, Refined]:
    def step(
        state: RefinementState, claim: Claim, row: Setting, rough: Roughness, period: Lanes
    ) -> tuple[RefinementState, Refined]:
        heard, habits = _heard(state, claim, row, rough, wraps), row.habits
        evidence = postfilter.analysis.step(state.evidence, heard)
        found = _judged(postfilter, params, evidence, heard)
        motion = heard.motion + found.level - state.correction
        residual = (1 - heard.rejected) * (heard.residual - found.level)
        given = motion, residual, habits.fresh, row.dt, period
        low_pass, limited = bandwidth.step(state.low_pass, found, *given)
        limited = limited._replace(rate=limited.rate.clip(-habits.max_rate, habits.max_rate))
        zero = jnp.zeros_like(period)
        standing = Refined(
            zero, zero, zero, heard.below, heard.above, zero, heard.noise, habits.stride
        )
        place = row.origin, row.residue, known(claim.value), found.level
        begun = jnp.isfinite(row.origin) & jnp.isfinite(habits.last) & ~habits.on_change
        return chosen(
            begun, (RefinementState(*place, evidence, low_pass), limited), (state, standing)
        )

    return scan_steps(step, state, *guarded, period, remat=True)
