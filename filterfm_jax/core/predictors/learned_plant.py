"""Learns from the stream how the known inputs drive each channel.

A channel is taken for a mass on a spring, x'' = pace^2 (coefficients . terms), which also covers
one or two lags. An extended Kalman filter estimates its position, its velocity and the coefficients
together. Unlike a regression on past readings it is not biased by their noise, and it has few
numbers to learn. No one prior suits both slow and fast plants, so several paces run side by side.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.core.arithmetic import known, within
from filterfm_jax.core.intake import PerChannel
from filterfm_jax.core.predictors.protocol import Columns, Context, Predictor, Reading, Sizes

MOST_PLANT_INPUTS = 4
PRIOR_DAMPING = 1.2
LAG_PACE = 2.0  # An input's lags are so many times faster than the plant.
VELOCITY_FORCING = 0.12  # The process noise, per radian; likewise the next.
CONSTANT_FORCING = 0.015
FORCING_ADAPTATION = 0.08  # How fast that noise grows while successive misses agree.
COEFFICIENT_DRIFT = 3e-4  # Their random walk per row, in prior deviations.
SIZE_PADDING = 30.0  # A short record understates the range by so many squared scales a reading.
CENTRE_LEEWAY = (
    0.5  # A frame moves only when it is off by this much, since moving forgets a little.
)
SIZE_LEEWAY = 1.6
LEAST_INPUT_SIZE = 1e-3
LEAST_PLANT_READINGS = 8.0
PLANT_SCORE_SPAN = 400.0
PLANT_SHARPNESS = 0.16  # A pace's weight is the exponential of minus this times its score.
FURTHEST_TERM = 3.5  # In sizes. The nonlinear terms stop growing here.
PLANT_NOISE = 1.25  # The sensor's variance, in squared scales.
PACES = (0.7, 0.29, 0.12, 0.05, 0.021)  # In radians a row.
# The unknowns are x, v, and the coefficients of 1, x, v, x^2, x^3 and v |v|. For each input, those
# of u, its change, two lags of it, x u, u^2 and a push on x itself follow. These are their prior
# deviations, and how each scales with the channel's size and with its input's.
OWN_STDS = (2, 1, 1.5, 1.2, 0.8, 0.25, 0.15, 0.3)
OWN_POWERS = (-1, -1, -1, 0, 0, 1, 2, 1)
DRIVEN_STDS = (1, 0.5, 0.7, 0.7, 0.15, 0.2, 0.4)
DRIVEN_POWERS = (-1, -1, -1, -1, 0, -1, -1)
INPUT_POWERS = (1, 1, 1, 1, 1, 2, 1)

_POSITION, _VELOCITY, _CONSTANT, _STIFFNESS, _DAMPING, _SQUARE, _CUBE, _DRAG, _OWN = range(9)
_LEVEL, _COUPLING, _PUSH, _DRIVEN = 0, 4, 6, 7
_PACES = np.array(PACES, np.float32)

PerPace = Float[Array, "channels paces"]
PerInput = Float[Array, "channels inputs"]


class Plant(NamedTuple):
    """The unknowns are in frames: a `centre` and a `size`, and the like for each input.

    `level` is the last input less its centre, and `lags` are offsets from it. `echo` is a running
    mean of the misses, in their own deviations.
    """

    mean: Float[Array, "channels paces unknowns"]
    cov: Float[Array, "channels paces unknowns unknowns"]
    lags: Float[Array, "channels paces inputs 2"]
    scores: PerPace
    log_forcing: PerPace
    echo: PerPace
    centre: PerChannel
    size: PerChannel
    level: PerInput
    input_size: PerInput


def _by_unknown(own: tuple, driven: tuple, inputs: int) -> np.ndarray:
    return np.array(own + driven * inputs, np.float32)


def _resized(p: Plant, size: PerChannel, input_size: PerInput) -> Plant:
    """Takes the unknowns to new frames. A blank or spoiled filter starts from the prior."""
    begun, inputs = p.size[:, None] > 0, input_size.shape[1]
    stds, index = _by_unknown(OWN_STDS, DRIVEN_STDS, inputs), np.arange(p.mean.shape[2])
    own = jnp.log(size[:, None] / jnp.where(begun, p.size[:, None], size[:, None]))
    by_input = jnp.log(input_size / jnp.where(begun, p.input_size, input_size))
    by_input = (by_input[..., None] * np.array(INPUT_POWERS, np.float32)).reshape(len(size), -1)
    logs = (own * _by_unknown(OWN_POWERS, DRIVEN_POWERS, inputs)).at[:, _OWN:].add(by_input)
    factors, now = jnp.exp(within(logs, 15.0))[:, None], jnp.diagonal(p.cov, axis1=2, axis2=3)
    sound = (begun & ((now >= 0) & jnp.isfinite(p.mean + now)).all(2))[..., None]
    room = np.where(index < _CONSTANT, 4 * stds**2, stds**2)
    kept = room / jnp.maximum(now * factors**2, room)
    mean = jnp.where(index > _DAMPING, within(kept * factors * p.mean, 4 * stds), factors * p.mean)
    usual = -1.0 * (index == _STIFFNESS) - PRIOR_DAMPING * (index == _DAMPING)
    scale = factors * jnp.sqrt(kept)
    widened = stds**2 * jnp.where(sound, (index >= _CONSTANT) * (1 - factors**2).clip(0), 1)
    cov = jnp.where(sound[..., None], scale[..., None] * scale[..., None, :] * p.cov, 0)
    cov += widened[..., None] * np.eye(len(index))
    return p._replace(mean=jnp.where(sound, mean, usual), cov=cov, size=size, input_size=input_size)


def _moved(p: Plant, change: Float[Array, "inputs"], moved: PerChannel, shifted: PerInput) -> Plant:
    """One semi-implicit Euler step, after which the centres have moved by so many sizes."""
    mean, inputs, pace = p.mean, len(change), _PACES[:, None]
    rate, unit = np.minimum(LAG_PACE * pace, 0.5), p.input_size[:, None]
    first, second = jnp.unstack(p.lags, axis=3)
    first, second = first - rate * first, second + rate * (first - second)
    x, v, u = mean[..., _POSITION], mean[..., _VELOCITY], p.level[:, None] / unit
    near, speed, push = (within(z, FURTHEST_TERM) for z in (x, v, u))
    own = [0 * x, 0 * x, 1 + 0 * x, x, v, near**2, near**3, speed * jnp.abs(speed)]
    each = u, change / unit, first / unit, (second - first) / unit, near[..., None] * push
    driven = jnp.stack(jnp.broadcast_arrays(*each, push**2, 0.0), 3).reshape(*x.shape, -1)
    terms, zero = jnp.concatenate([jnp.stack(own, 2), driven], 2), jnp.zeros_like(mean)

    direct = zero.at[..., _POSITION].set(1)
    direct = direct.at[..., _OWN + _PUSH :: _DRIVEN].set(pace * (change - first) / unit)
    shift = zero.at[..., _CONSTANT].set(1).at[..., _STIFFNESS].set(moved[:, None])
    shift = shift.at[..., _OWN + _LEVEL :: _DRIVEN].set(shifted[:, None])
    slope = mean[..., _STIFFNESS] + near * (2 * mean[..., _SQUARE] + 3 * near * mean[..., _CUBE])
    slope += (mean[..., _OWN + _COUPLING :: _DRIVEN] * push).sum(2)
    drag = mean[..., _DAMPING] + 2 * mean[..., _DRAG] * jnp.abs(speed)
    by_velocity = (terms * pace).at[..., :2].set(jnp.stack([_PACES * slope, 1 + _PACES * drag], 2))
    v += _PACES * (terms * mean).sum(2)
    x = (direct * mean).sum(2) + _PACES * v - moved[:, None]
    ahead = jnp.stack([within(x, 10.0), within(v, 10.0), (shift * mean).sum(2)], 2)

    jacobian = jnp.stack([direct + pace * by_velocity, by_velocity, shift], 2)
    rows = jacobian @ p.cov
    corner = rows @ jacobian.mT
    cov = p.cov.at[..., :3, :].set(rows).at[..., :3].set(rows.mT)
    cov = cov.at[..., :3, :3].set((corner + corner.mT) / 2)
    forcing = np.zeros(mean.shape[2], np.float32)
    forcing[[_VELOCITY, _CONSTANT]] = VELOCITY_FORCING**2, CONSTANT_FORCING**2
    added = (COEFFICIENT_DRIFT * _by_unknown(OWN_STDS, DRIVEN_STDS, inputs)) ** 2
    added = added + forcing * jnp.exp(p.log_forcing)[..., None] * pace
    return p._replace(
        mean=mean.at[..., :3].set(ahead),
        cov=cov + added[..., None] * np.eye(len(forcing)),
        lags=jnp.stack([first - change, second - change], 3),
        centre=p.centre + p.size * moved,
        level=p.level + change - p.input_size * shifted,
    )


def _beyond_leeway(x: Array) -> Array:
    return x - within(x, CENTRE_LEEWAY)


def _noise(p: Plant, context: Context) -> Float[Array, "channels 1"]:
    return PLANT_NOISE * (context.scale / p.size)[:, None] ** 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnedPlant(Predictor[Plant | None]):
    """Its one feature is the Kalman gain."""

    predictions: ClassVar[int] = 1
    features: ClassVar[int] = 1

    def init(self, sizes: Sizes) -> Plant | None:
        if not 1 <= (inputs := sizes.inputs) <= MOST_PLANT_INPUTS:
            return None
        paces, n = len(PACES), _OWN + _DRIVEN * inputs
        by_pace = (paces, n), (paces, n, n), (paces, inputs, 2), *[(paces,)] * 3
        shapes = *by_pace, (), (), (inputs,), (inputs,)
        return Plant._make(jnp.zeros((sizes.channels, *shape)) for shape in shapes)

    def predict(self, state: Plant | None, context: Context) -> tuple[Plant | None, Columns]:
        if state is None:
            return None, jnp.stack([context.trend, 0 * context.trend], 1)
        inputs, padding = context.inputs, 1.5 + SIZE_PADDING / (context.readings + 1)
        least = jnp.sqrt(context.variance + padding * context.scale**2)
        spread = jnp.sqrt(inputs.variance + LEAST_INPUT_SIZE**2)
        size = state.size.clip(least, SIZE_LEEWAY * least)
        p = _resized(state, size, state.input_size.clip(spread, SIZE_LEEWAY * spread))
        moved = _beyond_leeway((context.mean - p.centre) / size)
        shifted = _beyond_leeway((p.level + inputs.change - inputs.from_mean) / p.input_size)
        p = _moved(p, inputs.change, moved, shifted)
        weights, doubt = jax.nn.softmax(-PLANT_SHARPNESS * p.scores), jnp.abs(p.cov[..., 0, 0])
        level = p.centre + size * (weights * p.mean[..., _POSITION]).sum(1)
        level = jnp.where(context.readings >= LEAST_PLANT_READINGS, level, context.trend)
        gain = (weights * doubt / (doubt + _noise(p, context))).sum(1)
        return p, jnp.stack([level, known(3 * gain)], 1)

    def update(self, state: Plant | None, context: Context, reading: Reading) -> Plant | None:
        if state is None:
            return None
        p, fresh, size = state, reading.fresh[:, None], state.size[:, None]
        # The floor keeps the covariance positive in float32.
        noise = (reading.relative_noise[:, None] * _noise(p, context)).clip(1e-4)
        scale = fresh * jax.lax.rsqrt(jnp.abs(p.cov[..., 0, 0]) + noise)
        miss = (reading.value - p.centre)[:, None] - size * p.mean[..., _POSITION]
        standard, root = miss / size * scale, p.cov[..., 0, :] * scale[..., None]
        mean, tame = p.mean + root * standard[..., None], known(within(standard, 3.0))
        # These keep a step stable, but for a slow runaway.
        mean = mean.at[..., _STIFFNESS].set(mean[..., _STIFFNESS].clip(-2 / _PACES**2, 0.5))
        mean = mean.at[..., _DAMPING].set(mean[..., _DAMPING].clip(-1.8 / _PACES, 0.1))
        error = jnp.fmin((miss / context.scale[:, None]) ** 2, 40)
        return p._replace(
            mean=mean,
            cov=p.cov - root[..., None] * root[..., None, :],
            scores=p.scores + fresh * (error - p.scores / PLANT_SCORE_SPAN),
            log_forcing=within(p.log_forcing + FORCING_ADAPTATION * tame * p.echo, 5.0),
            echo=0.7 * p.echo + 0.5 * tame,
            centre=p.centre - reading.origin_step,
        )
