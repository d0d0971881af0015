"""Remembers how a channel's jumps ended, so that the network can tell whether to doubt the next."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.core.arithmetic import squashed
from filterfm_jax.core.gate import Verdict
from filterfm_jax.core.intake import Flags, PerChannel, Sample

JUMP_FEATURES = 8
JUMP_MEMORY = 2000.0  # In strides, so that a long silence lifts the doubt.
RETURNED = 0.12  # A jump has come back once this share of it is left, for two readings.
FLAT_TOP = 0.25  # A glitch that lasts stays within this share of its size.
LONGEST_EXCURSION = 8.0  # In readings. A jump that lasts longer is a step.
SPIKE_SPAN = 6.0
EXPECTED_SPIKES = 3.0


class Jumps(NamedTuple):
    """The open jump, whose `size` is zero if there is none, and counts of those that have ended.

    Attributes:
        weight: How much it counts, which is little if it was barely wild.
        before: Where the channel would be without it.
        back: For how many readings it has been there again.
        spikes: Those that came back at the next reading. `excursions` took longer.
        transients: Those that rang, faded or grew, as no glitch does.
    """

    size: PerChannel
    weight: PerChannel
    age: PerChannel
    before: PerChannel
    back: PerChannel
    spikes: PerChannel
    excursions: PerChannel
    steps: PerChannel
    transients: PerChannel
    spike_log_size: PerChannel
    spike_sign: PerChannel


def step(
    j: Jumps,
    x: Sample,
    verdict: Verdict,
    blend: PerChannel,
    drift: PerChannel,
    dt: PerChannel,
    scale: PerChannel,
    expected: Flags,
) -> tuple[Jumps, Float[Array, "channels features"]]:
    """`drift` is how far the trend has moved since the row before.

    Where outliers are `expected`, it is as if spikes of every size had been seen already.
    """
    kept, before, is_open = 1 / (1 + dt / JUMP_MEMORY), j.before + drift, j.size != 0
    left, read = (x.step - before) / jnp.where(is_open, j.size, 1), is_open & x.fresh
    level = jnp.abs(left - 1) <= FLAT_TOP
    is_back = (jnp.abs(left) < RETURNED) | (~verdict.wild & ~level & (j.age == j.back))
    back, age = jnp.where(read, is_back * (j.back + 1), j.back), j.age + read
    returned = read & (back > 1)
    passing = read & ~is_back & ((j.back > 0) | ~level)
    stayed = read & ~is_back & ~passing & (age >= LONGEST_EXCURSION)
    spikes = kept * j.spikes + (returned & (age == back)) * j.weight
    excursions = kept * j.excursions + (returned & (age != back)) * j.weight
    gain = returned * j.weight / (spikes + excursions).clip(1e-6, SPIKE_SPAN)
    miss = jnp.abs(verdict.miss)  # It is no jump if only the prediction has moved.
    begins = verdict.wild & ~is_open & (jnp.abs(x.change) > miss / 2)
    log_size = squashed(jnp.abs(j.size) / scale)
    j = Jumps(
        size=jnp.where(begins, verdict.miss, ~(returned | stayed | passing) * j.size),
        weight=jnp.where(begins, jnp.minimum(miss / verdict.limit - 1, 1), j.weight),
        age=~begins * age,
        before=jnp.where(begins, blend, before),
        back=~begins * back,
        spikes=spikes,
        excursions=excursions,
        steps=kept * j.steps + stayed * j.weight,
        transients=kept * j.transients + passing * j.weight,
        spike_log_size=j.spike_log_size + gain * (log_size - j.spike_log_size),
        spike_sign=j.spike_sign + gain * (jnp.sign(j.size) - j.spike_sign),
    )
    features = [
        *(squashed(3 * x) for x in (j.spikes + EXPECTED_SPIKES * expected, j.excursions, j.steps)),
        verdict.wild * j.spike_sign * jnp.sign(verdict.miss),
        (verdict.wild & ~expected) * (squashed(miss / scale) - j.spike_log_size) / 2,
        (j.size != 0) * 2 / (2 + j.age),
        is_open * jnp.minimum(jnp.abs(left), 2),
        squashed(3 * j.transients),
    ]
    return j, jnp.stack(features, 1)
