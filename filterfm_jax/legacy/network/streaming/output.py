"""Takes the network's readout back to the readings' units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.legacy.constants import BAND_DEVIATIONS, DECISIVENESS, EDGE_ODDS
from filterfm_jax.legacy.network.streaming.finishing import Cues
from filterfm_jax.legacy.network.streaming.modules import Readout
from filterfm_jax.legacy.network.streaming.tokens import PerStep, Tokens, innovation, overstatement
from filterfm_jax.legacy.predictors.arithmetic import known
from filterfm_jax.legacy.predictors.front_end import Findings
from filterfm_jax.legacy.predictors.protocol import Habits


class Anchors(NamedTuple):
    """The few findings that a readout is measured from. See `Findings`.

    `jump` is the innovation of a reading that is in doubt, or zero.
    """

    origin: PerStep
    residue: PerStep
    unit: PerStep
    blend: PerStep
    shift: PerStep
    rate: PerStep
    acceleration: PerStep
    innovation: PerStep
    jump: PerStep
    variance_before: PerStep
    variance_after: PerStep
    cues: Cues
    habits: Habits | None
    random_jumps: Bool[Array, "steps signals"] | None
    period: PerStep | None
    tones: PerStep | None

    @classmethod
    def of(cls, found: Findings) -> "Anchors":
        centred, offered = found.centred, found.candidates
        doubted = jnp.where(centred.awake, centred.fresh & ~found.verdict.trusted, centred.present)
        return cls(
            origin=found.centring.origin,
            residue=found.centring.origin_residue,
            unit=found.centring.unit,
            blend=offered.blend,
            shift=found.verdict.shift,
            rate=offered.rate,
            acceleration=offered.acceleration,
            innovation=innovation(found),
            jump=doubted * innovation(found),
            variance_before=found.spread.before,
            variance_after=found.spread.after,
            cues=Cues(
                dt=found.sample.dt,
                moved=found.verdict.trusted * centred.step * found.centring.unit,
                overstatement=overstatement(found),
                hint=known(found.sample.noise_std),
                repeats=found.before.repeats,
                repeat=centred.repeat,
                present=centred.present,
            ),
            habits=found.sample.habits,
            random_jumps=found.random_jumps,
            period=found.sample.period,
            tones=found.sample.tones,
        )


class Doubt(NamedTuple):
    """The log odds that a reading is real, what was predicted, and how far off the reading is."""

    odds: PerStep
    prediction: PerStep
    jump: PerStep


class Output(NamedTuple):
    """Results in the readings' units. Quantiles are offsets from `origin + residue`.

    `origin` is NaN before a channel's first reading. `scale` is zero until it first changes.
    `rate` is per period. `rejected` runs from zero, for a reading that counts, to one.
    """

    origin: PerStep
    residue: PerStep
    posterior: Float[Array, "3 steps signals"]
    prior: Float[Array, "3 steps signals"]
    rate: PerStep
    noise_std: PerStep
    prior_noise_std: PerStep
    surprise: PerStep
    scale: PerStep
    acceleration: PerStep | None
    doubt: Doubt | None
    rejected: PerStep
    repeat: Bool[Array, "steps signals"]
    rate_reach: PerStep | None = None
    noise_time: PerStep | None = None
    tones: PerStep | None = None


def _judged(quantiles: Float[Array, "3 steps signals"], doubt: Doubt, noise: PerStep) -> Array:
    """Follows a reading as far as it is believed. While in doubt, the band covers both outcomes."""
    levels = jnp.array([-1.0, 0.0, 1.0])[:, None, None]
    real = doubt.prediction + doubt.jump + BAND_DEVIATIONS * noise * levels
    towards = levels * jnp.sign(doubt.jump)
    odds = doubt.odds + (towards < 0) * EDGE_ODDS[0] + (towards > 0) * EDGE_ODDS[1]
    share = (doubt.jump != 0) * jnp.clip(DECISIVENESS * odds, 0, 1)
    lower, value, upper = quantiles + share * (real - quantiles)
    return jnp.stack([jnp.minimum(lower, value), value, jnp.maximum(upper, value)])


def in_reading_units(
    anchors: Anchors, tokens: Tokens, readout: Readout, training: bool = False
) -> Output:
    """In `training`, the belief and the noise learn from their own losses alone."""
    unit, blend = anchors.unit, anchors.blend
    pace = 1.0 if anchors.habits is None else anchors.habits.pace
    # Until a channel changes there is no scale to learn from: only a hint can give it a band.
    hint = (unit == 0) * anchors.cues.hint
    hinted_band = BAND_DEVIATIONS * hint * jnp.array([-1.0, 0.0, 1.0])[:, None, None]
    prior = tokens.prior_scale * readout.prior
    prior_noise = jnp.sqrt(anchors.variance_before) * jnp.exp(readout.prior_log_noise.clip(-12, 4))
    deviation = jnp.hypot((prior[2] - prior[0]) / (2 * BAND_DEVIATIONS), prior_noise)
    noise = unit * (jnp.sqrt(anchors.variance_after) * jnp.exp(readout.log_noise.clip(-12, 4)))
    surprise = (unit > 0) * (anchors.innovation - prior[1]) / deviation
    posterior = unit * (blend + anchors.shift + tokens.scale * readout.posterior) + hinted_band
    acceleration, doubt, rejected = None, None, 1.0 * (anchors.jump != 0)
    if readout.belief is not None and readout.acceleration is not None:
        acceleration = unit * (anchors.acceleration + tokens.scale * readout.acceleration / pace**2)
        doubt = Doubt(readout.belief, unit * blend, unit * anchors.jump)
        odds, spread = (
            jax.lax.stop_gradient((doubt.odds, noise)) if training else (doubt.odds, noise)
        )
        if anchors.random_jumps is not None:
            odds = jnp.where(anchors.random_jumps, jnp.minimum(odds, 0), odds)
        posterior = _judged(posterior, doubt._replace(odds=odds), spread)
        rejected *= jnp.where(unit > 0, jnp.clip(1 - DECISIVENESS * odds, 0, 1), 1)
        # A first change after equal readings has no unit yet, and only widens the band.
        first = (unit == 0) * anchors.jump
        posterior += jnp.stack([first.clip(max=0), 0 * first, first.clip(0)])
    return Output(
        origin=anchors.origin,
        residue=anchors.residue,
        posterior=posterior,
        prior=unit * (blend + prior),
        rate=unit * (anchors.rate + tokens.scale * readout.rate / pace),
        noise_std=noise + hint,
        prior_noise_std=unit * prior_noise,
        surprise=jnp.where(anchors.cues.present, surprise, jnp.nan),
        scale=unit * tokens.scale,
        acceleration=acceleration,
        doubt=doubt,
        rejected=rejected,
        repeat=anchors.cues.repeat,
    )
