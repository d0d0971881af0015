"""Keeps the estimate from being worse than holding the last reading.

On a row with a reading, the estimate lies between it and the model's. The model's correction counts
only if noise can explain its size, and as far as the model has foreseen readings better than the
last reading has. On an empty row, the last estimate moves with the model, within its record.

Levels are offsets from the origin in the readings' units, and times are in periods.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.interface.contract import scan_steps
from filterfm_jax.legacy import constants as c
from filterfm_jax.legacy.guard.glitches import Glitches
from filterfm_jax.legacy.guard.roughness import Roughness
from filterfm_jax.legacy.predictors.arithmetic import (
    apart,
    averaged_size,
    between,
    bounded,
    chosen,
    known,
    ramp,
    ratio,
)
from filterfm_jax.legacy.predictors.protocol import Flags, Habits, Signals

PerRow = Float[Array, "*steps signals"]


class GuardState(NamedTuple):
    """What stood at the last fresh reading, `elapsed` ago.

    Attributes:
        level: The estimate, with its `rate`. `model` is the model's own.
        agreed: How far the model's motion from there is to be followed.
        lowest: The estimates' least; likewise `highest` and `mean`.
        frontier: The recent share of them near the highest, less that near the lowest.
        dwell: For how long they have been far above the mean; below it, if negative.
        longest: The longest such time between readings.
        errors: The running misses of each guess at the next reading; see `_misses`.
    """

    origin: Signals
    origin_residue: Signals
    level: Signals
    rate: Signals
    model: Signals
    agreed: Signals
    elapsed: Signals
    lowest: Signals
    highest: Signals
    mean: Signals
    frontier: Signals
    dwell: Signals
    longest: Signals
    errors: Float[Array, "6 signals"]
    roughness: Roughness
    glitches: Glitches


class Claim(NamedTuple):
    """What the model says of a row, and then what the guard makes of it."""

    lower: PerRow
    value: PerRow
    upper: PerRow
    rate: PerRow
    acceleration: PerRow
    rejected: PerRow


class Setting(NamedTuple):
    """The rest of what is known of that row. `hint` is the caller's `noise_std`, or zero."""

    origin: PerRow
    residue: PerRow
    prior: PerRow
    noise: PerRow
    hint: PerRow
    dt: PerRow
    present: Bool[Array, "*steps signals"]
    habits: Habits


def init(signals: int) -> GuardState:
    zero = jnp.zeros(signals, jnp.float32)
    parts = (kind._make([zero] * len(kind._fields)) for kind in (Roughness, Glitches))
    return GuardState._make([zero + jnp.nan, *[zero] * 12, jnp.stack([zero] * 6), *parts])


def _moved(state: GuardState, row: Setting, reading: Signals, wraps: Flags) -> GuardState:
    """Measures the stored levels from this row's origin."""
    new, now = jnp.isnan(state.origin), (known(row.origin), known(row.residue))
    step = ~new * apart(now, (known(state.origin), state.origin_residue), wraps)
    levels = jnp.stack([state.level, state.model, state.lowest, state.highest, state.mean])
    level, model, lowest, highest, mean = jnp.where(new, reading, bounded(levels - step))
    return state._replace(
        level=level,
        model=model,
        lowest=lowest,
        highest=highest,
        mean=mean,
        origin=now[0],
        origin_residue=now[1],
        elapsed=jnp.minimum(state.elapsed + row.dt, c.LONGEST_GAP),
        glitches=state.glitches._replace(base=bounded(state.glitches.base - step)),
    )


def _misses(state: GuardState, row: Setting, reading: Signals, drift: Signals) -> Array:
    """Three guesses start from the last reading, two from the model, and one from the estimate."""
    change, prior = row.habits.change, bounded(known(row.prior))
    plain = change, change - drift, change - (prior - state.model)
    return jnp.stack(
        [*plain, reading - state.model - drift, reading - prior, reading - state.level]
    )


