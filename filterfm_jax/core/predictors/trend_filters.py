"""Kalman filters of a level, a velocity or an acceleration, from quick to slow.

They alone follow the time between readings. One always goes by the stamps, and its twin always
takes the rows for evenly spaced. The rest go by the stamps, until the twin has predicted better.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.core.arithmetic import averaged, chosen, within
from filterfm_jax.core.gate import Verdict
from filterfm_jax.core.intake import LARGEST_STEP, Flags, PerChannel, Sample

TRENDS = 16
FIRST_MOVING = 4
FIRST_ACCELERATING = 11
BY_STAMPS = 5
BY_ROWS = 6
LEAST_HORIZON = 2.0  # In strides. Beyond its horizon, a filter stops moving on through a gap.
HORIZON = 2.5  # In windows, added to that.
LONGEST_DOUBT = 3.0  # In horizons. By then a filter knows nothing.
EVEN_SPAN = 64.0
EVEN_VOTE = 0.08
BURST_VOTE = 0.3  # Once bursts are found false, they stay so while the signal rests.
IN_A_BURST = 0.1  # In strides.
VARIANCE_SPAN = 32.0
LEAST_GROWTH = 0.7
WINDOWS = (2, 7, 30, 200, 1, 2.2, 2.2, 5, 12, 32, 110, 1.1, 2.3, 5, 11, 28)  # In strides.

_INDEX, _SPEED = np.arange(TRENDS), 1 / np.array(WINDOWS, np.float32) ** 2
_ORDER = 1 + (_INDEX >= FIRST_MOVING) + (_INDEX >= FIRST_ACCELERATING)
_HORIZONS = LEAST_HORIZON + HORIZON * np.array(WINDOWS, np.float32)

PerTrend = Float[Array, "channels trends"]


class Belief(NamedTuple):
    """The covariance's entries are named by their row and column, and are in noise variances."""

    level: PerTrend
    velocity: PerTrend
    acceleration: PerTrend
    ll: PerTrend
    lv: PerTrend
    la: PerTrend
    vv: PerTrend
    va: PerTrend
    aa: PerTrend


class Trends(NamedTuple):
    """The `belief` is that after the last trusted reading, and the next two are the time since."""

    belief: Belief
    by_stamps: PerChannel
    by_rows: PerChannel
    even_vote: PerChannel
    log_variance: PerChannel

    @property
    def even(self) -> Flags:
        return self.even_vote > EVEN_VOTE


def start(x: Sample) -> Trends:
    zero, none = jnp.zeros((len(x.step), TRENDS)), jnp.zeros_like(x.step)
    belief = Belief(*[zero] * 9)._replace(
        ll=zero + 1 / x.equal_readings.clip(1)[:, None],
        vv=zero + (_ORDER > 1) * (0.05 + 3 * _SPEED),
        aa=zero + (_ORDER > 2) * (5e-4 + _SPEED**2),
    )
    return Trends(belief, none, none, none, none)


def predict(t: Trends, x: Sample, low: PerChannel, high: PerChannel) -> tuple[Trends, Belief]:
    stamps, rows = (
        jnp.where(x.asleep, 1, jnp.minimum(elapsed, 1e6))
        for elapsed in (t.by_stamps + x.by_stamps, t.by_rows + x.by_rows)
    )
    by_rows = (_INDEX == BY_ROWS) | (t.even[:, None] & (_INDEX != BY_STAMPS))
    elapsed = jnp.where(by_rows, rows[:, None], stamps[:, None])
    rescale = jnp.where(by_rows, x.rows_rescale[:, None], x.stamps_rescale[:, None])
    b = t.belief._replace(
        velocity=within(t.belief.velocity * rescale, LARGEST_STEP),
        acceleration=within(t.belief.acceleration * rescale**2, LARGEST_STEP),
    )
    fade = jax.lax.rsqrt(jnp.sqrt(1 + ((elapsed - 1).clip(0) / _HORIZONS) ** 4))
    s, h = elapsed * fade, jnp.minimum(elapsed, LONGEST_DOUBT * _HORIZONS)
    half = s**2 / 2
    level = b.level + s * b.velocity + half * b.acceleration
    kept = ((level >= low[:, None]) & (level <= high[:, None])) * fade**5
    first, second, third = ((order == _ORDER) * _SPEED**order for order in (1, 2, 3))
    lv, la, va = b.lv + s * b.vv + half * b.va, b.la + s * b.va + half * b.aa, b.va + s * b.aa
    moved = b.ll + s * b.lv + half * b.la + s * lv + half * la
    return t._replace(belief=b, by_stamps=stamps, by_rows=rows), Belief(
        level=level.clip(low[:, None], high[:, None]),
        velocity=kept * (b.velocity + s * b.acceleration),
        acceleration=kept * b.acceleration,
        ll=moved + first * h + second * h**3 / 3 + third * h**5 / 20,
        lv=lv + s * la + second * h**2 / 2 + third * h**4 / 8,
        la=la + third * h**3 / 6,
        vv=b.vv + s * b.va + s * va + second * h + third * h**3 / 3,
        va=va + third * h**2 / 2,
        aa=b.aa + third * h,
    )


def growth(
    t: Trends, prior: Belief, x: Sample, weights: PerTrend, readings: PerChannel
) -> tuple[Trends, PerChannel]:
    """How many times larger than usual this row's innovation is expected to be."""
    now = (weights * jnp.log(prior.ll.clip(0) + x.relative_noise[:, None])).sum(1)
    found = jnp.where(readings > 0, jnp.exp((now - t.log_variance) / 2), 1).clip(LEAST_GROWTH)
    usual = averaged(t.log_variance, now, readings + 1, VARIANCE_SPAN)
    return t._replace(log_variance=jnp.where(x.fresh, usual, t.log_variance)), found


def update(
    t: Trends, prior: Belief, x: Sample, verdict: Verdict, scale: PerChannel, readings: PerChannel
) -> tuple[Trends, Belief]:
    """At a shift each filter gives up its level, and keeps its slope. It then averages afresh."""
    step, noise, b = x.step[:, None], x.relative_noise[:, None], prior
    miss = step - b.level
    stamps, rows = miss[:, BY_STAMPS] ** 2, miss[:, BY_ROWS] ** 2
    vote = (stamps - rows) / (stamps + rows + scale**2)
    vote += BURST_VOTE * (t.even & (x.by_stamps < IN_A_BURST))
    ll = b.ll.clip(0) + verdict.shift[:, None] * within(miss / scale[:, None], 1e6) ** 2
    gain = 1 / (ll + noise)
    posterior = Belief(
        level=step - miss * noise * gain,
        velocity=b.velocity + b.lv * gain * miss,
        acceleration=b.acceleration + b.la * gain * miss,
        ll=ll * noise * gain,
        lv=b.lv * noise * gain,
        la=b.la * noise * gain,
        vv=(b.vv - b.lv**2 * gain).clip(0),
        va=b.va - b.lv * b.la * gain,
        aa=(b.aa - b.la**2 * gain).clip(0),
    )
    kept, zero = posterior._replace(level=posterior.level - step), jnp.zeros_like(vote)
    vote = averaged(t.even_vote, vote, readings + 8, EVEN_SPAN)
    return chosen(
        verdict.trusted, (Trends(kept, zero, zero, vote, t.log_variance), posterior), (t, b)
    )
