"""Learns from the stream how the known inputs drive each channel.

A channel is taken for a mass on a spring, x'' = pace^2 (coefficients . terms), which also covers
one or two lags. An extended Kalman filter estimates its position, its velocity and the coefficients
together. Unlike a regression on past readings it is not biased by their noise, and it has few
numbers to learn. No one prior suits both slow and fast plants, so several paces run side by side.
"""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from filterfm_jax.legacy.predictors.arithmetic import known
from filterfm_jax.legacy.predictors.inputs import PerInput
from filterfm_jax.legacy.predictors.protocol import (
    Context,
    Correction,
    Flags,
    Prediction,
    Predictor,
    Reading,
    Signals,
    Sizes,
    restarted,
)

PerPace = Float[Array, "paces signals"]
Unknowns = Float[Array, "unknowns paces signals"]

# The unknowns are x, v, and the coefficients of 1, x, v, x^2, x^3 and v |v|. Then come those of
# u, its change, two lags of it, x u, u^2 and a push on x itself, each for all the inputs.
_POSITION, _VELOCITY, _CONSTANT, _STIFFNESS, _DAMPING, _SQUARE, _CUBE, _DRAG, _OWN = range(9)
_LEVEL, _CHANGE, _LAG, _SECOND_LAG, _COUPLING, _CURVE, _PUSH, _PER_INPUT = range(8)
# How each unknown scales with the channel's size, and with its input's.
_CHANNEL_POWERS = (-1, -1, -1, 0, 0, 1, 2, 1), (-1, -1, -1, -1, 0, -1, -1)
_INPUT_POWERS = (1, 1, 1, 1, 1, 2, 1)


class PlantState(NamedTuple):
    """The unknowns are in frames: a `centre` and a `size`, and the like for each input.

    `level` and `from_mean` are the last input less its centre and its mean, and `lags` are offsets
    from it. `echo` is a running mean of the misses, in their own deviations.
    """

    mean: Unknowns
    cov: Float[Array, "unknowns unknowns paces signals"]
    lags: Float[Array, "2 inputs paces signals"]
    scores: PerPace
    log_forcing: PerPace
    echo: PerPace
    centre: Signals
    size: Signals
    level: PerInput
    from_mean: PerInput
    spread: PerInput
    input_size: PerInput


def _diagonal(cov: Array) -> Unknowns:
    return jnp.moveaxis(jnp.diagonal(cov), -1, 0)


def _with_added(cov: Array, variances: ArrayLike) -> Array:
    return cov + np.eye(len(cov), dtype=np.float32)[..., None, None] * variances