def _scored(state: GuardState, row: Setting, reading: Signals) -> GuardState:
    rough, drift = state.roughness, bounded(state.rate * state.elapsed)
    still, noise = reading - state.level, rough.most_noise
    miss = jnp.where(jnp.abs(still - drift) < jnp.abs(still), still - drift, still)
    jump = state.glitches.updated(
        reading, miss, noise, row.hint, rough.changes + 1, row.habits.stride
    )
    limit = jnp.where(state.glitches.open + jump.open > 0, c.SUDDEN * noise, jnp.inf)
    misses = _misses(state, row, reading, drift).clip(-limit, limit)
    errors = averaged_size(state.errors, misses, 1 / (rough.changes / 2 + 1).clip(max=c.SKILL_SPAN))
    after = rough.updated(row.habits.change, state.elapsed > c.SLOW)
    ceiling = jnp.where(rough.changes < c.YOUNG, c.SUDDEN * after.first, jnp.inf)
    return state._replace(errors=jnp.minimum(errors, ceiling), roughness=after, glitches=jump)


def _skill(state: GuardState) -> Signals:
    """A young stream has no record yet, and so gets credit, if it looks noisy.

    Coloured noise hides skill, so some leeway is given, unless exact repeats show a quiet sensor.
    """
    rough = state.roughness
    # The gradient of `min` is NaN where its rematerialised operand is rounded otherwise.
    plain = jnp.minimum(jnp.minimum(*state.errors[:2]), state.errors[2])
    gain = ratio(plain, jnp.minimum(*state.errors[3:5])) ** 2 - 1
    credit = c.CREDIT / rough.changes.clip(1, 2 * c.SKILL_SPAN)
    unproven = 1 - jnp.minimum(rough.changes / c.ROUGHNESS_SPAN, 1)
    smooth = 1 - ramp(ratio(rough.second, rough.first), *c.NOISE_LIKE)
    leeway = c.SKILL[0] * ramp(rough.repeats, 0.1, 0)
    return ((gain + credit + leeway) / (c.SKILL[1] + leeway)).clip(0, 1) * (1 - unproven * smooth)


def _dwell(state: GuardState, level: Signals, dt: Signals) -> Signals:
    offset = level - state.mean
    side = jnp.sign(offset) * (jnp.abs(offset) > c.FAR_OUT * (state.highest - state.lowest))
    return side * jnp.minimum((side * state.dwell).clip(0) + dt, c.LONGEST_GAP)


def _read(
    state: GuardState, row: Setting, reading: Signals, model: Signals, rate: Signals
) -> tuple[GuardState, Signals]:
    """For a fresh reading. Also gives the model's share."""
    change, before = row.habits.change, state.roughness.change
    state = chosen(row.habits.first, state, _scored(state, row, reading))
    rough, jump, elapsed = state.roughness, state.glitches, state.elapsed
    noise = jnp.maximum(jump.usual.clip(rough.most_noise, 2 * rough.most_noise), row.hint)
    room = c.ALLOWANCE[0] + c.ALLOWANCE[1] / rough.changes.clip(1)
    allowed = bounded(jnp.maximum(room * noise, rough.rounding))
    near = jnp.where(jump.may_doubt, 1, ramp(ratio(jnp.abs(model - reading), allowed), 1.5, 1))
    earned = rough.gradual * _skill(state)
    share = near * jnp.where(jump.may_doubt | (rough.rounding + row.hint > 0), 1, earned)
    level = jnp.where(share < 1, reading + share * (model - reading), model)
    level = jnp.where(jump.may_doubt, between(model, reading, jump.base, allowed), level)

    slope = bounded(between(change, 0, before) / jnp.where(elapsed > 0, elapsed, 1))
    slope = jnp.where(elapsed > 0, slope, state.rate)
    fastest = bounded(allowed + 2 * jnp.maximum(jnp.abs(change), jnp.abs(before))) / elapsed.clip(1)
    followed = (jump.open > 0) & (jnp.abs(level - reading) <= jnp.abs(level - jump.base))
    lowest, highest = jnp.minimum(state.lowest, level), jnp.maximum(state.highest, level)
    edge, taken = c.RANGE_MARGIN * (highest - lowest), rough.changes + 1
    side = 1.0 * (level > highest - edge) - (level < lowest + edge)
    dwell = _dwell(state, level, row.dt)
    return state._replace(
        dwell=dwell,
        longest=jnp.maximum(state.longest, jnp.abs(dwell)),
        level=level,
        rate=slope + near * (rate.clip(-fastest, fastest) - slope),
        model=model,
        agreed=~followed * rough.gradual * near,
        elapsed=jnp.zeros_like(elapsed),
        lowest=lowest,
        highest=highest,
        mean=state.mean + (level - state.mean) / taken.clip(max=c.SKILL_SPAN),
        frontier=state.frontier + (side - state.frontier) / taken.clip(max=c.ROUGHNESS_SPAN),
    ), share


