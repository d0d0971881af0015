"""Learns the equations of a few coupled channels from the stream itself.

An extended Kalman filter estimates the state together with the coefficients of a quadratic vector
field. Its prior needs each channel's centre, size and speed, which only the readings can tell. So
whenever the stream has doubled in length, the filter starts again with those of the readings so
far, and replays them. The constants were fitted on the validation flows.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

CHANNELS = range(2, 5)
"""The number of coefficients grows with the cube of the channels, and soon cannot be learned."""
REPLAYED = 128
"""The most rows that a replay goes back."""

_PRIOR = {"constant": 0.6, "own": 0.7, "other": 1.1, "square": 0.27, "product": 0.6}
_NOISE_SHARE = 0.6  # Of the variance of the panel's innovations.
_FORCING, _ROUGHNESS, _DRIFT = 0.08, 0.048, 0.004
_FURTHEST = 8.0
_LONGEST_STEP = 4.0

Row = Float[Array, "series channels"]
Flags = Bool[Array, "series channels"]


class Frame(NamedTuple):
    """In the gauge's unit. A channel that is not in the field has no speed."""

    centre: Row
    size: Row
    speed: Row


class Belief(NamedTuple):
    """The standardised state, the field's coefficients, and their covariance in two blocks."""

    state: Row
    weights: Float[Array, "series weights"]
    state_cov: Float[Array, "series channels channels+weights"]
    weight_cov: Float[Array, "series weights weights"]


class Field(NamedTuple):
    """`past` holds readings as offsets from the centre, or NaN, in a ring indexed by row."""

    frame: Frame
    belief: Belief
    past: Float[Array, "rows series channels"]
    past_dt: Float[Array, "rows series"]


class Guess(NamedTuple):
    """Per lane, in the gauge's unit; all zero where the field is not `active`."""

    level: Float[Array, "lanes"]
    variance: Float[Array, "lanes"]
    velocity: Float[Array, "lanes"]
    active: Bool[Array, "lanes"]


def silence(lanes: int) -> Guess:
    zero = jnp.zeros(lanes, jnp.float32)
    return Guess(zero, zero, zero, zero > 0)


def _prior_variances(channels: int) -> Float[np.ndarray, "weights"]:
    first, second = np.triu_indices(channels)
    linear = np.where(np.eye(channels), _PRIOR["own"], _PRIOR["other"])
    quadratic = np.where(first == second, _PRIOR["square"], _PRIOR["product"])
    rows = [[_PRIOR["constant"], *row, *quadratic] for row in linear]
    return np.ravel(rows).astype(np.float32) ** 2


def _ignorant(series: int, channels: int) -> Belief:
    prior = _prior_variances(channels)
    blocks = np.zeros(channels), 0 * prior, 4 * np.eye(channels, channels + len(prior))
    parts = (jnp.asarray(x, jnp.float32) for x in (*blocks, np.diag(prior)))
    return Belief(*(jnp.broadcast_to(x, (series, *x.shape)) for x in parts))


