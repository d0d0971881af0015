"""The network's tokens: the predictors' errors, in units of the running noise scale.

The factors and limits here only bring each feature to about unit size. Weights depend on every one
of them, so they are frozen with the architecture's revision: a change needs a new one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.legacy.constants import ACCELERATING, HINT_ROOM, REACH
from filterfm_jax.legacy.predictors.arithmetic import known
from filterfm_jax.legacy.predictors.bank import Bank
from filterfm_jax.legacy.predictors.front_end import Findings
from filterfm_jax.legacy.predictors.protocol import series_sum

PerStep = Float[Array, "steps signals"]


class Tokens(NamedTuple):
    """What the network reads, and the candidates that its heads mix.

    Attributes:
        candidates: Each predictor's estimates, then the reading, as offsets from the blend.
        prior_candidates: The same for the predictions alone, in `prior_scale`.
        rates: The predictors' rates, as offsets from their blend.
        basis: Directions of about unit size, which the heads may add with weights of either sign.
        rate_basis: Its last directions, for the rate: the reading, the rates and the level.
        pace: The usual size of the rate, in `scale`, kept between 0.05 and 1.
        scale: The unit of `candidates` and `rates`, in the channel's own unit.
        accelerations: Like `rates`, from revision 2.
    """

    features: Float[Array, "steps features signals"]
    candidates: Float[Array, "steps candidates signals"]
    prior_candidates: Float[Array, "steps predictions signals"]
    rates: Float[Array, "steps rates signals"]
    basis: Float[Array, "steps basis signals"]
    rate_basis: Float[Array, "steps rate_basis signals"]
    pace: PerStep
    scale: PerStep
    prior_scale: PerStep
    accelerations: Float[Array, "steps accelerations signals"] | None = None


def _squash(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Linear near zero and logarithmic beyond, up to a limit."""
    return jnp.sign(x) * jnp.log(1 + jnp.minimum(jnp.abs(x), 1e3))


