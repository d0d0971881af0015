"""What the raw readings alone can tell, before any predictor: which are new, and how often.

A slow sensor's value repeats for a steady number of rows, but so does a square wave's. The repeats
count as held only if they are brief and the signal is slower than they are, or if it trends.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from filterfm_jax.legacy import constants as c
from filterfm_jax.legacy.predictors.arithmetic import apart, chosen, known, likeness
from filterfm_jax.legacy.predictors.centring import Sample
from filterfm_jax.legacy.predictors.protocol import Flags, Habits, Signals


class IntakeState(NamedTuple):
    """It starts with what the caller knows. Times are in periods, and `max_rate` per unit of time.

    Attributes:
        last: The latest reading, `elapsed` ago. Its value has `stood` for longer.
        run: The readings for which it has stood, and `hold` how many it is expected to.
        change: The latest change of value, and `jitter` their usual size.
        turning: The mean likeness of successive changes.
        offset: From the running mean, and `spread` its usual size.
        interval: Between the last two new readings, and `log_stride` the mean of its log.
    """

    max_rate: Signals
    on_change: Signals
    last: Signals
    last_residue: Signals
    readings: Signals
    elapsed: Signals
    stood: Signals
    run: Signals
    last_run: Signals
    hold: Signals
    changes: Signals
    change: Signals
    jitter: Signals
    turning: Signals
    offset: Signals
    spread: Signals
    interval: Signals
    log_stride: Signals


def init(max_rate: Signals, on_change: Flags) -> IntakeState:
    zeros = [jnp.zeros_like(max_rate)] * (len(IntakeState._fields) - 2)
    return IntakeState(max_rate, on_change.astype(jnp.float32), *zeros)


def _changed(state: IntakeState, change: Signals) -> tuple[IntakeState, Flags]:
    """Also says where a channel has turned out far slower than its first rows made it seem."""
    size, count, begun = jnp.abs(change), state.changes, state.changes > 0
    gain = 1 / jnp.minimum(count + 1, c.CHANGE_SPAN)
    usual = jnp.where(begun, jnp.minimum(size, 4 * state.jitter), size)
    jitter = state.jitter + gain * (usual - state.jitter)
    jitter = jnp.minimum(jitter, 8 * jnp.maximum(size, jnp.abs(state.change)))
    alike = likeness(change, state.change) - state.turning
    turning = state.turning + alike / jnp.minimum(count + 4, c.CHANGE_SPAN)
    undone = jnp.abs(change + state.change) < 1e-3 * size  # As by a switch, and by no sensor.
    turning = jnp.where(undone, jnp.minimum(turning, -c.TRENDING[0]), turning)
    offset = (state.offset + change) * (1 - 1 / jnp.minimum(count + 2, 4 * c.CHANGE_SPAN))
    spread = state.spread + gain * (jnp.abs(offset) - state.spread)

    # A coarse converter on a ramp repeats too, but reads on every row.
    coarse = jnp.abs(change - state.change) < 1e-3 * size
    shorter, longer = jnp.minimum(state.run, state.last_run), jnp.maximum(state.run, state.last_run)
    slack = ~coarse * jnp.floor(c.HOLD_SLACK * shorter)
    steady = (longer - shorter <= slack.clip(1)) | (longer == 2 * shorter)
    brief = (state.stood <= c.BRIEF_HOLD) & (jitter < c.SLOWER_SIGNAL * spread)
    trending = (turning > jnp.where(state.hold > 0, *c.TRENDING[::-1])) & (longer <= c.LONGEST_HOLD)
    hold = (steady & (brief | trending)) * (shorter + slack)

    # The shorter of two intervals is taken, so that one gap does not count.
    interval = jnp.where((hold > 1) & ~coarse, state.stood, state.elapsed)
    slowing = jnp.log(jnp.where(begun, jnp.minimum(interval, state.interval), interval).clip(1))
    slowing -= state.log_stride
    misjudged = begun & (count < c.CHANGE_SPAN) & (hold > 1) & (slowing > np.log(c.RETIMING))
    span = jnp.where(misjudged, 1, jnp.minimum(count + 1, c.STRIDE_SPAN))
    return state._replace(
        stood=jnp.zeros_like(size),
        run=jnp.zeros_like(size),
        last_run=state.run,
        hold=hold,
        changes=jnp.minimum(count + 1, c.MOST_COUNTED),
        change=change,
        jitter=jitter,
        turning=turning,
        offset=offset,
        spread=spread,
        interval=interval,
        log_stride=state.log_stride + slowing / span,
    ), misjudged


def step(state: IntakeState, sample: Sample, wraps: Flags) -> tuple[IntakeState, Sample]:
    """Adds the channel's habits, and takes away a reading that the state cannot have reached."""
    read, first = jnp.isfinite(sample.value), state.readings == 0
    value = known(sample.value), known(sample.residue)
    change = (read & ~first) * apart(value, (state.last, state.last_residue), wraps)
    state = state._replace(
        elapsed=jnp.minimum(state.elapsed + sample.dt, c.LONGEST_GAP),
        stood=~first * jnp.minimum(state.stood + sample.dt, c.LONGEST_GAP),
    )
    limited = jnp.isfinite(state.max_rate)
    max_rate = known(state.max_rate) * (1 if sample.period is None else sample.period)
    slack = c.RATE_SLACK * jnp.maximum(state.jitter, known(sample.noise_std))
    refused = jnp.abs(change) > max_rate * state.elapsed + slack
    refused &= limited & (state.readings >= c.UNCHECKED)
    held, taken = read & (change == 0) & (state.run < state.hold), read & ~refused

    changed, misjudged = _changed(state, change)
    state = chosen(new := taken & (change != 0), changed, state)
    state = state._replace(
        last=jnp.where(taken, value[0], state.last),
        last_residue=jnp.where(taken, value[1], state.last_residue),
        readings=jnp.minimum(state.readings + taken, c.MOST_COUNTED),
        elapsed=~taken * state.elapsed,
        run=jnp.minimum(state.run + taken, c.MOST_COUNTED),
    )
    habits = Habits(
        last=jnp.where(state.readings > 0, state.last, jnp.nan),
        last_residue=state.last_residue,
        change=change,
        first=first,
        fresh=taken & ~held,
        refused=refused,
        stride=jnp.where(state.changes > 0, jnp.exp(state.log_stride), state.elapsed.clip(1)),
        max_rate=jnp.where(limited, max_rate, jnp.inf),
        on_change=state.on_change > 0,
    )
    return state, sample._replace(
        value=jnp.where(refused, jnp.nan, sample.value),
        residue=jnp.where(refused, jnp.nan, sample.residue),
        retimed=(new & misjudged) | (False if sample.retimed is None else sample.retimed),
        habits=habits,
    )
