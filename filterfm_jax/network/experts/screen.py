"""Tracks the size of ordinary innovations, and keeps spikes and level shifts out of the experts.

A lone spike is replaced by the prediction. The third wild reading in a row is believed: as a level
shift if it agrees with the one before, otherwise as a rise in noise or speed.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.network.experts.gauge import Flags, Lanes, Measured

_WILD_RUN = 2
_SETTLING_AGE = 12
_CALM_RUN = 4


class Screen(NamedTuple):
    """Variances are of the innovation, over about 6, 48 and 400 readings."""

    age: Lanes
    variances: Float[Array, "3 lanes"]
    wild_run: Lanes
    recent: Float[Array, "2 lanes"]
    peak: Lanes
    calm_run: Lanes
    calm_total: Lanes


class Verdict(NamedTuple):
    """`innovation` is the part that experts may learn from; `shift` is a level shift to absorb."""

    innovation: Lanes
    shift: Lanes
    trust: Lanes
    trusted: Flags
    commotion: Lanes


def init(lanes: int) -> Screen:
    zero = jnp.zeros(lanes, jnp.float32)
    return Screen(zero, jnp.ones((3, lanes), jnp.float32), zero, jnp.stack([zero] * 2), *[zero] * 3)


def variance(screen: Screen) -> Lanes:
    """The working noise scale, squared. The fast average lets it fall quickly after a burst."""
    return jnp.minimum(screen.variances[1], 8 * screen.variances[0])


def judge(
    screen: Screen, measured: Measured, prediction: Lanes, growth: Lanes, channels: int
) -> Verdict:
    """`growth` is how much more variance than usual this step's innovation should have."""
    innovation = jnp.where(measured.fresh, measured.step - prediction, 0)
    expected = growth * jnp.maximum(screen.variances[0], screen.variances[1])
    surprise = jnp.minimum(innovation**2 / expected, 1e12)

    # An event that the other channels see too is not a glitch.
    def of_others(x: Array) -> Array:
        return jnp.repeat(x.reshape(-1, channels).sum(1), channels) - x

    commotion = of_others(jnp.minimum(surprise, 16)) / (of_others(1.0 * measured.fresh) + 1)
    limit = (4.5 + 12 / jnp.maximum(screen.age, 1)) ** 2 * jnp.maximum(commotion / 2, 1)
    trust = jnp.where(screen.age < 2, 1, 1 / (1 + (surprise / limit) ** 2))
    believed = (trust < 0.5) & (screen.wild_run >= _WILD_RUN)
    # The readings must have jumped too: if only the prediction has run away, it has to learn.
    jump = jnp.minimum(jnp.abs(innovation), jnp.abs(measured.step))
    shifted = believed & (jnp.abs(measured.step - screen.recent[0]) < 0.25 * jump)
    return Verdict(
        innovation=jnp.where(shifted, 0, jnp.where(believed, 1, trust) * innovation),
        shift=jnp.where(shifted, innovation, 0),
        trust=trust,
        trusted=measured.fresh & (believed | (trust >= 0.5)),
        commotion=commotion,
    )


def update(screen: Screen, measured: Measured, verdict: Verdict, growth: Lanes) -> Screen:
    # Exact repeats say nothing of the noise: a stuck sensor must not pass for a perfect one.
    telling = measured.fresh & ~measured.repeat
    age = screen.age + telling
    rates = telling * jnp.maximum(1 / (age + 0.5), jnp.array([[1 / 6], [1 / 48], [1 / 400]]))
    floor = 1e-8 * (verdict.trust * measured.step) ** 2 + 1e-20
    squared = jnp.maximum(verdict.innovation**2 / growth, floor)
    variances = screen.variances.at[1].set(variance(screen))

    counted = telling & verdict.trusted
    size = jnp.abs(measured.step)
    calm = size < screen.peak / 8
    wild_run = jnp.where((verdict.trust < 0.5) & (verdict.shift == 0), screen.wild_run + 1, 0)
    recent = jnp.stack([measured.step, screen.recent[0]])
    return Screen(
        age=jnp.minimum(age, 1e4),
        variances=(1 - rates) * variances + rates * squared,
        wild_run=jnp.where(measured.fresh, wild_run, screen.wild_run),
        recent=jnp.where(measured.fresh, recent, screen.recent) - verdict.trusted * measured.step,
        peak=jnp.maximum(screen.peak, counted * size),
        calm_run=jnp.where(counted, calm * (screen.calm_run + 1), screen.calm_run),
        calm_total=jnp.where(counted, calm * (screen.calm_total + size), screen.calm_total),
    )


def false_start(screen: Screen) -> tuple[Flags, Lanes]:
    """Lanes whose first readings held a spike that nothing could yet detect; their true step."""
    spoiled = (screen.age <= _SETTLING_AGE) & (screen.calm_run >= _CALM_RUN)
    return spoiled, jnp.maximum(screen.calm_total / _CALM_RUN, 1e-37)
