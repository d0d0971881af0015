"""Takes named tones and their harmonics off the readings, before anything else sees them.

Each harmonic's amplitude is a running regression on its phase, which makes aliases and uneven times
right by themselves. Both sides are high-passed first, so that the signal's level does not count.
The frequency follows the turning of those amplitudes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.legacy import constants as c
from filterfm_jax.legacy.predictors.arithmetic import apart, bounded, chosen, known, ramp, ratio
from filterfm_jax.legacy.predictors.centring import Sample
from filterfm_jax.legacy.predictors.protocol import Flags, Signals, Stack

PerTone = Float[Array, "tones signals"]
_ORDERS = np.arange(1, c.HARMONICS + 1, dtype=np.float32)[:, None]


class TonesState(NamedTuple):
    """`frequency` is per unit of time, and zero for no tone. `phase` is in cycles.

    Attributes:
        drift: The frequency's error, as a share of it.
        waves: The last reading's phasors, and then the same after each of two high-pass sections.
        weight: Of the readings behind each amplitude.
        passed: The readings after those sections.
        usual: The size of what the tones leave of that, and `recent` its latest peak.
        peak: That of `passed` itself, which no amplitude may far exceed.
        stride: The usual time between readings, and `change` the size of their step.
    """

    frequency: PerTone
    phase: PerTone
    drift: PerTone
    amplitudes: Stack
    waves: Stack
    weight: Stack
    passed: Float[Array, "2 signals"]
    last: Signals
    last_residue: Signals
    count: Signals  # type: ignore[assignment]
    elapsed: Signals
    stride: Signals
    change: Signals
    usual: Signals
    recent: Signals
    peak: Signals


def init(frequency: PerTone) -> TonesState:
    zero = jnp.zeros_like(frequency)
    lines = (jnp.tile(zero, (count * c.HARMONICS, 1)) for count in (2, 6, 1))
    return TonesState._make([frequency, zero, zero, *lines, zero[:2], *[zero[0]] * 9])


def _pace(state: TonesState) -> Signals:
    """The slowest tone's cycles per reading, as sampled. One that stands still cannot be seen."""
    cycles = state.frequency * state.stride
    seen = jnp.abs(cycles - jnp.round(cycles))
    seen = jnp.where((cycles > 0.5) & (seen < c.SLOWEST_ALIAS), 0.1, seen)
    return jnp.where(state.frequency > 0, seen, 0.5).min(0).clip(1e-5)


