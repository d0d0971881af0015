"""What the raw readings alone can tell: which are new, how often they come, and in what unit.

A reading becomes a step from the *origin*, the last trusted reading, in *units* of the channel's
first change. So offsets, units and signs cannot matter. Readings arrive in two float32 halves,
which keeps float64's precision. Until its first change, a channel is *asleep*.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from filterfm_jax.core.arithmetic import (
    LARGEST,
    averaged,
    chosen,
    difference,
    known,
    quotient,
    within,
)
from filterfm_jax.core.clock import Tick

MOST_COUNTED = 1e4  # Beyond every span, and exact in float32.
UNCHECKED = 3.0  # The first readings pass `max_rate`, since any of them may be the wrong one.
RATE_SLACK = 4.0  # In usual changes: what noise may add to the most that `max_rate` allows.
LONGEST_RIVALRY = 100.0  # So many refused readings that agree always win.
CHANGE_SPAN = 32.0
CHANGE_GROWTH = 4.0  # One change counts for at most so many usual ones.
CHANGE_FALL = 8.0  # The usual change is at most so many times the larger of the last two.
RUN_SPAN = 8.0
RUN_SLACK = 0.1  # How much the runs of a slow sensor's held values may differ.
SAME_SIZE = 1e-3
HOLD_VOTE = 0.55
LEAP = 100.0
REPEAT_SPAN = 100.0
ROWS_SPAN = 16.0
HINT_SPAN = 48.0
WIDEST_HINT = 2.5  # The log of the most that one row's `noise_std` differs from the usual.
LARGEST_STEP = 1e9  # In units. Its square, times any gain, stays within float32.
LARGEST_RESCALE = 1e3

PerChannel = Float[Array, "channels"]
Flags = Bool[Array, "channels"]


class Told(NamedTuple):
    """The channels' `Traits` as a state holds them. `max_rate` is negative where there is none."""

    wraps: PerChannel
    max_rate: PerChannel
    on_change: PerChannel
    outliers: PerChannel
    bandwidth: PerChannel
    steadiness: PerChannel


class Intake(NamedTuple):
    """Values and times are in the caller's units.

    Attributes:
        readings: How many have passed `max_rate`, of which the last came `waited` ago.
        rival: The distance of the latest that did not, and `rival_run` how many agree with it.
        turning: How often successive changes have the same sign, from minus one to one.
        run: The readings for which the last value has stood. Up to `hold` of them are repeats of
            a slow sensor, and no news.
        steady: The share of runs that were as long as the one before.
        coarse: The share of changes that were as large as the one before, as a converter's are.
        rows: Since the last new reading.
        stride: The usual time between new readings.
    """

    last: PerChannel
    last_residue: PerChannel
    origin: PerChannel
    origin_residue: PerChannel
    unit: PerChannel
    readings: PerChannel
    waited: PerChannel
    rival: PerChannel
    rival_run: PerChannel
    changes: PerChannel
    change: PerChannel
    usual_change: PerChannel
    turning: PerChannel
    run: PerChannel
    last_run: PerChannel
    steady: PerChannel
    coarse: PerChannel
    hold: PerChannel
    repeats: PerChannel
    rows: PerChannel
    last_rows: PerChannel
    rows_per_reading: PerChannel
    stride: PerChannel
    hints: PerChannel
    log_hint: PerChannel


