"""Runs the predictors side by side, scores each one, and blends them by their scores.

A score is a running mean of squared misses, in squared scales, so lower is better.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from filterfm_jax.core import gate, spectrum
from filterfm_jax.core.arithmetic import averaged, chosen, within
from filterfm_jax.core.gate import Gate, Verdict
from filterfm_jax.core.inputs import BASELINE_RATE, MOMENTS_SPAN, Inputs
from filterfm_jax.core.intake import Intake, PerChannel, Sample, Told
from filterfm_jax.core.jumps import Jumps
from filterfm_jax.core.predictors import trend_filters
from filterfm_jax.core.predictors.protocol import PATCH, Columns, Context, Predictor, Reading
from filterfm_jax.core.predictors.trend_filters import TRENDS, Belief, PerTrend, Trends
from filterfm_jax.core.spectrum import Spectrum

FAST_SCORE_SPAN = 10.0
SLOW_SCORE_SPAN = 250.0
SCORE_GROWTH = 16.0  # One miss counts for at most so many times the usual.
WORST_SCORE = 1e3
FAST_SCORE_SHARE = 0.1  # How much of the fast score joins the slow one in the blend.
FIRST_SHARPNESS = 2.0  # A prediction's weight is its score to minus this power, at first.
SHARPENING = 0.5  # Each reading adds so much to the power.
SHARPNESS = 16.0
SLOW_SENSOR = (
    1.55  # In rows per reading. Between such readings only the trend filters know anything.
)
LARGEST_LEARNED = 1e3  # In scales. The predictors that learn see no more of a jump.
SUDDEN_RESCALE = 4.0  # If the stride grows so much at once, the trends' slopes mean nothing.
SKEW_SPAN = 400.0
SKEWED_TRENDS = (7, 9)  # The filters whose misses show whether the signal is lopsided.


class Moments(NamedTuple):
    mean: PerChannel
    variance: PerChannel
    baseline: PerChannel
    skew: Float[Array, "channels 2"]


class Channels(NamedTuple):
    """What every model keeps of each channel."""

    told: Told
    intake: Intake
    gate: Gate
    jumps: Jumps
    spectrum: Spectrum
    trends: Trends
    moments: Moments


class Bank(NamedTuple):
    """`scores` has the fast ones and then the slow ones."""

    phase: Float[Array, ""]
    inputs: Inputs
    channels: Channels
    scores: Float[Array, "channels 2 estimates"]
    predictors: tuple[PyTree, ...]


class Findings(NamedTuple):
    """What one row finds.

    Attributes:
        belief: That of the trend filters after the reading, and `weights` their shares.
        estimates: Every prediction and then every regression. None has seen its own reading.
        features: The predictors' own.
        rate: The trend filters' before the reading.
    """

    verdict: Verdict
    belief: Belief
    weights: PerTrend
    estimates: Columns
    features: Columns
    blend: PerChannel
    rate: PerChannel
    growth: PerChannel
    elapsed: PerChannel
    low: PerChannel
    high: PerChannel


def restarted(bank: Bank, x: Sample) -> Bank:
    """Starts afresh the channels that were asleep. What the learning predictors hold fades."""
    c = bank.channels
    blank = c._replace(
        gate=gate.start(x),
        jumps=c.jumps._replace(size=jnp.zeros_like(x.step)),
        spectrum=spectrum.blank(len(x.step)),
        trends=trend_filters.start(x),
        moments=Moments._make(map(jnp.zeros_like, c.moments)),
    )
    channels, scores = chosen(x.asleep, (blank, jnp.ones_like(bank.scores)), (c, bank.scores))
    trends = chosen(x.stamps_rescale > SUDDEN_RESCALE, blank.trends, channels.trends)
    return bank._replace(channels=channels._replace(trends=trends), scores=scores)


def _weights(scores: Float[Array, "channels 2 _"], readings: PerChannel) -> Columns:
    handicaps = jnp.log(scores[:, 1] + FAST_SCORE_SHARE * scores[:, 0] + 1e-6)
    power = jnp.minimum(FIRST_SHARPNESS + SHARPENING * readings, SHARPNESS)[:, None]
    weights = jnp.exp((power * (handicaps.min(1, keepdims=True) - handicaps)).clip(-40))
    return weights / weights.sum(1, keepdims=True)


def _tamed(
    x: Sample,
    verdict: Verdict,
    learned: Columns,
    blend: PerChannel,
    scale: PerChannel,
    growth: Array,
) -> Reading:
    """A wild reading that some predictor foresaw is left as it is."""
    hull = jnp.column_stack([blend, learned])
    least, most = hull.min(1) - verdict.limit, hull.max(1) + verdict.limit
    raw = blend + within(verdict.miss, jnp.maximum(LARGEST_LEARNED * scale, verdict.limit))
    value = jnp.where(verdict.trusted, raw, raw.clip(least, most))
    return Reading(
        fresh=x.fresh,
        trusted=x.fresh & (x.step >= least) & (x.step <= most),
        value=value,
        raw=raw,
        blend=blend,
        innovation=(value - blend) / growth,
        relative_noise=x.relative_noise,
        origin_step=verdict.trusted * value,
    )


def _scored(bank: Bank, x: Sample, reading: Reading, found: Findings) -> Bank:
    """Updates the scores, the moments and the spectrum."""
    c, verdict, value = bank.channels, found.verdict, reading.value
    scale, count, m = c.gate.scale(x), c.gate.readings, c.moments
    misses = (value[:, None] - found.estimates) / (scale * found.growth)[:, None]
    errors = jnp.minimum(
        misses**2, jnp.minimum(SCORE_GROWTH * (1 + bank.scores[:, 1]), WORST_SCORE)
    )
    spans = np.array([[FAST_SCORE_SPAN], [SLOW_SCORE_SPAN]], np.float32)
    scores = averaged(bank.scores, errors[:, None], count[:, None, None] + 1, spans)
    lopsided = within((misses / jnp.sqrt(scores[:, 1] + 1e-6))[:, np.array(SKEWED_TRENDS)], 4.0)
    # The second term takes off what a mere offset adds.
    skew = averaged(m.skew, lopsided * (jnp.abs(lopsided) - 1.6), count[:, None] + 16, SKEW_SPAN)
    scores, skew = chosen(reading.trusted, (scores, skew), (bank.scores, m.skew))

    level = found.blend + within(verdict.miss, verdict.limit)
    bands = spectrum.update(c.spectrum, level, scale, count)._replace(
        level=~verdict.trusted * level
    )
    mean = averaged(m.mean, value, count + 1, MOMENTS_SPAN)
    variance = averaged(m.variance, (value - m.mean) ** 2, count + 1, MOMENTS_SPAN)
    bands, mean, variance = chosen(x.fresh, (bands, mean, variance), (c.spectrum, *m[:2]))
    baseline = m.baseline + BASELINE_RATE * (value - m.baseline)
    moments = Moments(mean - reading.origin_step, variance, baseline - reading.origin_step, skew)
    return bank._replace(channels=c._replace(spectrum=bands, moments=moments), scores=scores)


def step(predictors: tuple[Predictor, ...], bank: Bank, x: Sample) -> tuple[Bank, Findings]:
    c, phase = bank.channels, bank.phase.astype(jnp.int32)
    scale, readings, (low, high) = c.gate.scale(x), c.gate.readings, c.gate.bounds(x)
    trends, prior = trend_filters.predict(c.trends, x, low, high)
    elapsed = jnp.where(trends.even, trends.by_rows, trends.by_stamps)
    weights = _weights(bank.scores[..., :TRENDS], readings)
    trends, growth = trend_filters.growth(trends, prior, x, weights, readings)
    trend, rate = ((weights * part).sum(1) for part in (prior.level, prior.velocity))
    known = trend, scale, readings, x.usual_change, *c.moments[:3], x.awake, bank.inputs, phase
    context, states = Context._make(known), list(bank.predictors)

    def held(levels: Columns, otherwise: PerChannel) -> Columns:
        inside = levels.clip(low[:, None], high[:, None])
        return jnp.where(jnp.isfinite(levels), inside, otherwise[:, None])

    learned = features = prior.level[:, :0]
    for n, predictor in enumerate(predictors):
        if predictor.predictions:
            states[n], columns = predictor.predict(states[n], context)
            learned = jnp.hstack([learned, columns[:, : predictor.predictions]])
            features = jnp.hstack([features, columns[:, predictor.predictions :]])
    unread = ~x.awake | (~x.fresh & (c.intake.rows_per_reading > SLOW_SENSOR))
    learned = jnp.where(unread[:, None], trend[:, None], held(learned, trend))
    levels = jnp.hstack([prior.level, learned])
    blend = (_weights(bank.scores[..., : levels.shape[1]], readings) * levels).sum(1)
    judged, verdict = gate.judge(c.gate, x, blend, growth)
    reading = _tamed(x, verdict, learned, blend, scale, growth)

    for n, predictor in enumerate(predictors):
        if predictor.regressions:
            states[n], columns = predictor.regress(states[n], context, reading, learned)
            learned = jnp.hstack([learned, held(columns, blend)])
        states[n] = predictor.update(states[n], context, reading)
    trends, belief = trend_filters.update(trends, prior, x, verdict, scale, judged.readings)
    estimates = jnp.hstack([prior.level, learned])
    found = Findings(
        verdict, belief, weights, estimates, features, blend, rate, growth, elapsed, low, high
    )
    moved = bank._replace(
        phase=(bank.phase + 1) % PATCH,
        channels=c._replace(gate=judged, trends=trends),
        predictors=tuple(states),
    )
    return _scored(moved, x, reading, found), found