def _read(state: TonesState, change: Signals) -> tuple[TonesState, Signals]:
    begun, count, elapsed = state.count > 0, state.count, state.elapsed
    turns = state.frequency * (1 + state.drift) * elapsed
    phase = (state.phase + (turns - jnp.round(turns))) % 1
    stride = jnp.where(count > 2, jnp.minimum(elapsed, 2 * state.stride), elapsed)
    state = state._replace(stride=state.stride + (stride - state.stride) / (count - 1).clip(1, 16))
    pace, angles = _pace(state), 2 * np.pi * (_ORDERS * phase[:, None] % 1)
    now = jnp.stack([jnp.cos(angles), jnp.sin(angles)]) * (state.frequency > 0)[:, None]

    room = jnp.where(
        count > 2, bounded(6 * state.change + 1e-6 * jnp.abs(change) * (state.change == 0)), jnp.inf
    )
    change = change.clip(-room, room)
    kept = (1 - np.pi * pace).clip(0)
    waves, amplitudes = state.waves.reshape(3, *now.shape), state.amplitudes.reshape(now.shape)
    once = begun * (kept * waves[1] + now - waves[0])
    twice = kept * waves[2] + once - waves[1]
    first = bounded(kept * state.passed[0] + change)
    second = bounded(kept * state.passed[1] + first - state.passed[0])
    miss = bounded(second - (amplitudes * twice).sum((0, 1, 2)))

    memory = jnp.minimum(jnp.maximum(c.TONE_MEMORY[0] / pace, c.TONE_MEMORY[1]), count / 4 + 2)
    young = count < 4 + 1 / pace
    size = jnp.where(
        young, jnp.abs(miss), jnp.minimum(jnp.abs(miss), 4 * state.usual + 0.02 * jnp.abs(miss))
    )
    usual = state.usual + (size - state.usual) * jnp.minimum(2 / memory, 1)
    recent = jnp.maximum(jnp.abs(miss), state.recent * (1 - pace))
    trust = 1 / (1 + (ratio(recent, usual) / c.TONE_DOUBT) ** 4)
    power = (twice**2).sum(0) / 2
    weight = state.weight.reshape(power.shape) * (1 - 1 / memory) + trust * power
    gain = trust / (weight + c.TONE_RIDGE * memory * _ORDERS.clip(max=3) ** 2)
    cycles = (state.frequency * state.stride).clip(1e-5)
    gain /= jnp.where(_ORDERS * cycles[:, None] > 0.5, _ORDERS**2, 1)  # It may share its alias.
    step = gain * twice * (miss / (1 + (gain * power).sum((0, 1))))
    peak = jnp.maximum(jnp.abs(second), state.peak * (1 - pace / 2))
    amplitudes = (amplitudes + step).clip(-bounded(3 * peak), bounded(3 * peak))

    unit = jnp.where(usual > 0, jnp.maximum(usual, 1e-4 * peak), 1)
    sized, moved = (amplitudes / unit).clip(-1e6, 1e6), (step / unit).clip(-1e6, 1e6)
    strength, chance = (sized**2).sum(0), c.TONE_CHANCE / (weight + 1e-3)
    turning = ((sized[1] * moved[0] - sized[0] * moved[1]) / _ORDERS).sum(1)
    turning /= strength.sum(1) + chance[:, 0] / 6
    locked = ~young * ramp(strength.sum(1) / chance[:, 0], 0.5, 1.5)
    drift = state.drift + locked * turning / (2 * np.pi * memory * cycles)
    drift *= 1 - (1 - locked) / (4 * memory)
    shown = (1 - (chance / (strength + 1e-12)).clip(max=1) ** 2) * amplitudes
    return state._replace(
        phase=phase,
        drift=drift.clip(-c.TONE_DRIFT, c.TONE_DRIFT),
        amplitudes=amplitudes.reshape(state.amplitudes.shape),
        waves=jnp.stack([now, once, twice]).reshape(state.waves.shape),
        weight=weight.reshape(state.weight.shape),
        passed=jnp.stack([first, second]),
        count=jnp.minimum(count + 1, 100 * c.MOST_COUNTED),
        elapsed=jnp.zeros_like(elapsed),
        change=state.change + (jnp.abs(change) - state.change) / count.clip(1, 16),
        usual=usual,
        recent=recent,
        peak=peak,
    ), bounded((shown * now).sum((0, 1, 2)))


def step(state: TonesState, sample: Sample, wraps: Flags) -> tuple[TonesState, Sample]:

    def taken() -> tuple[TonesState, Signals]:
        read, now = jnp.isfinite(sample.value), (known(sample.value), known(sample.residue))
        begun, interval = (
            state.count > 0,
            sample.dt * (1 if sample.period is None else sample.period),
        )
        waited = state._replace(elapsed=begun * bounded(state.elapsed + interval))
        change = begun * apart(now, (state.last, state.last_residue), wraps)
        booted = (state.count < 6) & (state.change / 100 > jnp.abs(change))  # As a device starts.
        after, tones = _read(chosen(booted, init(state.frequency), waited), ~booted * change)
        return chosen(read, after._replace(last=now[0], last_residue=now[1]), waited), read * tones

    state, tones = jax.lax.cond(state.frequency.any(), taken, lambda: (state, 0 * sample.dt))
    value = sample.value - tones
    residue = sample.residue + known((sample.value - value) - tones)
    return state, sample._replace(value=value, residue=residue, tones=tones)
