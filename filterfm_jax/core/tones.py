"""Takes named tones and their harmonics off the readings, before anything else sees them.

Each harmonic's amplitude is a running regression on its phase, which makes aliases and uneven times
right by themselves. Both sides are high-passed first, so that the signal's level does not count.
The frequency follows the turning of those amplitudes. Only a line that stands out is taken off.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.core.arithmetic import LARGEST, chosen, difference, known, quotient, within
from filterfm_jax.core.intake import PerChannel

HARMONICS = 8
TONE_CYCLES = 10.0  # An amplitude is averaged over so many cycles, as they appear in the readings.
LEAST_TONE_MEMORY = 50.0  # And over at least so many readings.
TONE_DOUBT = 4.0  # In usual misses. A reading within a pulse of this size counts for half.
TONE_RIDGE = 0.004  # Keeps a harmonic whose alias is very slow from being learned.
TONE_CHANCE = 6.0  # A squared amplitude below so many of its variances is taken for none.
LOCKING_CYCLES = 8.0  # Until then, a real wave could pull the frequency away.
TONE_DRIFT = 0.05  # The most that a frequency is off, as a share of it.
ALIAS_DRIFT = 0.2  # The same as a share of its alias, or it could wander to a real wave.
SLOWEST_ALIAS = 0.004  # In cycles per reading.

_ORDERS = np.arange(1, HARMONICS + 1, dtype=np.float32)

Scalar = Float[Array, "*channels"]
PerTone = Float[Array, "*channels tones"]


class Tones(NamedTuple):
    """`frequency` is per unit of time, and zero for no tone. `phase` is in cycles.

    Attributes:
        drift: The frequency's error, as a share of it.
        waves: The last reading's phasors, and then the same after each of two high-pass sections.
        weight: Of the readings behind each amplitude.
        passed: The readings after those sections.
        stride: The usual time between readings, and `change` the size of their step.
        usual: The size of what the tones leave of `passed`, and `recent` its latest peak.
        peak: That of `passed` itself, which no amplitude may far exceed.
    """

    frequency: PerTone
    phase: PerTone
    drift: PerTone
    amplitudes: Float[Array, "*channels 2 tones harmonics"]
    waves: Float[Array, "*channels 3 2 tones harmonics"]
    weight: Float[Array, "*channels tones harmonics"]
    passed: Float[Array, "*channels 2"]
    last: Scalar
    last_residue: Scalar
    readings: Scalar
    elapsed: Scalar
    stride: Scalar
    change: Scalar
    usual: Scalar
    recent: Scalar
    peak: Scalar


def start(frequency: PerTone) -> Tones:
    *channels, count = frequency.shape
    lines = (2, count, HARMONICS), (3, 2, count, HARMONICS), (count, HARMONICS)
    shapes = (count,), (count,), *lines, (2,), *[()] * 9
    return Tones(frequency, *(jnp.zeros((*channels, *shape)) for shape in shapes))


def _read(s: Tones, change: Scalar) -> tuple[Tones, Scalar]:
    """For one channel."""
    count, named = s.readings, s.frequency > 0
    turns = s.frequency * (1 + s.drift) * s.elapsed
    phase = (s.phase + (turns - jnp.round(turns))) % 1
    stride = jnp.where(count > 2, jnp.minimum(s.elapsed, 2 * s.stride), s.elapsed)
    stride = s.stride + (stride - s.stride) / (count - 1).clip(1, 16)
    cycles = (s.frequency * stride).clip(1e-5)
    alias = jnp.abs(cycles - jnp.round(cycles))
    seen = jnp.where((cycles > 0.5) & (alias < SLOWEST_ALIAS), 0.1, alias)
    pace, angles = jnp.where(named, seen, 0.5).min(), 2 * np.pi * (_ORDERS * phase[:, None] % 1)
    now = jnp.stack([jnp.cos(angles), jnp.sin(angles)]) * named[:, None]

    room = jnp.where(s.change > 0, 6 * s.change, 1e-6 * jnp.abs(change))
    change, kept = jnp.where(count > 2, within(change, room), change), (1 - np.pi * pace).clip(0)
    once = (count > 0) * (kept * s.waves[1] + now - s.waves[0])
    twice = kept * s.waves[2] + once - s.waves[1]
    first = within(kept * s.passed[0] + change, LARGEST)
    second = within(kept * s.passed[1] + first - s.passed[0], LARGEST)
    miss = within(second - (s.amplitudes * twice).sum(), LARGEST)

    memory = jnp.minimum(jnp.maximum(TONE_CYCLES / pace, LEAST_TONE_MEMORY), count / 4 + 2)
    young, size = count < 4 + 1 / pace, jnp.abs(miss)
    counted = jnp.where(young, size, jnp.minimum(size, 4 * s.usual + 0.02 * size))
    usual, recent = (
        s.usual + (counted - s.usual) * 2 / memory,
        jnp.maximum(size, s.recent * (1 - pace)),
    )
    peak = jnp.maximum(jnp.abs(second), s.peak * (1 - pace / 2))
    unit = jnp.where(usual > 0, jnp.maximum(usual, 1e-4 * peak), 1)
    trust = 1 / (1 + (jnp.minimum(quotient(recent, unit), 1e6) / TONE_DOUBT) ** 4)
    power = (twice**2).sum(0) / 2
    weight = s.weight * (1 - 1 / memory) + trust * power
    gain = trust / (weight + TONE_RIDGE * memory * _ORDERS.clip(max=3) ** 2)
    gain /= jnp.where(_ORDERS * cycles[:, None] > 0.5, _ORDERS**2, 1)  # It may share its alias.
    moved = gain * twice * (miss / (1 + (gain * power).sum()))
    amplitudes = within(s.amplitudes + moved, 3 * peak)

    sized, moved = (within(quotient(x, unit), 1e6) for x in (amplitudes, moved))
    strength, chance = (sized**2).sum(0), TONE_CHANCE / (weight + 1e-3)
    turning = ((sized[1] * moved[0] - sized[0] * moved[1]) / _ORDERS).sum(1)
    turning /= strength.sum(1) + chance[:, 0] / 6
    locked = (count * pace > LOCKING_CYCLES) * (strength.sum(1) / chance[:, 0] - 0.5).clip(0, 1)
    drift = s.drift + locked * turning / (2 * np.pi * memory * cycles)
    drift *= 1 - (1 - locked) / (4 * memory)
    shown = (1 - (chance / (strength + 1e-12)).clip(max=1) ** 2) * amplitudes
    return s._replace(
        phase=phase,
        drift=within(drift, jnp.minimum(TONE_DRIFT, ALIAS_DRIFT * alias / cycles)),
        amplitudes=amplitudes,
        waves=jnp.stack([now, once, twice]),
        weight=weight,
        passed=jnp.stack([first, second]),
        readings=jnp.minimum(count + 1, 1e6),
        elapsed=jnp.zeros_like(count),
        stride=stride,
        change=s.change + (jnp.abs(change) - s.change) / count.clip(1, 16),
        usual=usual,
        recent=recent,
        peak=peak,
    ), within((shown * now).sum(), LARGEST)


def step(
    s: Tones, value: PerChannel, residue: PerChannel, interval: Float[Array, ""], wraps: PerChannel
) -> tuple[Tones, PerChannel, PerChannel, PerChannel]:
    """Also gives what was taken off, and the two halves of what is left."""

    def removed() -> tuple[Tones, PerChannel]:
        read, now, begun = jnp.isfinite(value), (known(value), known(residue)), s.readings > 0
        waited = s._replace(elapsed=begun * jnp.minimum(s.elapsed + interval, LARGEST))
        change = begun * difference(now, (s.last, s.last_residue), wraps > 0)
        booted = (s.readings < 6) & (s.change / 100 > jnp.abs(change))  # As a device starts.
        after, found = jax.vmap(_read)(chosen(booted, start(s.frequency), waited), ~booted * change)
        return chosen(read, after._replace(last=now[0], last_residue=now[1]), waited), read * found

    s, found = jax.lax.cond(s.frequency.any(), removed, lambda: (s, jnp.zeros_like(wraps)))
    left = value - found
    return s, found, left, residue + known((value - left) - found)
