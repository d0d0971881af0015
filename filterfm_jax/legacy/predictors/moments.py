"""Each channel's running moments, which tell the predictors and the network what is usual."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp

from filterfm_jax.legacy.constants import MOST_COUNTED
from filterfm_jax.legacy.predictors.centring import Centred, Sample
from filterfm_jax.legacy.predictors.protocol import Flags, Reading, Signals


class MomentsState(NamedTuple):
    """See `Context`. The `usual_` ones are means of logs, and `repeats` is a share of the rows."""

    taken: Signals
    gap: Signals
    baseline: Signals
    baseline_variance: Signals
    mean: Signals
    spread: Signals
    motion: Signals
    skew: Signals
    usual_variance: Signals
    usual_hint: Signals
    repeats: Signals


class Expectation(NamedTuple):
    """How this row's innovation should differ from the usual ones.

    Attributes:
        relative_noise: The noise's variance over the usual one, by the caller's hint.
        log_variance: The log of the innovation's variance over the usual noise's.
        growth: That variance over its usual value, as after a gap.
    """

    relative_noise: Signals
    log_variance: Signals
    growth: Signals


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunningMoments:
    """Spans count readings.

    Attributes:
        span: Of the mean, the spread and the motion.
        baseline_bandwidth: The baseline is a level Kalman filter of about this gain.
        skew_limit: In deviations. No reading counts for more in the skew.
        usual_share: The usual variance spans this share of the readings so far, which forgets the
            wide start, until they number `usual_count`.
        hint_limits: A hint's log is kept within these of its usual value.
    """

    span: float = 512.0
    baseline_bandwidth: float = 0.02
    skew_span: float = 200.0
    skew_limit: float = 4.0
    repeat_span: float = 16.0
    usual_share: float = 0.25
    usual_count: float = 96.0
    least_growth: float = 0.25
    hint_span: float = 48.0
    hint_limits: tuple[float, float] = (-3.0, 5.0)

    def init(self, signals: int) -> MomentsState:
        zero = jnp.zeros(signals, jnp.float32)
        blank = MomentsState._make([zero] * len(MomentsState._fields))
        return blank._replace(baseline_variance=zero + 1, usual_hint=zero + jnp.nan)

    def counted(self, state: MomentsState, fresh: Flags) -> Signals:
        return jnp.minimum(state.taken + fresh, MOST_COUNTED)

    def expect(
        self, state: MomentsState, sample: Sample, relative_variance: Signals
    ) -> Expectation:
        """`relative_variance` is the prediction's own, over the noise's."""
        hinted, log_hint, usual_hint = _hint(state, sample)
        noise = jnp.exp(2 * hinted * jnp.clip(log_hint - usual_hint, *self.hint_limits))
        log_variance = jnp.log(relative_variance + noise)
        growth = jnp.where(state.taken > 0, jnp.exp(log_variance - state.usual_variance), 1)
        return Expectation(noise, log_variance, jnp.maximum(growth, self.least_growth))

    def update(
        self,
        state: MomentsState,
        sample: Sample,
        centred: Centred,
        expectation: Expectation,
        reading: Reading,
        rate: Signals,
    ) -> MomentsState:
        fresh, averaged = reading.fresh, reading.averaged
        doubt = state.baseline_variance + self.baseline_bandwidth**2 * sample.dt
        precision = fresh / (doubt + reading.relative_noise)
        baseline = state.baseline + doubt * (precision * (reading.value - state.baseline))

        offset = reading.value - state.mean
        mean = state.mean + fresh * offset / jnp.minimum(reading.taken + 1, self.span)
        spread = averaged(state.spread, offset**2, self.span)
        standard = jnp.clip(offset / jnp.sqrt(spread + 1e-20), -self.skew_limit, self.skew_limit)
        usual_span = 1 + self.usual_share * reading.taken.clip(0, self.usual_count)
        hinted, log_hint, usual_hint = _hint(state, sample)
        usual_hint = averaged(usual_hint, log_hint, self.hint_span)
        repeated = centred.present * (centred.repeat - state.repeats)
        return MomentsState(
            taken=reading.taken,
            gap=jnp.where(fresh, 0, state.gap + sample.dt),
            baseline=baseline - reading.origin_step,
            baseline_variance=doubt * jnp.where(fresh, reading.relative_noise * precision, 1),
            mean=mean - reading.origin_step,
            spread=spread,
            motion=averaged(state.motion, rate**2, self.span),
            skew=averaged(state.skew, standard**3, self.skew_span),
            usual_variance=averaged(state.usual_variance, expectation.log_variance, usual_span),
            usual_hint=jnp.where(hinted, usual_hint, state.usual_hint),
            repeats=state.repeats + repeated / self.repeat_span,
        )


def _hint(state: MomentsState, sample: Sample) -> tuple[Flags, Signals, Signals]:
    """Where the caller gave the noise, its log, and the usual one."""
    hinted = jnp.isfinite(sample.noise_std)
    log_hint = jnp.log(jnp.where(hinted, sample.noise_std, 1) + 1e-30)
    return hinted, log_hint, jnp.where(jnp.isnan(state.usual_hint), log_hint, state.usual_hint)
