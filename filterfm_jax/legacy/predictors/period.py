"""Turns intervals into periods, causally, so that a stream and a whole array agree.

Unless the caller gives one, the period is the first positive interval for as long as that is near
the median of the recent ones, and then moves to that.

Rows that are stamped as they arrive, in bursts, were read evenly: each counts as one period of the
mean interval. Where the readings move more across a pause than within a burst, the stamps are true.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.interface.contract import scan_steps
from filterfm_jax.legacy.constants import (
    BETWEEN_RATES,
    FEWEST_INTERVALS,
    LONGEST_GAP,
    ODD_START,
    PERIOD_TOLERANCE,
    RECENT_INTERVALS,
    RETIMING,
    TRUE_PAUSE,
)
from filterfm_jax.legacy.intervals import burstiness, far, rhythm
from filterfm_jax.legacy.predictors.centring import Sample

PerSeries = Float[Array, "series"]
PerRow = Float[Array, "steps series"]


class Clock(NamedTuple):
    """What a batch of streams remembers of its times.

    Attributes:
        period: NaN until it is known.
        recent: The latest intervals, newest first, and NaN before the first.
        pause: The usual interval between bursts, or zero if the stamps are taken as true.
        last: The row before, in two halves.
        moves: The readings' total change and its count, within bursts and across pauses.
    """

    period: PerSeries
    given: Bool[Array, "series"]
    recent: Float[Array, "series recent"]
    pause: PerSeries
    last: Float[Array, "2 series channels"]
    moves: Float[Array, "2 2 series channels"]


class Tick(NamedTuple):
    """A row's interval in periods, its period, and whether that has just changed eightfold."""

    dt: Float[Array, "*steps series"]
    period: Float[Array, "*steps series"]
    retimed: Bool[Array, "*steps series"]


def init(period: PerSeries, channels: int) -> Clock:
    recent = jnp.full((len(period), RECENT_INTERVALS), jnp.nan, jnp.float32)
    moves = jnp.zeros((2, 2, len(period), channels), jnp.float32)
    return Clock(period, jnp.isfinite(period), recent, moves[0, 0, :, 0], moves[0] * jnp.nan, moves)


def _noted(
    clock: Clock, interval: PerSeries, row: Float[Array, "2 series channels"], revision: int
) -> Clock:
    timed, paused = interval >= 0, interval > burstiness(revision) * clock.recent[:, 0]
    change = jnp.abs((row - clock.last).sum(0))
    counted = jnp.stack([timed & ~paused, paused])[..., None] & jnp.isfinite(change)
    added = jnp.stack([jnp.where(counted, change, 0), counted], axis=1)
    shifted = jnp.concatenate([interval[:, None], clock.recent[:, :-1]], axis=1)
    return clock._replace(
        period=jnp.where((interval > 0) & jnp.isnan(clock.period), interval, clock.period),
        recent=jnp.where(timed[:, None], shifted, clock.recent),
        last=row,
        moves=clock.moves * (1 - 1 / RECENT_INTERVALS) + added,
    )


def _reconsidered(
    clock: Clock, doubted: Bool[Array, "series"], revision: int
) -> tuple[PerSeries, PerSeries]:
    """The period and the pause."""
    found, (within, across) = (
        rhythm(clock.recent, jnp, revision),
        clock.moves[:, 0] / clock.moves[:, 1],
    )
    true_stamps = jnp.nanmean(jnp.minimum(across / within, 2 * TRUE_PAUSE), -1) > TRUE_PAUSE
    evened = found.in_bursts & ~true_stamps & ~(clock.given & far(found.mean, clock.period))
    moved = far(found.median, clock.period) & ((clock.recent > 0).sum(-1) >= FEWEST_INTERVALS)
    moved &= ~far(clock.recent[:, 0], found.median, BETWEEN_RATES)
    moved |= (clock.pause > 0) & (found.median > 0)
    period = jnp.where(evened, found.mean, jnp.where(moved, found.median, clock.period))
    return (
        jnp.where(doubted & ~clock.given, period, clock.period),
        jnp.where(doubted, jnp.where(evened, found.pause, 0), clock.pause),
    )


def _tick(
    revision: int, clock: Clock, interval: PerSeries, row: Float[Array, "2 series channels"]
) -> tuple[Clock, Tick]:
    clock = _noted(clock, interval, row, revision)
    doubted = (interval >= 0) & (far(interval, clock.period) | (clock.pause > 0))
    # Sorting is slow, and a steady clock never needs it.
    period, pause = jax.lax.cond(
        doubted.any(),
        lambda: _reconsidered(clock, doubted, revision),
        lambda: (clock.period, clock.pause),
    )
    early = ~clock.given & ((clock.recent > 0).sum(-1) < FEWEST_INTERVALS) & (pause == 0)
    odd = early & (interval > 0) & far(interval, period, ODD_START)
    usual = jnp.where(odd, interval, jnp.where(jnp.isnan(period), 1, period))
    even = jnp.isnan(interval) | (interval < PERIOD_TOLERANCE * pause)
    dt = jnp.where(even, 1, jnp.clip(interval / usual, 0, LONGEST_GAP))
    afresh = jnp.asarray(far(period, clock.period, RETIMING))
    return clock._replace(period=period, pause=pause), Tick(dt, usual, afresh)


def advance(clock: Clock, intervals: PerRow, rows: Sample, revision: int) -> tuple[Clock, Tick]:
    """An interval of NaN is one period."""
    halves = jnp.stack([rows.value, rows.residue], axis=1).reshape(-1, *clock.last.shape)
    return scan_steps(
        functools.partial(_tick, revision), clock, intervals, jax.lax.stop_gradient(halves)
    )
