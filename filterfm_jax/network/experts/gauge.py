"""Turns raw readings into steps from the last trusted one, so offsets and units never matter."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Lanes = Float[Array, "lanes"]
Flags = Bool[Array, "lanes"]

_LONGEST_HOLD = 32
_LARGEST_STEP = 1e9


class Reading(NamedTuple):
    """One row of input.

    Attributes:
        value: The reading; NaN or infinite where there is none.
        residue: What float32 rounded off `value`, where the caller had float64.
        dt: Periods since the row before.
        noise_std: The reading's noise, or NaN where it is unknown.
    """

    value: Float[Array, "..."]
    residue: Float[Array, "..."]
    dt: Float[Array, "..."]
    noise_std: Float[Array, "..."]


class Gauge(NamedTuple):
    """`origin` is the last trusted reading; `unit` stays zero until the channel first changes."""

    origin: Lanes
    origin_residue: Lanes
    unit: Lanes
    last: Lanes
    last_residue: Lanes
    run: Lanes
    last_run: Lanes
    hold: Lanes


class Measured(NamedTuple):
    """A reading in the gauge's terms. `fresh` excludes a slow sensor's held value."""

    step: Lanes
    present: Flags
    repeat: Flags
    fresh: Flags
    awake: Flags


def init(lanes: int) -> Gauge:
    zero = jnp.zeros(lanes, jnp.float32)
    unseen = zero + jnp.nan
    return Gauge(unseen, zero, zero, unseen, zero, zero, zero, zero)


def measure(gauge: Gauge, reading: Reading, wraps: Flags) -> tuple[Gauge, Measured]:
    present = jnp.isfinite(reading.value)
    first = present & jnp.isnan(gauge.origin)
    origin = jnp.where(first, reading.value, gauge.origin)
    origin_residue = jnp.where(first, reading.residue, gauge.origin_residue)
    step = jnp.where(present, (reading.value - origin) + (reading.residue - origin_residue), 0)
    step = jnp.where(wraps, step - 2 * jnp.pi * jnp.round(step / (2 * jnp.pi)), step)

    waking = (gauge.unit == 0) & (step != 0)
    unit = jnp.where(waking, jnp.fmax(jnp.abs(step), 2**0.5 * reading.noise_std), gauge.unit)
    awake = unit > 0

    # A held value repeats for a steady number of rows; a quantised one does not keep that up.
    repeat = (reading.value == gauge.last) & (reading.residue == gauge.last_residue)
    changed = present & ~repeat & ~first
    held = repeat & (gauge.run < gauge.hold)
    shorter, longer = jnp.minimum(gauge.run, gauge.last_run), jnp.maximum(gauge.run, gauge.last_run)
    steady = (longer <= _LONGEST_HOLD) & ((longer - shorter <= 1) | (longer == 2 * shorter))
    updated = Gauge(
        origin=origin,
        origin_residue=origin_residue,
        unit=unit,
        last=jnp.where(present, reading.value, gauge.last),
        last_residue=jnp.where(present, reading.residue, gauge.last_residue),
        run=jnp.where(changed, 1, jnp.minimum(gauge.run + present, _LONGEST_HOLD + 1)),
        last_run=jnp.where(changed, gauge.run, gauge.last_run),
        hold=jnp.where(changed, steady * shorter, gauge.hold),
    )
    step = jnp.clip(step / jnp.where(awake, unit, 1), -_LARGEST_STEP, _LARGEST_STEP)
    return updated, Measured(step, present, repeat & present, present & awake & ~held, awake)


def move_origin(gauge: Gauge, reading: Reading, trusted: Flags) -> Gauge:
    return gauge._replace(
        origin=jnp.where(trusted, reading.value, gauge.origin),
        origin_residue=jnp.where(trusted, reading.residue, gauge.origin_residue),
    )
