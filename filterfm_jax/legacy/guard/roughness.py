"""How much noise the raw readings leave room for: no more than their differences show."""

from typing import NamedTuple

import jax.numpy as jnp

from filterfm_jax.legacy.constants import (
    LONE_CHANGE,
    MOST_COUNTED,
    REST,
    ROUGHNESS_SPAN,
    STAIRS,
    STEEPEST_FALL,
    STEPWISE,
    YOUNG,
)
from filterfm_jax.legacy.predictors.arithmetic import ramp, ratio
from filterfm_jax.legacy.predictors.protocol import Flags, Signals


class Roughness(NamedTuple):
    """A lone jump barely moves the usual sizes, so a clean square wave has no roughness.

    Attributes:
        changes: How many there have been, of which `change` is the latest.
        recent: The largest of the last few.
        first: The usual size of a change, and `second` that of a change's change.
        stair: The latest change that was not zero.
        stairs: How many like it have followed repeats, as when a coarse converter follows a ramp.
        repeats: The share of the changes that were zero.
        risen: One if the latest was far larger than the one before.
        stepwise: The share of a slow sensor's changes that were far larger than both neighbours.
        resting: The share that lay in long runs of zeros.
    """

    changes: Signals
    change: Signals
    recent: Signals
    first: Signals
    second: Signals
    stair: Signals
    stairs: Signals
    repeats: Signals
    risen: Signals
    stepwise: Signals
    resting: Signals

    @property
    def most_noise(self) -> Signals:
        """The divisors are the mean sizes of unit white noise's differences."""
        return jnp.minimum(self.first / 1.13, self.second / 1.95)

    @property
    def rounding(self) -> Signals:
        return (self.stairs >= STAIRS[0]) * STAIRS[1] * jnp.abs(self.stair)

    @property
    def gradual(self) -> Signals:
        """Zero for levels that last only a few readings, which the model would take for a wave."""
        return ramp(self.stepwise, *STEPWISE[:2])

    def updated(self, change: Signals, waited: Flags) -> "Roughness":
        """`waited` is where rows with no fresh reading came before this one."""
        size, begun, young = jnp.abs(change), self.changes > 0, self.changes < YOUNG
        bend, room = begun * jnp.abs(change - self.change), jnp.where(begun, self.recent, size)
        first = jnp.minimum(size, jnp.maximum(4 * self.first, room)) - self.first
        second = jnp.minimum(bend, jnp.maximum(4 * self.second, 2 * room)) - self.second
        first = self.first + first / jnp.minimum(self.changes + 1, ROUGHNESS_SPAN)
        second = self.second + second / self.changes.clip(1, ROUGHNESS_SPAN)
        later = STEEPEST_FALL[1] * jnp.maximum(size, jnp.abs(self.stair))
        ceiling = jnp.where(young, STEEPEST_FALL[0] * size, jnp.where(size > 0, later, jnp.inf))
        same = jnp.abs(change - self.stair) < 1e-3 * size
        stairs = same * jnp.minimum(self.stairs + (waited | (self.change == 0)), STAIRS[0])
        last, span = (
            jnp.abs(self.change),
            jnp.minimum(self.changes + STEPWISE[2], 2 * ROUGHNESS_SPAN),
        )
        telling = (last > 0) | ~same  # Equal stairs are a coarse converter's.
        lone = waited * jnp.minimum(self.risen, ramp(ratio(last, size), *LONE_CHANGE))
        rests = (size == 0) & (self.recent <= REST * self.first)
        slow = 1 / jnp.minimum(self.changes + 1, 8 * ROUGHNESS_SPAN)
        return Roughness(
            changes=jnp.minimum(self.changes + 1, MOST_COUNTED),
            change=change,
            recent=jnp.maximum(size, self.recent / 2),
            first=jnp.minimum(first, ceiling),
            second=jnp.minimum(second, 2 * ceiling),
            stair=jnp.where(size > 0, change, self.stair),
            stairs=jnp.where(size > 0, stairs, self.stairs),
            repeats=self.repeats + slow * ((size == 0) - self.repeats),
            resting=self.resting + slow * (rests - self.resting),
            risen=(waited & telling) * ramp(ratio(size, last), *LONE_CHANGE),
            stepwise=self.stepwise + (lone - self.stepwise) / span,
        )