def _log(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.log(jnp.clip(x, 1e-5, 1e7))


def innovation(found: Findings) -> PerStep:
    """The reading less the blend, before the outlier gate."""
    return found.centred.present * (found.centred.step - found.candidates.blend)


def _situation(
    found: Findings, reading: PerStep, scale: PerStep, size: PerStep, speed: PerStep
) -> Float[Array, "steps features signals"]:
    """The features that describe the row and the channel, whatever the predictors are."""
    centred, verdict, spread = found.centred, found.verdict, found.spread
    noise, unit, rate = jnp.sqrt(spread.after), found.centring.unit, found.candidates.rate
    hinted = jnp.isfinite(found.sample.noise_std) & (unit > 0)
    hint = jnp.where(
        hinted, known(found.sample.noise_std) / (jnp.where(hinted, unit, 1) * noise), 1
    )
    from_mean = found.candidates.blend - found.before.mean
    features = [
        jnp.clip(reading, -4, 4),
        jnp.minimum(reading**2, 16) / 4,
        centred.present,
        centred.fresh,
        centred.repeat,
        unit > 0,
        2 * found.before.repeats,
        1 - verdict.trust,
        verdict.shift != 0,
        _squash(verdict.shared_surprise),
        hinted,
        jnp.clip(2 * _log(hint), -5, 4),
        _squash(_log(spread.growth) * 2),
        _squash(found.sample.dt - 1),
        _squash(found.before.gap) / 2,
        jnp.log(1 + jnp.minimum(found.after.taken, 400)) / 2 - 2,
        3 / (found.after.taken + 2),
        _log(spread.by_span[:, 0] / spread.after),
        jnp.clip(_log(spread.by_span[:, 2] / spread.after), -3, 3),
        _log(spread.after / spread.before).clip(-1, 1) * 4,
        _log(size / noise) / 2,
        jnp.clip(from_mean / size, -5, 5),
        _squash(from_mean / noise) / 2,
        _squash(4 * rate / scale),
        _squash(10 * rate / size),
        _squash(found.before.skew),
        _log(speed / noise) / 2 + 1,
        jnp.clip(rate / speed, -4, 4),
    ]
    return jnp.stack([x.astype(jnp.float32) for x in features], axis=1)


def tokenise(found: Findings, bank: Bank) -> Tokens:
    """`found` has a leading axis of steps."""
    offered, spread, shift = found.candidates, found.spread, found.verdict.shift
    (steps, scored, signals), predictions = offered.scored.shape, bank.num_predictions
    widening = jnp.sqrt(jnp.where(found.centred.fresh, 1, jnp.maximum(spread.growth, 1)))
    scale, prior_scale = jnp.sqrt(spread.after) * widening, jnp.sqrt(spread.before * spread.growth)
    size = jnp.sqrt(found.after.spread + spread.after)
    speed = jnp.sqrt(found.after.motion + 1e-4 * spread.after)

    reading = (innovation(found) - shift) / scale
    levels = [offered.scored, found.recent - offered.blend[:, None], offered.corrected]
    offsets = jnp.concatenate([*(x / scale[:, None] for x in levels), reading[:, None]], axis=1)
    offsets = jnp.where((shift == 0)[:, None], offsets, 0)
    rates = offered.rates / scale[:, None]
    some_rates = rates[:, ::2]  # Neighbouring trend filters say much the same.
    # Good predictors differ by a few percent, so scores are magnified around the best prediction's.
    best = offered.scores[:, :, :predictions].min(2, keepdims=True) + 1e-3
    ranking = _squash(8 * ((offered.scores + 1e-3) / best - 1)) * bank.audible / 2
    stated = offered.variances > 0
    doubt = stated * (_log(offered.variances / spread.after[:, None, None]) + 1.5)

    features = [
        _situation(found, reading, scale, size, speed),
        stated[:, :, 0].astype(jnp.float32),
        _squash(2 * offsets),
        ranking.reshape(steps, -1, signals) - 0.5,
        _log(best[:, :, 0]) * 2,
        _squash(8 * some_rates),
        doubt.reshape(steps, -1, signals),
        offered.features,
    ]
    trusted = offsets[:, :scored] * jax.lax.rsqrt(offered.scores[:, 1] + 0.1)
    level = jnp.stack([(offered.blend - found.before.mean) / size, offered.rate / speed], axis=1)
    rate_basis = [offsets[:, scored + found.recent.shape[1] :], 3 * some_rates, level]
    basis = [trusted, offsets[:, scored:], *rate_basis[1:]]
    prior_candidates = offered.scored[:, :predictions] / prior_scale[:, None]
    return Tokens(
        features=jnp.concatenate(features, axis=1),
        candidates=jnp.clip(offsets, -REACH, REACH),
        prior_candidates=jnp.clip(prior_candidates, -REACH, REACH),
        rates=jnp.clip(rates, -REACH, REACH),
        basis=jnp.concatenate(basis, axis=1).clip(-4, 4),
        rate_basis=jnp.concatenate(rate_basis, axis=1).clip(-4, 4),
        pace=jnp.clip(speed / scale, 0.05, 1),
        scale=scale,
        prior_scale=prior_scale,
    )


def overstatement(found: Findings) -> PerStep:
    """How many times larger the usual hint is than any noise that the innovations leave room for.

    The room is wide at first, while their variance is still unsure.
    """
    unit, usual = found.centring.unit, found.after.usual_hint
    room = jnp.sqrt(found.spread.after) * (HINT_ROOM[0] + HINT_ROOM[1] / (found.after.taken + 1))
    told = jnp.isfinite(found.sample.noise_std) & jnp.isfinite(usual) & (unit > 0)
    excess = jnp.where(told, usual, 0) - jnp.log(jnp.where(told, unit, 1)) - jnp.log(room)
    return jnp.exp(told * excess.clip(0, 20))


def extended(found: Findings, bank: Bank, channels: int) -> Tokens:
    """Revision 2. It also sees the history of jumps, and means over the series' channels."""
    hint = found.sample.noise_std
    hint = jnp.where(jnp.isfinite(hint), known(hint) / overstatement(found), jnp.nan)
    tokens = tokenise(found._replace(sample=found.sample._replace(noise_std=hint)), bank)
    offered, centring, noise = found.candidates, found.centring, jnp.sqrt(found.spread.after)
    assert found.history is not None
    awake = (centring.unit > 0)[:, None]
    count = jnp.maximum(series_sum(1.0 * awake, channels), 1)

    def over_series(x: Array) -> Array:
        return series_sum(awake * x, channels) / count

    slow = offered.scores[:, 1] + 1e-3
    ranking = _squash(8 * (slow / slow[:, : bank.num_predictions].min(1, keepdims=True) - 1))
    reading = tokens.candidates[:, -1].clip(-4, 4)
    size = _log((found.after.spread + found.spread.after) / found.spread.after) / 4
    shared = jnp.stack([reading**2 / 2, size, found.verdict.trust < 0.5, found.centred.fresh], 1)
    own = [
        jnp.log1p(centring.run) / 2,
        jnp.log1p(centring.hold) / 2,
        jnp.log1p(found.after.taken) / 3 - 2,
        count[:, 0] ** -0.5,
        0 * noise + (found.activity is not None),
        0 * noise if found.activity is None else jnp.log1p(found.activity) / 2,
        _squash(20 * offered.acceleration / tokens.scale),
    ]
    accelerations = (offered.accelerations[:, -ACCELERATING:] / tokens.scale[:, None]).clip(
        -REACH, REACH
    )
    features = [
        tokens.features,
        found.history,
        jnp.stack(own, axis=1),
        over_series(ranking * bank.audible / 2 - 0.5),
        over_series(shared),
        _squash(30 * accelerations[:, ::2]),
    ]
    return tokens._replace(features=jnp.concatenate(features, axis=1), accelerations=accelerations)
