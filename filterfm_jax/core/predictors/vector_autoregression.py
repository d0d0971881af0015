"""Every channel regressed on the past of all the channels, and on the known inputs.

It finds channels that lead or lag each other, and what an input does. The past enters through a
chain of ever slower lags, or *taps*, so a few numbers reach far back. With inputs it also sees its
own last predictions, or *echoes*, which hold what an input did without the readings' noise.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.core.arithmetic import within
from filterfm_jax.core.predictors.autoregression import OUTSIZED
from filterfm_jax.core.predictors.least_squares import Fit
from filterfm_jax.core.predictors.protocol import PATCH, Columns, Context, Predictor, Reading, Sizes

MOST_TOGETHER = 16  # In a wider series, each channel is regressed on itself and the inputs.
MOST_TAPS = 15
SHARED_TAPS = 64  # Among all the channels of one regression.
MOST_INPUT_TAPS = 14
SHARED_INPUT_TAPS = 56
ECHOES = 4
TAP_GROWTH = 1.18
INPUT_TAP_GROWTH = 1.3
TAP_RIDGE = 24.0  # In squared scales.
INPUT_RIDGE = 12.0  # The same, as if the input were as large as the channels.
VECTOR_SPAN = 2048.0
VECTOR_PHASE = 8


class Taps(NamedTuple):
    """`own` has each channel's trend, its taps and its echoes, all less its baseline."""

    fit: Fit
    own: Float[Array, "groups together own"]
    inputs: Float[Array, "groups inputs input_taps"]
    guesses: Float[Array, "groups together"]
    rows: Float[Array, "groups"]

    @property
    def regressors(self) -> Float[Array, "groups regressors"]:
        return _flat(self.own, self.inputs)


def _flat(own: Array, inputs: Array) -> Array:
    return jnp.hstack([x.reshape(len(x), x[0].size) for x in (own, inputs)])


def _chained(taps: Array, newest: Array, growth: float) -> Array:
    """Each tap follows the one before it, more slowly than that one does."""
    rates = np.float32(growth) ** -(np.arange(taps.shape[-1], dtype=np.float32) - 2).clip(0)
    return taps + rates * (jnp.concatenate([newest[..., None], taps], -1)[..., :-1] - taps)


def _solved(state: Taps, context: Context) -> Taps:
    noise, variance = (x.reshape(state.guesses.shape) for x in (context.scale**2, context.variance))
    share = (noise / (variance + noise)).mean(1) / state.rows.clip(1)
    squares = jnp.diagonal(state.fit.moments, axis1=1, axis2=2)[:, state.own[0].size :]
    # A late tap is tiny until an input's first change reaches it, and would get a huge weight.
    squares = squares.reshape(state.inputs.shape)
    by_size = INPUT_RIDGE * share[:, None, None] * (squares + squares[..., :1])
    ridge = _flat(jnp.broadcast_to(TAP_RIDGE * noise[..., None], state.own.shape), by_size)
    rows = state.rows * (1 - PATCH / VECTOR_SPAN)
    return state._replace(fit=state.fit.solved(ridge, VECTOR_SPAN), rows=rows)


@dataclasses.dataclass(frozen=True, kw_only=True)
class VectorAutoregression(Predictor[Taps | None]):
    predictions: ClassVar[int] = 1

    def init(self, sizes: Sizes) -> Taps | None:
        together, inputs = sizes.channels if sizes.channels <= MOST_TOGETHER else 1, sizes.inputs
        if together < sizes.channels and not inputs:
            return None
        groups = sizes.channels // together
        own = 1 + min(MOST_TAPS, SHARED_TAPS // together) + ECHOES * bool(inputs)
        input_taps = min(MOST_INPUT_TAPS, SHARED_INPUT_TAPS // max(inputs, 1))
        shapes = (together, own), (inputs, input_taps), (together,), ()
        fit = Fit.blank(groups, together * own + inputs * input_taps, together)
        return Taps(fit, *(jnp.zeros((groups, *shape)) for shape in shapes))

    def predict(self, state: Taps | None, context: Context) -> tuple[Taps | None, Columns]:
        if state is None:
            return None, context.trend[:, None]
        shape = state.guesses.shape
        inputs = jnp.broadcast_to(context.inputs.from_baseline, state.inputs.shape[:2])
        state = state._replace(
            own=state.own.at[..., 0].set((context.trend - context.baseline).reshape(shape)),
            inputs=_chained(state.inputs, inputs, INPUT_TAP_GROWTH),
        )
        reach = OUTSIZED * jnp.sqrt(context.variance + context.scale**2)
        guesses = context.trend + within(state.fit.predict(state.regressors).ravel(), reach)
        return state._replace(guesses=guesses.reshape(shape)), guesses[:, None]

    def update(self, state: Taps | None, context: Context, reading: Reading) -> Taps | None:
        if state is None:
            return None
        fresh, value, trend, baseline, outsize = (
            x.reshape(state.guesses.shape)
            for x in (
                *(reading.fresh, reading.value, context.trend, context.baseline),
                reading.innovation / (OUTSIZED * context.scale),
            )
        )
        # Where there is no reading, its own guess teaches it nothing.
        row = jnp.hstack([state.regressors, jnp.where(fresh, value, state.guesses) - trend])
        counted = fresh.any(1)
        last_tap = state.own.shape[2] - ECHOES * bool(state.inputs.size)
        first, taps, echoes = jnp.split(state.own, [1, last_tap], 2)
        taps = _chained(taps, value - baseline, TAP_GROWTH)
        echoes = _chained(echoes, state.guesses - baseline, 1)
        state = state._replace(
            fit=state.fit.added(row, counted / (1 + (outsize**2).sum(1))),
            own=jnp.concatenate([first, taps, echoes], 2),
            rows=state.rows + counted,
        )
        return context.at_phase(VECTOR_PHASE, lambda x: _solved(x, context), state)
