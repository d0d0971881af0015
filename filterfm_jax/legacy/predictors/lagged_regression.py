"""Every channel regressed on the past of all the channels, and on the known inputs.

It finds channels that lead or lag each other, and what an input does. The past enters through a
chain of ever slower lags, so a few numbers reach far back, and slow plants are not lost in noise.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.legacy.predictors import least_squares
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


class LaggedState(NamedTuple):
    """`echoes` are its own latest predictions. Like `taps`, they are offsets from the baseline."""

    taps: Float[Array, "taps signals"]
    echoes: Float[Array, "echoes signals"]
    input_taps: Float[Array, "input_taps inputs signals"]
    fit: least_squares.Fit


def _chained(taps: Array, newest: Array, reach: float) -> Array:
    """Each tap follows the one before it. Their delays start at one row, and grow geometrically."""
    growth = np.linspace(1, 4, 601)[:, None] ** (np.arange(len(taps)) - len(taps) // 4).clip(0)
    delays = growth[np.abs(growth.sum(1) - reach).argmin()].astype(np.float32)
    rates = 1 / delays.reshape(-1, *[1] * newest.ndim)
    return taps + rates * (jnp.concatenate([newest[None], taps[:-1]]) - taps)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LaggedRegression(Predictor[LaggedState | None]):
    """With more than `most_channels`, each channel is regressed on itself and the inputs alone.

    Attributes:
        most_taps: A channel's taps. They are fewer where the channels would exceed `shared_taps`.
        reach: The rows that a channel's chain spans. An input's spans `input_reach`.
        echoes: With inputs, so many of its own predictions are regressors too. They carry what an
            input did, without the readings' noise.
        ridge: On a channel's taps, in innovation variances.
        input_ridge: The same for an input, as if it were as large as the channels.
        span: The rows over which it forgets.
        furthest: An echo stays within this many deviations of the baseline, so it cannot run away.
    """

    counts_rows: ClassVar[bool] = True
    vouches: ClassVar[bool] = True
    extrapolates: ClassVar[bool] = True

    most_channels: int = 16
    most_taps: int = 16
    shared_taps: int = 80
    reach: float = 48.0
    input_taps: int = 14
    input_reach: float = 96.0
    echoes: int = 4
    ridge: float = 24.0
    input_ridge: float = 12.0
    span: float = 2048.0
    furthest: float = 8.0
    phase: int = 8

    def _together(self, sizes: Sizes) -> int:
        return sizes.channels if sizes.channels <= self.most_channels else 1

    def init(self, sizes: Sizes) -> LaggedState | None:
        together, signals = self._together(sizes), sizes.lanes
        if together == 1 < sizes.channels and not sizes.inputs:
            return None
        taps, echoes = (
            min(self.most_taps, self.shared_taps // together),
            self.echoes * (sizes.inputs > 0),
        )
        regressors = together * (taps + echoes) + sizes.inputs * self.input_taps
        return LaggedState(
            taps=jnp.zeros((taps, signals), jnp.float32),
            echoes=jnp.zeros((echoes, signals), jnp.float32),
            input_taps=jnp.zeros((self.input_taps, sizes.inputs, signals), jnp.float32),
            fit=least_squares.init(signals // together, regressors, together, sizes.patch),
        )

    def _by_problem(self, own: Array, shared: Array, sizes: Sizes) -> Float[Array, "problems size"]:
        """`own` has rows for each signal, and `shared` is alike in all of a series' signals."""
        together = self._together(sizes)
        problems = sizes.lanes // together
        shared = shared[..., ::together].reshape(-1, problems).T
        return jnp.concatenate([own.T.reshape(problems, -1), shared], axis=1)

    def _regressors(self, state: LaggedState, sizes: Sizes) -> Float[Array, "problems size"]:
        return self._by_problem(
            jnp.concatenate([state.taps, state.echoes]), state.input_taps, sizes
        )

    def _guess(self, state: LaggedState, sizes: Sizes) -> Signals:
        return least_squares.predict(state.fit, self._regressors(state, sizes)).ravel()

    def predict(
        self, state: LaggedState | None, context: Context
    ) -> tuple[LaggedState | None, Prediction]:
        if state is None:
            return None, Prediction.inactive(context.sizes.lanes)
        state = state._replace(
            input_taps=_chained(state.input_taps, context.inputs, self.input_reach)
        )
        level = context.baseline + self._guess(state, context.sizes)
        return state, Prediction(level[None], active=context.taken > 2 * context.sizes.patch)

    def update(
        self, state: LaggedState | None, context: Context, reading: Reading
    ) -> tuple[LaggedState | None, Correction]:
        if state is None:
            return None, Correction()
        sizes, together = context.sizes, self._together(context.sizes)
        guess = self._bounded_guess(state, context)
        # Where there is no reading it runs on by itself, and that teaches it nothing.
        value = jnp.where(reading.fresh, reading.value - context.baseline, guess)
        counted = reading.fresh.reshape(-1, together).any(1)
        x, targets = self._regressors(state, sizes), value.reshape(-1, together)
        fit = least_squares.record(state.fit, x, targets, counted, context.position)
        return self._shifted(state, value, guess)._replace(fit=fit), Correction()

    def _bounded_guess(self, state: LaggedState, context: Context) -> Signals:
        limit = self.furthest * jnp.sqrt(context.spread + context.variance)
        return self._guess(state, context.sizes).clip(-limit, limit)

    def _shifted(self, state: LaggedState, value: Signals, guess: Signals) -> LaggedState:
        echoes = jnp.concatenate([guess[None], state.echoes])[:-1]
        return state._replace(taps=_chained(state.taps, value, self.reach), echoes=echoes)

    def skip(
        self, state: LaggedState | None, context: Context, signals: Flags
    ) -> LaggedState | None:
        if state is None:
            return None
        ahead = state._replace(
            input_taps=_chained(state.input_taps, context.inputs, self.input_reach)
        )
        guess = self._bounded_guess(ahead, context)
        moved = self._shifted(ahead, guess, guess)
        return LaggedState(*restarted(signals, moved[:-1], state[:-1]), fit=state.fit)

    def refresh(self, state: LaggedState | None, context: Context) -> LaggedState | None:
        if state is None:
            return None
        fit, sizes = least_squares.folded(state.fit, self.span), context.sizes
        rows = len(state.taps) + len(state.echoes)
        own = jnp.broadcast_to(self.ridge * context.steady_variance, (rows, sizes.lanes))
        share = context.steady_variance / (context.spread + context.steady_variance)
        share = share.reshape(-1, self._together(sizes)).mean(1, keepdims=True)
        # A late tap is tiny until an input's first change reaches it, and would get a huge weight.
        squares, first = least_squares.mean_squares(fit), rows * self._together(sizes)
        newest = jnp.tile(squares[:, first : first + sizes.inputs], self.input_taps)
        by_size = self.input_ridge * share * squares.at[:, first:].add(newest)
        by_noise = self._by_problem(own, 0 * state.input_taps, sizes)
        return state._replace(
            fit=least_squares.solved(fit, jnp.where(by_noise > 0, by_noise, by_size))
        )

    def restart(
        self, state: LaggedState | None, sizes: Sizes, signals: Flags
    ) -> LaggedState | None:
        """A channel's unit is in all of its series' equations."""
        if state is None:
            return None
        own = state.taps, state.echoes
        taps, echoes = restarted(signals, (0 * own[0], 0 * own[1]), own)
        # One that has never changed restarts on every row, and has nothing to forget.
        moved = (signals & (state.taps != 0).any(0)).reshape(-1, self._together(sizes)).any(1)
        return LaggedState(
            taps, echoes, state.input_taps, least_squares.forgotten(state.fit, moved)
        )