def _unread(
    state: GuardState, reading: Signals, model: Signals, row: Setting
) -> tuple[GuardState, Signals]:
    """Gives the estimate for a row with no fresh reading.

    A model that stays far out for longer than the readings ever did has run away.
    """
    stride = row.habits.stride
    rough, last, strides = state.roughness, state.level, state.elapsed / stride
    drift = bounded(c.OVERSHOOT * state.rate * state.elapsed)
    miss = jnp.minimum(state.errors[5], 4 * rough.recent)  # A channel at rest stays so.
    wander = bounded(miss * strides * jnp.minimum(c.WANDER[0] * strides, c.WANDER[1]))
    level = last + state.agreed * between(model - state.model, 0, drift, wander)

    margin = c.RANGE_MARGIN * (state.highest - state.lowest) + 3 * rough.most_noise
    lasting = jnp.maximum(state.frontier * jnp.sign(drift), 0) ** 2
    beyond = last + drift * jnp.maximum(1 / strides.clip(1), lasting)
    level = level.clip(
        jnp.minimum(state.lowest - margin, beyond), jnp.maximum(state.highest + margin, beyond)
    )
    age = jnp.minimum(rough.changes / 2 + 1, c.SKILL_SPAN)
    trend = last + bounded((last - state.mean) * (strides / age))
    dwell = _dwell(state, level, row.dt)
    lost = ramp(jnp.abs(dwell) / (state.longest + c.SILENCE * stride), *c.OVERSTAYING)
    level += lost * (between(level, trend, state.mean) - level)
    roaming = state.longest / (stride * (rough.changes + 1))
    caution = c.CAUTION[0] * ramp(roaming, c.CAUTION[1] / 2, c.CAUTION[1])
    caution *= ramp(strides, c.CAUTION[2] / 4, c.CAUTION[2]) * ~row.present  # A held value is near.
    level += caution * (last + state.frontier**2 * (trend - last) / 2 - level)
    stands = (state.glitches.open > 0) * ramp(strides, c.SILENCE, 2 * c.SILENCE)
    return state._replace(dwell=dwell), level + stands * (reading - level)


def _step(wraps: Flags, state: GuardState, claim: Claim, row: Setting) -> tuple[GuardState, Claim]:
    habits, begun = row.habits, jnp.isfinite(row.origin) & jnp.isfinite(row.habits.last)
    claim = claim._replace(rejected=jnp.maximum(claim.rejected, habits.refused))
    latest, origin = (habits.last, habits.last_residue), (row.origin, row.residue)
    reading = apart(tuple(map(known, latest)), tuple(map(known, origin)), wraps)
    model = jnp.where(jnp.isfinite(claim.value), bounded(known(claim.value)), reading)
    sides = bounded(known(jnp.stack([model - claim.lower, claim.upper - model])).clip(0))
    moved, rate = _moved(state, row, reading, wraps), bounded(known(claim.rate))

    read, share = _read(moved, row, reading, model, rate)
    plain = bounded(c.BAND_DEVIATIONS * known(row.noise))
    waited, guess = _unread(moved, reading, model, row)
    level, sides, rate, rejected = chosen(
        habits.fresh,
        (
            read.level,
            sides + (1 - share) * (plain - sides).clip(0),
            read.rate,
            share * claim.rejected,
        ),
        (
            guess,
            jnp.maximum(sides, jnp.stack([guess - model, model - guess])),
            moved.rate + moved.agreed * (rate - moved.rate),
            claim.rejected,
        ),
    )
    rate = rate.clip(-habits.max_rate, habits.max_rate)
    found = Claim(level - sides[0], level, level + sides[1], rate, claim.acceleration, rejected)
    reach, zero = c.BAND_DEVIATIONS * row.hint, jnp.zeros_like(rate)
    standing = Claim(reading - reach, reading, reading + reach, zero, zero, 1.0 * habits.refused)
    after = chosen(habits.fresh, read, waited), chosen(habits.on_change, standing, found)
    return chosen(begun, after, (state, claim))


def run(
    state: GuardState, claims: Claim, rows: Setting, wraps: Flags
) -> tuple[GuardState, tuple[Claim, Roughness]]:
    def step(state: GuardState, claim: Claim, row: Setting) -> tuple[GuardState, tuple]:
        state, claim = _step(wraps, state, claim, row)
        return state, (claim, state.roughness)

    return scan_steps(step, state, claims, rows)
