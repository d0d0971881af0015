"""Tracks the size of ordinary innovations, and keeps spikes and level shifts from the predictors.

A lone spike is replaced by the prediction. A run of wild readings is believed: as a level shift if
its last two agree, otherwise as a rise in noise or speed.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.legacy.constants import MOST_COUNTED
from filterfm_jax.legacy.predictors.centring import Centred
from filterfm_jax.legacy.predictors.protocol import Flags, Signals, series_sum


class GateState(NamedTuple):
    """`variances` are the innovation's, over each span. `recent` holds the last two readings."""

    age: Signals
    variances: Float[Array, "3 signals"]
    wild_run: Signals
    recent: Float[Array, "2 signals"]
    peak: Signals
    calm_run: Signals
    calm_total: Signals


class Verdict(NamedTuple):
    """`innovation` is the part that predictors may learn from; `shift` is a level shift to absorb.

    `shared_surprise` is the mean squared surprise of the series' other channels. A `sudden`
    reading is beyond the threshold, whether or not something excuses it.
    """

    innovation: Signals
    shift: Signals
    trust: Signals
    trusted: Flags
    shared_surprise: Signals
    sudden: Flags


@dataclasses.dataclass(frozen=True, kw_only=True)
class OutlierGate:
    """Trust falls smoothly with a reading's surprise, and is one half at the threshold.

    Attributes:
        spans: The readings over which the fast, working and slow variances are averaged.
        fastest_fall: The working variance is at most this many times the fast one, so that it
            falls quickly after a burst.
        threshold: In deviations. A Gaussian passes 4.5 once in 150,000 readings.
        early_slack: Over the number of readings so far, it is added to the threshold.
        shared_cap: The most squared surprise that one channel lends to the others.
        shared_onset: The shared surprise beyond which the threshold rises in step with it.
        wild_run: After this many wild readings in a row, the next is believed.
        shift_agreement: In a level shift, two readings differ by less than this share of the jump.
        settling_age: For this many readings, a spike among the first can still be undone.
        calm_run: That needs this many steps in a row, each `calm_ratio` times below the largest.
    """

    spans: tuple[float, float, float] = (6.0, 48.0, 400.0)
    fastest_fall: float = 8.0
    threshold: float = 4.5
    early_slack: float = 12.0
    shared_cap: float = 16.0
    shared_onset: float = 2.0
    wild_run: int = 2
    shift_agreement: float = 0.25
    settling_age: int = 12
    calm_run: int = 4
    calm_ratio: float = 8.0

    def init(self, signals: int) -> GateState:
        zero, ones = jnp.zeros(signals, jnp.float32), jnp.ones((3, signals), jnp.float32)
        return GateState(zero, ones, zero, jnp.stack([zero] * 2), zero, zero, zero)

    def variance(self, state: GateState) -> Signals:
        return jnp.minimum(state.variances[1], self.fastest_fall * state.variances[0])

    def steady_variance(self, state: GateState) -> Signals:
        return jnp.sqrt(self.variance(state)) * jnp.sqrt(state.variances[2])

    def judge(
        self,
        state: GateState,
        centred: Centred,
        prediction: Signals,
        growth: Signals,
        channels: int,
        slack: Signals | float = 1.0,
        seasoned: Flags | bool = False,
        copied: Flags | bool = False,
        patience: Signals | float = 0.0,
    ) -> Verdict:
        """`growth` is how much more variance than usual this step's innovation should have.

        `slack` multiplies the squared threshold. A channel's first two changes are trusted, unless
        it is `seasoned` by many equal readings. A `copied` channel shares its glitches, so the
        others cannot vouch for it. `patience` adds to the wild readings that are doubted.
        """
        innovation = jnp.where(centred.fresh, centred.step - prediction, 0)
        expected = growth * jnp.maximum(state.variances[0], state.variances[1])
        surprise = jnp.minimum(innovation**2 / expected, 1e12)

        # An event that the other channels see too is not a glitch.
        def of_others(x: Signals) -> Signals:
            return series_sum(x, channels) - x

        shared = of_others(jnp.minimum(surprise, self.shared_cap))
        shared = jnp.where(copied, 0, shared / (of_others(1.0 * centred.fresh) + 1))
        limit = (self.threshold + self.early_slack / jnp.maximum(state.age, 1)) ** 2
        sudden = centred.fresh & (surprise > limit)
        limit *= jnp.maximum(shared / self.shared_onset, slack)
        naive = (state.age < 2) & jnp.logical_not(seasoned)
        trust = jnp.where(naive, 1, 1 / (1 + (surprise / limit) ** 2))
        believed = (trust < 0.5) & (state.wild_run >= self.wild_run + patience)
        # The readings must have jumped too: if only the prediction has run away, it has to learn.
        jump = jnp.minimum(jnp.abs(innovation), jnp.abs(centred.step))
        shifted = believed & (jnp.abs(centred.step - state.recent[0]) < self.shift_agreement * jump)
        return Verdict(
            innovation=jnp.where(shifted, 0, jnp.where(believed, 1, trust) * innovation),
            shift=jnp.where(shifted, innovation, 0),
            trust=trust,
            trusted=centred.fresh & (believed | (trust >= 0.5)),
            shared_surprise=shared,
            sudden=sudden,
        )

    def update(
        self, state: GateState, centred: Centred, verdict: Verdict, growth: Signals
    ) -> GateState:
        # Exact repeats say nothing of the noise: a stuck sensor must not pass for a perfect one.
        telling = centred.fresh & ~centred.repeat
        age = state.age + telling
        slowest = jnp.array([[1 / span] for span in self.spans])
        rates = telling * jnp.maximum(1 / (age + 0.5), slowest)
        floor = 1e-8 * (verdict.trust * centred.step) ** 2 + 1e-20  # Float32 resolves no less.
        squared = jnp.maximum(verdict.innovation**2 / growth, floor)
        variances = state.variances.at[1].set(self.variance(state))

        counted = telling & verdict.trusted
        size = jnp.abs(centred.step)
        calm = size < state.peak / self.calm_ratio
        wild_run = jnp.where((verdict.trust < 0.5) & (verdict.shift == 0), state.wild_run + 1, 0)
        recent = jnp.where(centred.fresh, jnp.stack([centred.step, state.recent[0]]), state.recent)
        return GateState(
            age=jnp.minimum(age, MOST_COUNTED),
            variances=(1 - rates) * variances + rates * squared,
            wild_run=jnp.where(centred.fresh, wild_run, state.wild_run),
            recent=recent - verdict.trusted * centred.step,
            peak=jnp.maximum(state.peak, counted * size),
            calm_run=jnp.where(counted, calm * (state.calm_run + 1), state.calm_run),
            calm_total=jnp.where(counted, calm * (state.calm_total + size), state.calm_total),
        )

    def false_start(self, state: GateState) -> tuple[Flags, Signals]:
        """Signals whose first readings held a spike that nothing could detect; their true step."""
        spoiled = (state.age <= self.settling_age) & (state.calm_run >= self.calm_run)
        return spoiled, jnp.maximum(state.calm_total / self.calm_run, 1e-37)
