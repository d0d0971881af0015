"""Whether doubting a channel's sudden readings has paid.

A jump that comes back was a spike, and doubting it gained. One that lasts was a step, and doubting
it lost. The model may doubt the next one only while the gains outweigh the losses.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp

from filterfm_jax.legacy import constants as c
from filterfm_jax.legacy.predictors.arithmetic import averaged_size, chosen, ratio
from filterfm_jax.legacy.predictors.protocol import Flags, Signals


class Glitches(NamedTuple):
    """A miss is a reading less what was expected of it.

    Attributes:
        usual: The usual size of a miss outside jumps, and `latest` that of the last one.
        open: For how many readings the present jump has lasted, or zero.
        size: Its first miss, from the level `base`.
        spikes: The running size of the jumps that came back, and `steps` of those that lasted.
        since: The readings since a jump began, and `interval` those from the one before.
        regular: How many jumps in a row were like the one before.
        frequency: Spikes per reading.
    """

    usual: Signals
    latest: Signals
    open: Signals
    size: Signals
    base: Signals
    spikes: Signals
    steps: Signals
    since: Signals
    interval: Signals
    regular: Signals
    frequency: Signals

    @property
    def may_doubt(self) -> Flags:
        pays = jnp.maximum(self.spikes, c.BENEFIT_OF_DOUBT * jnp.abs(self.size)) >= self.steps
        return (self.open > 0) & pays & (self.regular < c.REGULAR[2])

    def _continued(
        self, reading: Signals, miss: Signals, many: Flags, rate: Signals, stride: Signals
    ) -> "Glitches":
        """A peak that two readings of a slow sensor both see is no spike."""
        size, further = jnp.abs(self.size), (reading - self.base) * jnp.sign(self.size)
        like_the_rest = many & (size < c.SLIGHT * self.spikes)
        back = jnp.abs(reading - self.base) < size / 2
        leaving = ~like_the_rest & (further > c.LEAVING[0] * size) & (further < c.LEAVING[1] * size)
        over = back | leaving | (self.open >= jnp.where(like_the_rest, *c.PATIENCE[::-1]))
        spike = back & ~((stride > c.SLOW) & (self.open > 1))
        cost = self.open.clip(1) ** 0.5 * jnp.maximum(size - c.SLIGHT * self.usual / stride, 0)
        counted = over & (cost > 0)
        # Small jumps, such as a converter's dither, are slow to erase the memory of large steps.
        gain = over * ratio(cost, self.steps / 2).clip(max=1) / c.JUMP_MEMORY
        return self._replace(
            latest=jnp.where(over & ~back, jnp.abs(miss), self.latest),
            open=jnp.where(over, 0, self.open + 1),
            spikes=averaged_size(self.spikes, spike * cost, gain),
            steps=averaged_size(self.steps, ~spike * cost, gain),
            frequency=self.frequency + (spike & counted) * rate,
        )

    def _begun(self, reading: Signals, miss: Signals) -> "Glitches":
        recurs = jnp.abs(self.since - self.interval) <= c.REGULAR[0] * self.interval
        recurs &= jnp.abs(miss - self.size) < c.REGULAR[1] * jnp.abs(miss)
        return self._replace(
            open=jnp.ones_like(miss),
            size=miss,
            base=reading - miss,
            since=jnp.zeros_like(miss),
            interval=self.since,
            regular=recurs * jnp.minimum(self.regular + 1, c.REGULAR[2]),
        )

    def _calm(self, size: Signals, count: Signals) -> "Glitches":
        usual = self.usual + (size - self.usual) / count.clip(1, c.ROUGHNESS_SPAN)
        fallen = jnp.minimum(usual, c.STEEPEST_FALL[1] * jnp.maximum(size, self.latest))
        telling = jnp.minimum(size, self.latest) > 0
        return self._replace(usual=jnp.where(telling, fallen, usual), latest=size)

    def updated(
        self,
        reading: Signals,
        miss: Signals,
        noise: Signals,
        hint: Signals,
        count: Signals,
        stride: Signals,
    ) -> "Glitches":
        """`count` readings came before. Many spikes inflate `noise`, which then counts for less."""
        many, rate = (
            self.frequency > c.FREQUENT,
            1 / (count + c.ROUGHNESS_SPAN).clip(max=4 * c.ROUGHNESS_SPAN),
        )
        now = self._replace(
            since=jnp.minimum(self.since + 1, c.MOST_COUNTED), frequency=self.frequency * (1 - rate)
        )
        sizes = self.usual, jnp.where(many, noise / 4, noise), hint, 0.6 * self.latest
        sudden = (count > 1) & (jnp.abs(miss) > c.SUDDEN * functools.reduce(jnp.maximum, sizes))
        otherwise = chosen(sudden, now._begun(reading, miss), now._calm(jnp.abs(miss), count))
        return chosen(self.open > 0, now._continued(reading, miss, many, rate, stride), otherwise)
