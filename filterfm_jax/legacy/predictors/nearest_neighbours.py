"""Nearest neighbours in time: what came next when the recent past looked like this?

It catches repeating shapes, such as heartbeats and daily cycles, that are too sharp or too far
apart for an autoregression.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.legacy.predictors.protocol import (
    Context,
    Correction,
    Prediction,
    Predictor,
    Reading,
    Signals,
    Sizes,
)


class NeighbourState(NamedTuple):
    """`mismatch` is the running mean of the squared difference from the reading at each lag."""

    past: Float[Array, "lags signals"]
    mismatch: Float[Array, "lags signals"]
    offset: Signals


@dataclasses.dataclass(frozen=True, kw_only=True)
class NearestNeighbours(Predictor[NeighbourState]):
    """Predicts the well-matched lags' mean successor, alone and with its recent error added back.

    Attributes:
        match_span: The readings over which two stretches are compared.
        sharpness: A lag's weight is its mismatch to minus this power.
        least_mismatch: Added to every mismatch, in innovation variances.
        offset_rate: How fast the recent error is followed.
    """

    lags: int = 256
    match_span: float = 32.0
    sharpness: int = 8
    least_mismatch: float = 0.1
    offset_rate: float = 0.2

    @property
    def num_predictions(self) -> int:
        return 2

    def init(self, sizes: Sizes) -> NeighbourState:
        zero = jnp.zeros((self.lags, sizes.lanes), jnp.float32)
        return NeighbourState(zero, zero, zero[0])

    def _successor(self, state: NeighbourState, variance: Signals) -> Signals:
        weight = (variance / (state.mismatch + self.least_mismatch * variance)) ** self.sharpness
        ones = jnp.ones(self.lags, jnp.float32)  # On a CPU, a product is faster than a sum.
        return (ones @ (weight * state.past)) / (ones @ weight + 1e-30)

    def predict(self, state: NeighbourState, context: Context) -> tuple[NeighbourState, Prediction]:
        guess = self._successor(state, context.variance)
        return state, Prediction(context.baseline + jnp.stack([guess, guess + state.offset]))

    def update(
        self, state: NeighbourState, context: Context, reading: Reading
    ) -> tuple[NeighbourState, Correction]:
        (past, mismatch, offset), value = state, reading.value - context.baseline
        miss = value - (self._successor(state, context.variance) + offset)
        updated = NeighbourState(
            past=jnp.concatenate([value[None], past[:-1]]),
            mismatch=mismatch + reading.fresh / self.match_span * ((value - past) ** 2 - mismatch),
            offset=offset + self.offset_rate * reading.fresh * miss,
        )
        return updated, Correction()