def _beyond(x: Array, limit: float) -> Array:
    return x - x.clip(-limit, limit)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnedPlant(Predictor[PlantState | None]):
    """It has a state, and answers, only with 1 to `most_inputs` inputs.

    Attributes:
        paces: In radians a row.
        own_stds: The prior deviations of the channel's own unknowns; `input_stds` are an input's.
        damping: The prior mean of the velocity's coefficient, negated. That of x is minus one.
        lag_pace: An input's lags are so many times faster than the plant.
        forcing: The process noise on the velocity and on the constant, per radian.
        adaptation: How fast that noise grows while successive misses agree.
        drift: The unknowns' random walk per row, in prior deviations.
        noise_share: The share of the innovations' variance that is taken as the sensor's.
        size_padding: A short record understates the range by this many noise variances a reading.
        leeway: A frame moves only when its centre is off by the first of these, in sizes, or its
            size is too small or too large by the second. Each move costs some of what was learned.
        least_size: Of an input, in units of its first change.
        span: Of an input's mean and spread. The paces' scores have `score_span`.
        sharpness: A pace's weight is the exponential of minus this times its score.
        furthest: In sizes. The nonlinear terms stop growing here.
    """

    counts_rows: ClassVar[bool] = True
    vouches: ClassVar[bool] = True
    extrapolates: ClassVar[bool] = True

    most_inputs: int = 4
    paces: tuple[float, ...] = (0.7, 0.29, 0.12, 0.05, 0.021)
    own_stds: tuple[float, ...] = (2.0, 1.0, 1.5, 1.2, 0.8, 0.25, 0.15, 0.3)
    input_stds: tuple[float, ...] = (1.0, 0.5, 0.7, 0.7, 0.15, 0.2, 0.4)
    damping: float = 1.2
    lag_pace: float = 2.0
    forcing: tuple[float, float] = (0.12, 0.015)
    adaptation: float = 0.08
    drift: float = 3e-4
    noise_share: float = 0.8
    size_padding: float = 20.0
    leeway: tuple[float, float] = (0.5, 1.6)
    least_size: float = 1e-3
    least_readings: int = 8
    span: float = 512.0
    score_span: float = 400.0
    sharpness: float = 0.25
    furthest: float = 3.5

    @property
    def _paces(self) -> Float[np.ndarray, "paces 1"]:
        return np.array(self.paces, np.float32)[:, None]

    def _prior(self, inputs: int) -> tuple[np.ndarray, np.ndarray]:
        """The means and the variances, shaped to go with the unknowns."""
        stds = np.concatenate([self.own_stds, np.repeat(self.input_stds, inputs)])
        mean = np.zeros_like(stds)
        mean[[_STIFFNESS, _DAMPING]] = -1, -self.damping
        return mean.astype(np.float32)[:, None, None], (stds**2).astype(np.float32)[:, None, None]

    def init(self, sizes: Sizes) -> PlantState | None:
        if not 1 <= sizes.inputs <= self.most_inputs:
            return None
        mean, variances = self._prior(sizes.inputs)
        by_pace = jnp.zeros((len(self.paces), sizes.lanes), jnp.float32)
        by_input = jnp.zeros((sizes.inputs, sizes.lanes), jnp.float32)
        return PlantState(
            mean=mean + by_pace,
            cov=_with_added(jnp.zeros((len(mean), len(mean), *by_pace.shape), "f"), variances),
            lags=jnp.zeros((2, sizes.inputs, *by_pace.shape), jnp.float32),
            scores=by_pace,
            log_forcing=by_pace,
            echo=by_pace,
            centre=by_pace[0],
            size=by_pace[0] + 1,
            level=by_input,
            from_mean=by_input,
            spread=by_input,
            input_size=by_input + self.least_size,
        )

    def _resized(self, state: PlantState, size: Signals, input_size: PerInput) -> PlantState:
        """Takes the unknowns to new frames, where the prior may be wider or narrower than it was.

        A filter whose covariance rounding has spoiled starts again.
        """
        inputs = len(input_size)
        usual, variances = self._prior(inputs)
        powers = np.concatenate([_CHANNEL_POWERS[0], np.repeat(_CHANNEL_POWERS[1], inputs)])
        by_input = jnp.log(input_size / state.input_size)
        logs = jnp.log(size / state.size) * powers.astype(np.float32)[:, None]
        logs = logs.at[_OWN:].add(jnp.concatenate([power * by_input for power in _INPUT_POWERS]))
        factors = jnp.exp(logs.clip(-15, 15))[:, None]

        index, now = np.arange(len(usual))[:, None, None], _diagonal(state.cov)
        sound = (now >= 0).all(0) & jnp.isfinite((state.mean + now).sum(0))
        room = np.where(index < _CONSTANT, 4, 1).astype(np.float32) * variances
        kept = room / jnp.maximum(now * factors**2, room)
        mean = factors * state.mean
        limit = 4 * np.sqrt(variances)
        mean = jnp.where(index > _DAMPING, (kept * mean).clip(-limit, limit), mean)
        scale = factors * jnp.sqrt(kept)
        cov = jnp.where(sound, scale[:, None] * scale * state.cov, 0)
        widened = (index >= _CONSTANT) * jnp.maximum(1 - factors**2, 0)
        return state._replace(
            mean=jnp.where(sound, mean, usual),
            cov=_with_added(cov, variances * jnp.where(sound, widened, 1)),
            size=size,
            input_size=input_size,
        )

    def _stepped(
        self, state: PlantState, changes: PerInput, moved: Signals, inputs_moved: PerInput
    ) -> PlantState:
        """One semi-implicit Euler step, after which the centres have moved by so many sizes."""
        mean, pace, inputs = state.mean, self._paces, len(changes)
        rate, unit = np.minimum(self.lag_pace * pace, 0.5), state.input_size[:, None]
        first, second = state.lags
        first, second = first - rate * first, second + rate * (first - second)
        x, v, change = mean[_POSITION], mean[_VELOCITY], changes[:, None]
        u = state.level[:, None] / unit
        near, speed, push = (z.clip(-self.furthest, self.furthest) for z in (x, v, u))

        def column(own: Mapping[int, Array | float], given: Mapping[int, Array]) -> Unknowns:
            rows = [jnp.broadcast_to(own.get(n, 0.0), (1, *x.shape)) for n in range(_OWN)]
            shape = inputs, *x.shape
            rest = [jnp.broadcast_to(given.get(n, 0.0), shape) for n in range(_PER_INPUT)]
            return jnp.concatenate(rows + rest, dtype=jnp.float32)

        terms = column(
            dict(enumerate([1.0, x, v, near**2, near**3, speed * jnp.abs(speed)], _CONSTANT)),
            {
                _LEVEL: u,
                _CHANGE: change / unit,
                _LAG: first / unit,
                _SECOND_LAG: (second - first) / unit,
                _COUPLING: near * push,
                _CURVE: push**2,
            },
        )
        coupling = (mean[_OWN + _COUPLING * inputs :][:inputs] * push).sum(0)
        bend = near * (2 * mean[_SQUARE] + 3 * near * mean[_CUBE])
        slopes = {
            _POSITION: pace * (mean[_STIFFNESS] + bend + coupling),
            _VELOCITY: 1 + pace * (mean[_DAMPING] + 2 * mean[_DRAG] * jnp.abs(speed)),
        }
        by_velocity = pace * terms + column(slopes, {})
        direct = column({_POSITION: 1.0}, {_PUSH: pace * (change - first) / unit})
        shift = column({_CONSTANT: 1.0, _STIFFNESS: moved}, {_LEVEL: inputs_moved[:, None]})
        v += pace * (terms * mean).sum(0)
        x = (direct * mean).sum(0) + pace * v - moved
        ahead = jnp.stack([x.clip(-10, 10), v.clip(-10, 10), (shift * mean).sum(0)])

        jacobian = jnp.stack([direct + pace * by_velocity, by_velocity, shift])
        rows, count = (jacobian[:, :, None] * state.cov).sum(1), len(jacobian)
        corner = (rows[:, None] * jacobian).sum(2)
        top = jnp.concatenate([(corner + corner.swapaxes(0, 1)) / 2, rows[:, count:]], axis=1)
        rest = jnp.concatenate([rows[:, count:].swapaxes(0, 1), state.cov[count:, count:]], axis=1)
        forcing = jnp.exp(state.log_forcing) * pace
        noise = {n: std**2 * forcing for n, std in enumerate(self.forcing, _VELOCITY)}
        added = self.drift**2 * self._prior(inputs)[1] + column(noise, {})
        return state._replace(
            mean=jnp.concatenate([ahead, mean[count:]]),
            cov=_with_added(jnp.concatenate([top, rest]), added),
            lags=jnp.stack([first, second]) - change,
            centre=state.centre + state.size * moved,
            level=state.level + changes - state.input_size * inputs_moved,
        )

    def _advanced(self, state: PlantState, context: Context, changes: PerInput) -> PlantState:
        count, (slack, band) = context.taken + 1, self.leeway
        offset, share = state.from_mean + changes, 1 / jnp.minimum(count, self.span)
        spread = state.spread + share * (offset**2 - state.spread)
        state = state._replace(from_mean=(1 - share) * offset, spread=spread)
        least = jnp.sqrt(context.spread + context.steady_variance * (1 + self.size_padding / count))
        size = state.size.clip(least, band * least)
        least = jnp.sqrt(spread + self.least_size**2)
        state = self._resized(state, size, state.input_size.clip(least, band * least))
        moved = _beyond((context.mean - state.centre) / size, slack)
        astray = (state.level + changes - state.from_mean) / state.input_size
        return self._stepped(state, changes, moved, _beyond(astray, slack))

    def _mixed(self, state: PlantState, values: PerPace) -> Signals:
        return (jax.nn.softmax(-self.sharpness * state.scores, axis=0) * values).sum(0)

    def predict(
        self, state: PlantState | None, context: Context
    ) -> tuple[PlantState | None, Prediction]:
        if state is None or context.input_changes is None:
            return None, Prediction.inactive(context.sizes.lanes)
        state = self._advanced(state, context, context.input_changes)
        level = state.centre + state.size * self._mixed(state, state.mean[_POSITION])
        active = (context.taken >= self.least_readings) & jnp.isfinite(level)
        return state, Prediction(level[None], active=active)

    def update(
        self, state: PlantState | None, context: Context, reading: Reading
    ) -> tuple[PlantState | None, Correction]:
        """Its one feature is the Kalman gain."""
        if state is None:
            return None, Correction(features=jnp.zeros((1, context.sizes.lanes)))
        # The floor keeps the covariance positive in float32.
        noise = self.noise_share * reading.relative_noise * context.steady_variance / state.size**2
        doubt = jnp.abs(state.cov[_POSITION, _POSITION])
        precision = 1 / (doubt + jnp.maximum(noise, 1e-4))
        miss = reading.value - state.centre - state.size * state.mean[_POSITION]
        scale = reading.trusted * jnp.sqrt(precision)
        root, standard = state.cov[_POSITION] * scale, miss / state.size * scale
        mean, pace = state.mean + root * standard, self._paces
        # These keep a step stable, but for a slow runaway.
        mean = mean.at[_STIFFNESS].set(mean[_STIFFNESS].clip(-2 / pace**2, 0.5))
        mean = mean.at[_DAMPING].set(mean[_DAMPING].clip(-1.8 / pace, 0.1))

        standard, error = known(standard.clip(-3, 3)), jnp.fmin(miss**2 / context.variance, 25)
        gain = self._mixed(state, doubt * precision)
        return state._replace(
            mean=mean,
            cov=state.cov - root[:, None] * root,
            scores=state.scores + reading.trusted * (error - state.scores / self.score_span),
            log_forcing=(state.log_forcing + self.adaptation * standard * state.echo).clip(-5, 5),
            echo=0.7 * state.echo + 0.5 * standard,
            centre=state.centre - reading.origin_step,
        ), Correction(features=known(3 * gain)[None])

    def skip(self, state: PlantState | None, context: Context, signals: Flags) -> PlantState | None:
        if state is None:
            return None
        return restarted(signals, self._advanced(state, context, 0 * state.level), state)
