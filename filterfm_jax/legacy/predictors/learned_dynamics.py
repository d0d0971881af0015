"""Learns the equations of a few coupled channels from the stream itself.

The filter's prior needs each channel's centre, size and speed, which only the readings can tell.
So whenever the stream has doubled in length, it starts again with those of the readings so far,
and replays them.
"""

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.legacy.predictors.arithmetic import known
from filterfm_jax.legacy.predictors.joint_kalman import Belief, JointKalman, PerChannel, direction
from filterfm_jax.legacy.predictors.protocol import (
    Context,
    Correction,
    Flags,
    Prediction,
    Predictor,
    Reading,
    Signals,
    Sizes,
)
from filterfm_jax.store.settings import added


class Frame(NamedTuple):
    """What standardises each channel. One that is not in the equations has no speed."""

    centre: PerChannel
    size: PerChannel
    speed: PerChannel


class DynamicsState(NamedTuple):
    """`past` holds readings as offsets from the centre, or NaN, in a ring indexed by row.

    `prior_variance` is this row's, from `predict` until `update`, and None between rows.
    """

    frame: Frame
    belief: Belief
    past: Float[Array, "rows series channels"]
    past_dt: Float[Array, "rows series"]
    prior_variance: Signals | None = None


class _Guess(NamedTuple):
    """All zero where the equations are not `active`."""

    level: Signals
    variance: Signals
    velocity: Signals
    active: Flags


def _guess(state: DynamicsState) -> _Guess:
    frame, belief = state.frame, state.belief
    level = frame.centre + frame.size * belief.state
    variance = frame.size**2 * jnp.diagonal(belief.state_cov, axis1=1, axis2=2)
    velocity = frame.speed * direction(belief.weights, belief.state)
    active = (frame.speed > 0) & (variance > 0) & jnp.isfinite(level + variance + velocity)
    parts = [jnp.where(active, x, 0).ravel() for x in (level, variance, velocity)]
    return _Guess._make([*parts, active.ravel()])


class _Replay(NamedTuple):
    """`readings` and `dt` are rings."""

    pace: PerChannel
    noise: PerChannel
    readings: Float[Array, "rows series channels"]
    dt: Float[Array, "rows series"]


def _replay_row(kalman: JointKalman, rows: _Replay, index: Array, belief: Belief) -> Belief:
    slot = index % len(rows.dt)
    belief = kalman.predict(belief, rows.pace, rows.noise, known(rows.dt[slot]))
    return kalman.update(belief, rows.readings[slot], rows.noise)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _replayed(
    kalman: JointKalman, prior: Belief, rows: _Replay, first: Array, end: Array
) -> Belief:
    return jax.lax.fori_loop(first, end, functools.partial(_replay_row, kalman, rows), prior)