class Sample(NamedTuple):
    """One row, in units and strides.

    Attributes:
        present: Whether there is a reading, and it was not `refused` for its speed.
        fresh: Whether it is also news, in a channel that is `awake`.
        leap: Whether its change is over `LEAP` times the last one.
        asleep: Whether the channel was so before this row, after `equal_readings`.
        step: The latest reading's distance from the origin, and `change` from the one before.
        by_stamps: The time since the row before, and `by_rows` the same if rows are evenly spaced.
        stamps_rescale: The stride over the last row's, by each of those clocks.
        hint: The caller's `noise_std`, or minus one. `relative_noise` is its square over the usual.
    """

    present: Flags
    refused: Flags
    repeat: Flags
    fresh: Flags
    leap: Flags
    asleep: Flags
    awake: Flags
    step: PerChannel
    change: PerChannel
    usual_change: PerChannel
    equal_readings: PerChannel
    by_stamps: PerChannel
    by_rows: PerChannel
    stamps_rescale: PerChannel
    rows_rescale: PerChannel
    hint: PerChannel
    relative_noise: PerChannel


def _too_fast(
    s: Intake, told: Told, read: Flags, change: PerChannel, hint: PerChannel
) -> tuple[Intake, Flags]:
    """Refused readings that agree take over once they outnumber those that were accepted."""
    reach = told.max_rate * s.waited + RATE_SLACK * jnp.maximum(s.usual_change, known(hint))
    beyond = read & (told.max_rate >= 0) & (s.readings >= UNCHECKED) & (jnp.abs(change) > reach)
    run = jnp.where(jnp.abs(change - s.rival) < jnp.abs(change) / 2, s.rival_run + 1, 1)
    refused = run <= jnp.minimum(s.readings, LONGEST_RIVALRY)
    challenged = s._replace(rival=change, rival_run=run, readings=refused * s.readings)
    return chosen(beyond, challenged, s), beyond & refused


def _note_change(s: Intake, change: PerChannel) -> Intake:
    size, before = jnp.abs(change), jnp.abs(s.change)
    count = jnp.minimum(s.changes + 1, MOST_COUNTED)
    counted = jnp.where(count > 1, jnp.minimum(size, CHANGE_GROWTH * s.usual_change), size)
    usual = averaged(s.usual_change, counted, count, CHANGE_SPAN)
    shorter, longer = jnp.minimum(s.run, s.last_run), jnp.maximum(s.run, s.last_run)
    slack = jnp.floor(RUN_SLACK * shorter + 0.05)
    alike = (shorter > 1) & ((longer - shorter <= slack + 1) | (longer == 2 * shorter))
    steady = averaged(s.steady, alike, count - 1, RUN_SPAN)
    coarse = averaged(s.coarse, jnp.abs(size - before) < SAME_SIZE * size, count - 1, RUN_SPAN)
    return s._replace(
        changes=count,
        change=change,
        usual_change=jnp.minimum(usual, CHANGE_FALL * jnp.maximum(size, before)),
        turning=averaged(s.turning, jnp.sign(change) * jnp.sign(s.change), count, REPEAT_SPAN),
        run=jnp.zeros_like(size),
        last_run=s.run,
        steady=steady,
        coarse=coarse,
        hold=((steady > HOLD_VOTE) & (coarse < HOLD_VOTE)) * (shorter + slack),
    )


def _note_timing(
    s: Intake, told: Told, tick: Tick, fresh: Flags, changed: Flags
) -> tuple[Intake, tuple[PerChannel, ...]]:
    """A channel that is logged on change counts one stride for each reading, whatever the time."""
    before = s.rows_per_reading.clip(1)
    waited = (s.readings > 0) * jnp.minimum(s.rows + tick.rows, MOST_COUNTED)
    rows = jnp.where(changed, jnp.maximum(s.hold, waited), waited)
    # The shorter of two intervals is taken, so that one gap does not count.
    shorter = jnp.where(s.last_rows > 0, jnp.minimum(rows, s.last_rows), rows)
    early = (s.hold > 0) & (s.changes <= RUN_SPAN)
    usual = jnp.where(early, rows, averaged(before, shorter, s.changes, ROWS_SPAN))
    noted = s._replace(rows=jnp.zeros_like(rows), last_rows=rows, rows_per_reading=usual)
    s = chosen(fresh & (waited > 0), noted, s._replace(rows=waited))
    now = s.rows_per_reading.clip(1)
    stride = now * tick.spacing
    rescale = stride / jnp.where((s.stride > 0) & ~tick.first, s.stride, stride)
    timed = tick.interval / stride, tick.rows / now
    timed += rescale.clip(1 / LARGEST_RESCALE, LARGEST_RESCALE), now / before  # type: ignore[assignment]
    counted = 1.0 * fresh, 1.0 * fresh, jnp.ones_like(now), jnp.ones_like(now)
    return s._replace(stride=stride), chosen(told.on_change > 0, counted, timed)


