"""Finds a series' period from its intervals so far, so that a stream and a whole record agree.

On a regular clock the period is the commonest interval, and a multiple of it means dropped rows. On
any other clock it is the mean interval.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from filterfm_jax.core.arithmetic import LARGEST, averaged, chosen

CLOCK_SPAN = 256.0
OUTAGE = 8.0  # In mean intervals. A longer one counts in full only if such pauses recur.
LONGEST_KEPT = 0.98  # The share of the longest interval that is remembered after each row.
PAUSE_GROWTH = 2.3  # A pause recurs if it is at most so many times that.
LONGEST_BURST = 40.0  # In rows. More short intervals than this mean that the rate has changed.
GRID_TOLERANCE = 0.15  # In periods.
MOST_VOTES = 8.0
REGULARITY_SPAN = 32.0
OFF_GRID_PENALTY = 3.0  # One interval off the grid outweighs so many on it.
SPARSEST_GRID = 2.6  # A mean of more periods than this shows bursts, and not dropped rows.
UNTIMED_ROWS = 4.0  # After so many rows, one with no interval also counts towards the period.
MOST_BRIDGED = 12
LONGEST_INTERVAL = 1e6  # In periods.

Scalar = Float[Array, ""]


class Clock(NamedTuple):
    """`given` is the caller's period, or zero. The `mode` is found by a running majority vote.

    `uncounted` is what the mean left out of the last outage, and gets back if that recurs.
    """

    given: Scalar
    started: Scalar
    intervals: Scalar
    mean: Scalar
    longest: Scalar
    uncounted: Scalar
    short_run: Scalar
    mode: Scalar
    votes: Scalar
    regularity: Scalar


class Tick(NamedTuple):
    """One row's time.

    Attributes:
        interval: Since the row before, by the stamps.
        rows: The same in rows, as if they were evenly spaced. The `dropped` ones count too.
        spacing: The period that was found. `period` is the caller's, if they gave one.
        first: Whether it is the first spacing that is no guess, and so not a change of pace.
    """

    interval: Scalar
    rows: Scalar
    spacing: Scalar
    period: Scalar
    dropped: Int[Array, ""]
    first: Bool[Array, ""]


def _note_mean(clock: Clock, interval: Scalar) -> Clock:
    is_pause = (clock.mean > 0) & (interval > OUTAGE * clock.mean)
    outage = is_pause & (interval / PAUSE_GROWTH > clock.longest)
    counted = interval + is_pause * jnp.minimum(clock.uncounted, interval)
    counted = jnp.where(outage, OUTAGE * clock.mean, counted)
    count = jnp.minimum(clock.intervals + 1, CLOCK_SPAN)
    short_run = (OUTAGE * interval < clock.mean) * jnp.minimum(clock.short_run + 1, CLOCK_SPAN)
    faster = (interval > 0) & (short_run > jnp.minimum(count - short_run, LONGEST_BURST))
    count = jnp.where(faster, 1, count)
    return clock._replace(
        intervals=count,
        short_run=~faster * short_run,
        mean=jnp.where(count == 1, counted, averaged(clock.mean, counted, count, CLOCK_SPAN)),
        longest=jnp.maximum(interval, LONGEST_KEPT * clock.longest),
        uncounted=jnp.where(is_pause, outage * (interval - counted), clock.uncounted),
    )


def _note_mode(clock: Clock, interval: Scalar) -> Clock:
    matches = jnp.abs(interval - clock.mode) < GRID_TOLERANCE * clock.mode
    votes = jnp.where(matches, jnp.minimum(clock.votes + 1, MOST_VOTES), clock.votes - 0.5)
    mode = clock.mode + matches * (interval - clock.mode) / (votes + 1)
    mode = jnp.where((votes < 0) & (interval > 0), interval, mode)
    multiple = (mode > 0) * jnp.minimum(interval / jnp.where(mode > 0, mode, 1), LONGEST_INTERVAL)
    on_grid = jnp.abs(multiple - jnp.round(multiple).clip(1)) < GRID_TOLERANCE
    vote = jnp.where(on_grid, 1, -OFF_GRID_PENALTY)
    regularity = averaged(clock.regularity, vote, clock.intervals, REGULARITY_SPAN)
    return clock._replace(mode=mode, votes=votes.clip(0), regularity=regularity)


def step(clock: Clock, dt: Scalar) -> tuple[Clock, Tick]:
    """A `dt` of NaN is one period, and so is that of a stream's first row."""
    timed = (clock.started > 0) & ~jnp.isnan(dt)
    guessed = (clock.mean == 0) & (clock.given == 0)
    usual = jnp.where(clock.given > 0, clock.given, jnp.where(clock.mean > 0, clock.mean, 1))
    dt = jnp.where(timed, dt, usual).clip(0, LARGEST / OUTAGE)
    clock = chosen(
        timed | (clock.started >= UNTIMED_ROWS), _note_mode(_note_mean(clock, dt), dt), clock
    )
    regular = (clock.regularity > 0) & (clock.mean < SPARSEST_GRID * clock.mode)
    found = jnp.where(regular, clock.mode, clock.mean)
    spacing = jnp.where(found > 0, found, jnp.where(clock.given > 0, clock.given, 1))
    period = jnp.where(clock.given > 0, clock.given, spacing)
    interval = jnp.minimum(jnp.where(timed, dt, period), LONGEST_INTERVAL * spacing)
    rows = interval / spacing
    dropped = regular * (jnp.round(rows) - 1).clip(0, MOST_BRIDGED)
    rows = jnp.where(rows > LONGEST_BURST, rows, 1 + dropped)
    tick = Tick(interval, rows, spacing, period, dropped.astype(jnp.int32), guessed & (found > 0))
    return clock._replace(started=jnp.minimum(clock.started + 1, UNTIMED_ROWS)), tick
