"""Turns intervals into periods, causally, so that a stream and a whole array agree.

Unless the caller gives one, the period is the first positive interval for as long as that is near
the typical recent one, and then moves to that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.contract import scan_steps
from filterfm_jax.intervals import typical_interval

_TOLERANCE = 3.0  # The corpus misstates the period by up to this factor.
_RECENT = 64
_FEWEST = 3  # Of two intervals that disagree, either may be the odd one.
_LONGEST_GAP = 1e6

PerSeries = Float[Array, "series"]
PerRow = Float[Array, "steps series"]


class Clock(NamedTuple):
    """`period` is NaN until it is known. `recent` holds the latest positive intervals, or zeros."""

    period: PerSeries
    given: Bool[Array, "series"]
    recent: Float[Array, "series recent"]


def init(period: PerSeries) -> Clock:
    return Clock(period, jnp.isfinite(period), jnp.zeros((len(period), _RECENT), jnp.float32))


def _far(interval: PerSeries, period: PerSeries) -> Bool[Array, "series"]:
    return (interval > _TOLERANCE * period) | (period > _TOLERANCE * interval)


def _tick(clock: Clock, interval: PerSeries) -> tuple[Clock, PerSeries]:
    telling = (interval > 0) & ~clock.given
    period = jnp.where(telling & jnp.isnan(clock.period), interval, clock.period)
    shifted = jnp.concatenate([interval[:, None], clock.recent[:, :-1]], axis=1)
    recent = jnp.where(telling[:, None], shifted, clock.recent)
    doubted = telling & _far(interval, period) & (recent[:, _FEWEST - 1] > 0)

    def reconsidered() -> PerSeries:
        typical = typical_interval(recent, jnp)
        return jnp.where(doubted & _far(typical, period), typical, period)

    # Sorting is slow, and a steady clock never needs it.
    kept = jax.lax.cond(doubted.any(), reconsidered, lambda: period)
    return Clock(kept, clock.given, recent), kept


def advance(clock: Clock, intervals: PerRow) -> tuple[Clock, PerRow, PerRow]:
    """Each row's interval in periods, and its period. An interval of NaN is one period."""
    clock, periods = scan_steps(_tick, clock, intervals)
    periods = jnp.where(jnp.isnan(periods), 1, periods)
    dt = jnp.where(jnp.isnan(intervals), 1, jnp.clip(intervals / periods, 0, _LONGEST_GAP))
    return clock, dt, periods