def init(lanes: int, channels: int) -> Field:
    zero = jnp.zeros((lanes // channels, channels), jnp.float32)
    past = jnp.full((REPLAYED, *zero.shape), jnp.nan, jnp.float32)
    return Field(Frame(zero, zero + 1, zero), _ignorant(*zero.shape), past, past[..., 0])


def _terms(state: Row) -> Float[Array, "series terms"]:
    columns = jnp.unstack(state, axis=1)
    products = [a * b for index, a in enumerate(columns) for b in columns[index:]]
    return jnp.stack([jnp.ones_like(columns[0]), *columns, *products], axis=1)


def _direction(weights: Array, state: Row) -> Row:
    return (weights.reshape(*state.shape, -1) * _terms(state)[:, None]).sum(2)


def _product(a: Array, b: Array) -> Array:
    """A batched matrix product over a short axis, as one fused sum in full precision."""
    terms = (a[:, :, index, None] * b[:, None, index] for index in range(a.shape[2]))
    return functools.reduce(jnp.add, terms)


def _predict(belief: Belief, frame: Frame, noise: Row, dt: Float[Array, "series"]) -> Belief:
    """One step of the midpoint rule. `noise` is the readings' variance, standardised."""
    state, weights, state_cov, weight_cov = belief
    series, channels = state.shape
    eye = jnp.asarray(np.eye(channels), jnp.float32)
    covered = jnp.minimum(dt, _LONGEST_STEP)[:, None]
    pace = frame.speed / frame.size
    middle = (state + covered * pace * _direction(weights, state) / 2).clip(-_FURTHEST, _FURTHEST)
    direction, along = jax.linearize(functools.partial(_direction, weights), middle)
    slope = jax.vmap(along, out_axes=2)(jnp.broadcast_to(eye[:, None], (channels, *state.shape)))
    slope = (slope * (covered * pace)[..., None]).clip(-0.8, 0.8)
    half, terms = eye + slope / 2, _terms(middle)
    by_state, by_weights = eye + _product(half, slope), half * (covered * pace)[:, None]

    def through_terms(rows: Array) -> Array:
        return _product(by_weights, (rows * terms[:, None, :, None]).sum(2))

    own, cross = state_cov[..., :channels], state_cov[..., channels:]
    own = _product(by_state, own) + through_terms(cross.mT.reshape(series, channels, -1, channels))
    cross = _product(by_state, cross) + through_terms(
        weight_cov.reshape(series, channels, -1, weights.shape[1])
    )
    own = _product(by_state, own.mT) + through_terms(
        cross.mT.reshape(series, channels, -1, channels)
    )
    added = covered * ((_FORCING * pace) ** 2 + _ROUGHNESS * noise)
    added += jnp.minimum((dt[:, None] - covered) * pace, 2) ** 2
    own = (own + own.mT) / 2 + eye * added[:, None]
    # Through a long gap the doubt stops growing, at about the channel's whole range.
    cap = jax.lax.rsqrt(jnp.maximum((own * eye).sum(2) / 4, 1))
    return Belief(
        state=(state + covered * pace * direction).clip(-_FURTHEST, _FURTHEST),
        weights=weights,
        state_cov=jnp.concatenate([own * cap[:, None], cross], axis=2) * cap[..., None],
        weight_cov=weight_cov + np.diag(_DRIFT**2 * _prior_variances(channels)),
    )


def _update(belief: Belief, reading: Row, noise: Row) -> Belief:
    """The Kalman update, one channel after another. NaN is no reading."""
    channels = reading.shape[1]
    mean = jnp.concatenate([belief.state, belief.weights], axis=1)
    state_cov, roots = belief.state_cov, []
    for index in range(channels):
        row, taken = state_cov[:, index], jnp.isfinite(reading[:, index])
        scale = taken * jax.lax.rsqrt(jnp.maximum(row[:, index], 0) + noise[:, index])
        root = row * scale[:, None]
        mean += root * jnp.where(taken, scale * (reading[:, index] - mean[:, index]), 0)[:, None]
        state_cov -= root[:, :channels, None] * root[:, None]
        roots.append(root[:, channels:])
    learned = jnp.stack(roots, axis=1)
    weight_cov = belief.weight_cov - _product(learned.mT, learned)
    return Belief(mean[:, :channels], mean[:, channels:], state_cov, weight_cov)


def _noise(frame: Frame, variance: Float[Array, "lanes"]) -> Row:
    """The floor keeps the covariance positive in float32."""
    return jnp.maximum(_NOISE_SHARE * variance.reshape(frame.size.shape) / frame.size**2, 1e-4)


def guess(field: Field) -> Guess:
    frame, belief = field.frame, field.belief
    level = frame.centre + frame.size * belief.state
    variance = frame.size**2 * jnp.diagonal(belief.state_cov, axis1=1, axis2=2)
    velocity = frame.speed * _direction(belief.weights, belief.state)
    active = (frame.speed > 0) & (variance > 0) & jnp.isfinite(level + variance + velocity)
    parts = [jnp.where(active, x, 0).ravel() for x in (level, variance, velocity)]
    return Guess._make([*parts, active.ravel()])


def predict(field: Field, variance: Float[Array, "lanes"], dt: Float[Array, "lanes"]) -> Field:
    dt = dt.reshape(field.frame.size.shape)[:, 0]
    noise = _noise(field.frame, variance)
    return field._replace(belief=_predict(field.belief, field.frame, noise, dt))


def update(
    field: Field,
    reading: Float[Array, "lanes"],
    variance: Float[Array, "lanes"],
    dt: Float[Array, "lanes"],
    position: Int[Array, ""],
) -> Field:
    frame, row = field.frame, position % REPLAYED
    offset = reading.reshape(frame.size.shape) - frame.centre
    return field._replace(
        belief=_update(field.belief, _standardised(offset, frame), _noise(frame, variance)),
        past=field.past.at[row].set(offset),
        past_dt=field.past_dt.at[row].set(dt.reshape(offset.shape)[:, 0]),
    )


def _standardised(offset: Row, frame: Frame) -> Row:
    return jnp.where(frame.speed > 0, (offset / frame.size).clip(-_FURTHEST, _FURTHEST), jnp.nan)


def shifted(field: Field, moved: Float[Array, "lanes"]) -> Field:
    """Follows the gauge's origin."""
    centre = field.frame.centre
    return field._replace(frame=field.frame._replace(centre=centre - moved.reshape(centre.shape)))


def without(field: Field, lanes: Bool[Array, "lanes"]) -> Field:
    """Drops channels whose unit has changed; they come back at the next replay."""
    gone = lanes.reshape(field.frame.size.shape)
    frame = Frame(*(jnp.where(gone, *pair) for pair in zip((0, 1, 0), field.frame, strict=True)))
    return field._replace(frame=frame, past=jnp.where(gone, jnp.nan, field.past))


def refresh(
    field: Field, steps: Int[Array, ""], patch: int, habits: Float[Array, "5 lanes"]
) -> Field:
    """Replays where that is due. `habits`: count, mean, spread, mean squared rate, variance."""
    count, mean, spread, motion, variance = habits.reshape(5, *field.frame.size.shape)
    noise, known = _NOISE_SHARE * variance, count >= 4
    count = jnp.maximum(count, 1)
    size = jnp.sqrt(spread + noise * (0.43 + 12 / count))
    speed = jnp.sqrt(motion + noise * (0.04 + 1.7 / count) + 0.0032 * spread)
    known &= known.sum(1, keepdims=True) > 1
    frame = Frame(mean, jnp.where(known, size, 1), known * speed)

    # Later on, a replay would forget what was learned, so it needs a frame that no longer fits.
    old, active = field.frame, guess(field).active.reshape(known.shape)
    misfit = jnp.abs(jnp.log(size / old.size)) + jnp.abs(mean - old.centre) / size / 2
    stale = (known & (~active | (misfit > 0.7))).any(1)
    patches = steps // patch
    doubled = (patches & (patches - 1) == 0) & (steps <= REPLAYED)
    due = (doubled | (stale & (steps % REPLAYED < patch))) & (steps % patch == 0)

    def replay() -> Field:
        past = field.past + (old.centre - mean)
        noise = _noise(frame, variance)

        def row(index: Array, belief: Belief) -> Belief:
            slot = index % REPLAYED
            belief = _predict(belief, frame, noise, field.past_dt[slot])
            return _update(belief, _standardised(past[slot], frame), noise)

        # Under vmap both branches of a cond run, so the loop must be empty when nothing is due.
        first = jnp.where(due.any(), jnp.maximum(steps - REPLAYED, 0), steps)
        belief = jax.lax.fori_loop(first, steps, row, _ignorant(*known.shape))

        def choose(new: Array, kept: Array) -> Array:
            return jnp.where(due.reshape(-1, *[1] * (new.ndim - 1)), new, kept)

        kept = jax.tree.map(choose, (frame, belief), (old, field.belief))
        return Field(kept[0], kept[1], jnp.where(due[:, None], past, field.past), field.past_dt)

    return jax.lax.cond(due.any(), replay, lambda: field)