@_replayed.defjvp
def _replayed_slopes(kalman: JointKalman, given: tuple, changes: tuple) -> tuple[Belief, Belief]:
    """Reverse mode needs a loop of fixed length, which would be wasteful for the value alone."""
    first, end = given[2:]

    def whole_ring(prior: Belief, rows: _Replay) -> Belief:
        def row(offset: Array, belief: Belief) -> Belief:
            moved = _replay_row(kalman, rows, first + offset, belief)
            return jax.tree.map(functools.partial(jnp.where, first + offset < end), moved, belief)

        return jax.lax.fori_loop(0, len(rows.dt), row, prior)

    return jax.jvp(whole_ring, given[:2], changes[:2])


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnedDynamics(Predictor[DynamicsState | None]):
    """It has a state, and answers, only for 2 to `most_channels` channels.

    Attributes:
        most_channels: The coefficients grow with its cube, and soon cannot be learned.
        replayed: The most rows that a replay goes back.
        noise_share: The share of the innovations' variance that is taken as the sensor's.
        least_readings: A channel joins the equations once it has had this many.
        size_padding: To a channel's variance it adds the noise's, times the first number plus the
            second over the count of readings, since a short record understates the range.
        speed_padding: The same for its squared speed.
        least_pace: The squared speed also gets this share of the variance.
        misfit: Later on a replay would forget what was learned, so it needs a frame that is off
            by this much: the size's change in logs, plus half the centre's in sizes.
        every_patch: Whether the early replays come after each patch, and not only on doubling.
    """

    extrapolates: ClassVar[bool] = True

    kalman: JointKalman = JointKalman()
    most_channels: int = 4
    replayed: int = 128
    noise_share: float = 0.6
    least_readings: int = 4
    size_padding: tuple[float, float] = (0.43, 12.0)
    speed_padding: tuple[float, float] = (0.04, 1.7)
    least_pace: float = 0.0032
    misfit: float = 0.7
    every_patch: bool = added(False)

    @property
    def cycle(self) -> int:
        return self.replayed

    def init(self, sizes: Sizes) -> DynamicsState | None:
        if not 2 <= sizes.channels <= self.most_channels:
            return None
        zero = jnp.zeros((sizes.lanes // sizes.channels, sizes.channels), jnp.float32)
        past = jnp.full((self.replayed, *zero.shape), jnp.nan, jnp.float32)
        belief = self.kalman.prior(*zero.shape)
        return DynamicsState(Frame(zero, zero + 1, zero), belief, past, past[..., 0])

    def _noise(self, frame: Frame, variance: Signals) -> PerChannel:
        """The floor keeps the covariance positive in float32."""
        variance = variance.reshape(frame.size.shape)
        return jnp.maximum(self.noise_share * variance / frame.size**2, 1e-4)

    def _standardised(self, offset: Float[Array, "*shape"], frame: Frame) -> Float[Array, "*shape"]:
        taken = (frame.speed > 0) & ~jnp.isnan(offset)
        return jnp.where(taken, self.kalman.bounded(known(offset) / frame.size), jnp.nan)

    def predict(
        self, state: DynamicsState | None, context: Context
    ) -> tuple[DynamicsState | None, Prediction]:
        if state is None:
            return None, Prediction.inactive(context.sizes.lanes)
        frame, dt = state.frame, context.dt[:: context.sizes.channels]
        noise = self._noise(frame, context.steady_variance)
        belief = self.kalman.predict(state.belief, frame.speed / frame.size, noise, dt)
        guess = _guess(state._replace(belief=belief))
        ahead = state._replace(belief=belief, prior_variance=guess.variance)
        return ahead, Prediction(guess.level[None], active=guess.active)

    def update(
        self, state: DynamicsState | None, context: Context, reading: Reading
    ) -> tuple[DynamicsState | None, Correction]:
        if state is None or state.prior_variance is None:
            nothing = jnp.zeros((2, context.sizes.lanes))
            one, never = nothing[:1], nothing[0] > 0
            return None, Correction(levels=one, rates=one, variances=nothing, active=never)
        frame, row = state.frame, context.position % self.replayed
        # A doubted reading is left out: its stand-in, the prediction, would pass for evidence.
        taken = jnp.where(reading.trusted, reading.value, jnp.nan)
        offset = taken.reshape(frame.size.shape) - frame.centre
        noise = self._noise(frame, reading.relative_noise * context.steady_variance)
        belief = self.kalman.update(state.belief, self._standardised(offset, frame), noise)
        guess = _guess(state._replace(belief=belief))
        updated = DynamicsState(
            frame=frame._replace(centre=frame.centre - reading.origin_step.reshape(offset.shape)),
            belief=belief,
            past=state.past.at[row].set(offset),
            past_dt=state.past_dt.at[row].set(context.dt[:: context.sizes.channels]),
        )
        return updated, Correction(
            levels=guess.level[None],
            rates=guess.velocity[None],
            variances=jnp.stack([state.prior_variance, guess.variance]),
            active=guess.active,
        )

    def restart(
        self, state: DynamicsState | None, sizes: Sizes, signals: Flags
    ) -> DynamicsState | None:
        """Drops the channels; they come back at the next replay."""
        if state is None:
            return None
        gone = signals.reshape(state.frame.size.shape)
        pairs = zip((0, 1, 0), state.frame, strict=True)
        frame = Frame(*(jnp.where(gone, *pair) for pair in pairs))
        return state._replace(frame=frame, past=jnp.where(gone, jnp.nan, state.past))

    def _frame(self, context: Context) -> Frame:
        """The frame that the readings so far suggest."""
        moments = context.taken, context.mean, context.spread, context.motion
        parts = jnp.stack([*moments, context.steady_variance])
        count, mean, spread, motion, variance = parts.reshape(5, -1, context.sizes.channels)
        noise, joined = self.noise_share * variance, count >= self.least_readings
        count = jnp.maximum(count, 1)
        size = jnp.sqrt(spread + noise * (self.size_padding[0] + self.size_padding[1] / count))
        motion += noise * (self.speed_padding[0] + self.speed_padding[1] / count)
        joined &= joined.sum(1, keepdims=True) > 1
        speed = jnp.sqrt(motion + self.least_pace * spread)
        return Frame(mean, jnp.where(joined, size, 1), joined * speed)

    def _due(self, state: DynamicsState, frame: Frame, context: Context) -> Bool[Array, "series"]:
        old, steps, patch = state.frame, context.position, context.sizes.patch
        moved = jnp.abs(frame.centre - old.centre) / frame.size / 2
        misfit = jnp.abs(jnp.log(frame.size / old.size)) + moved
        failing = ~_guess(state).active.reshape(misfit.shape) | (misfit > self.misfit)
        stale = ((frame.speed > 0) & failing).any(1)
        patches = steps // patch
        early = ((patches & (patches - 1) == 0) | self.every_patch) & (steps <= self.replayed)
        return (early | (stale & (steps % self.replayed < patch))) & (steps % patch == 0)

    def refresh(self, state: DynamicsState | None, context: Context) -> DynamicsState | None:
        """Replays where that is due."""
        if state is None:
            return None
        frame, steps = self._frame(context), context.position
        due = self._due(state, frame, context)

        def replay() -> DynamicsState:
            past = state.past + (state.frame.centre - frame.centre)
            noise = self._noise(frame, context.steady_variance)
            rows = _Replay(
                frame.speed / frame.size, noise, self._standardised(past, frame), state.past_dt
            )
            # Under vmap both branches of a cond run, so the loop must be empty when nothing is due.
            first = jnp.where(due.any(), jnp.maximum(steps - self.replayed, 0), steps)
            prior = self.kalman.informed_prior(state.belief)
            belief = _replayed(self.kalman, prior, rows, first, steps)

            def choose(new: Array, kept: Array) -> Array:
                return jnp.where(due.reshape(-1, *[1] * (new.ndim - 1)), new, kept)

            chosen = jax.tree.map(choose, (frame, belief), (state.frame, state.belief))
            past = jnp.where(due[:, None], past, state.past)
            return DynamicsState(chosen[0], chosen[1], past, state.past_dt)

        return jax.lax.cond(due.any(), replay, lambda: state)