def _note_hint(s: Intake, hinted: Flags, hint: PerChannel) -> tuple[Intake, PerChannel]:
    log_hint = jnp.log(jnp.where(hint > 0, hint, np.finfo(np.float32).tiny))
    count = jnp.minimum(s.hints + 1, HINT_SPAN)
    noted = s._replace(hints=count, log_hint=averaged(s.log_hint, log_hint, count, HINT_SPAN))
    relative = jnp.exp(2 * hinted * within(log_hint - noted.log_hint, WIDEST_HINT))
    return chosen(hinted, noted, s), relative


def step(
    s: Intake, told: Told, tick: Tick, value: PerChannel, residue: PerChannel, hint: PerChannel
) -> tuple[Intake, Sample]:
    read, first, wraps = jnp.isfinite(value), s.run == 0, told.wraps > 0
    now = known(value), known(residue)
    change = (read & ~first) * difference(now, (s.last, s.last_residue), wraps)
    s = s._replace(waited=jnp.minimum(s.waited + tick.interval, LARGEST))
    s, refused = _too_fast(s, told, read, change, hint)
    present, change = read & ~refused, ~refused * change
    repeat, asleep, equal_readings = present & ~first & (change == 0), s.unit == 0, s.run
    fresh = present & ~(repeat & (s.run < s.hold) & (told.on_change == 0))
    leap = jnp.abs(change) / LEAP > jnp.abs(s.change)
    was_holding, s = s.hold > 0, chosen(change != 0, _note_change(s, change), s)
    s = s._replace(usual_change=jnp.where(asleep, jnp.abs(change), s.usual_change))
    # A sensor that turns out to be slow starts afresh, since its repeats had passed for readings.
    asleep |= ~was_holding & (s.hold > 0) & (s.changes <= RUN_SPAN)
    equal_readings = jnp.where(s.hold > 0, 1, equal_readings)
    s = chosen(asleep, s._replace(origin=s.last, origin_residue=s.last_residue, unit=change), s)
    s, times = _note_timing(s, told, tick, fresh, change != 0)
    hinted = present & (hint >= 0) & jnp.isfinite(hint)
    s, relative_noise = _note_hint(s, hinted, known(hint))

    readings, zero = jnp.minimum(s.readings + 1, MOST_COUNTED), jnp.zeros_like(change)
    taken = s._replace(
        last=now[0],
        last_residue=now[1],
        readings=readings,
        waited=zero,
        rival=zero,
        rival_run=zero,
        run=jnp.minimum(s.run + 1, MOST_COUNTED),
        repeats=averaged(s.repeats, repeat, readings - 1, REPEAT_SPAN),
    )
    s, awake = chosen(present, taken, s), s.unit != 0
    unit = jnp.where(awake, s.unit, 1)

    def in_units(x: PerChannel) -> PerChannel:
        return within(quotient(x, unit), LARGEST_STEP)

    distance = difference((s.last, s.last_residue), (s.origin, s.origin_residue), wraps)
    return s, Sample._make(
        [
            *(present, refused, repeat, fresh & awake, leap, asleep, awake),
            *(awake * in_units(distance), in_units(change), jnp.abs(in_units(s.usual_change))),
            *(equal_readings, *times),
            *(jnp.where(hinted, jnp.abs(in_units(known(hint))), -1), relative_noise),
        ]
    )
