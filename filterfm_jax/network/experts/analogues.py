"""Forecasting by analogy: what came next when the recent past looked like this?

It catches repeating shapes, such as heartbeats and daily cycles, that are too sharp or too far
apart for an autoregression.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

COUNT = 2
_LAGS = 256
_MATCH_RATE = 1 / 32
_OFFSET_RATE = 0.2


class Analogues(NamedTuple):
    past: Float[Array, "lags lanes"]
    mismatch: Float[Array, "lags lanes"]
    offset: Float[Array, "lanes"]


def init(lanes: int) -> Analogues:
    zero = jnp.zeros((_LAGS, lanes), jnp.float32)
    return Analogues(zero, zero, zero[0])


def predict(analogues: Analogues, variance: Float[Array, "lanes"]) -> Float[Array, "2 lanes"]:
    """The well-matched lags' mean successor, alone and with its recent error added back."""
    weight = (variance / (analogues.mismatch + 0.1 * variance)) ** 8
    ones = jnp.ones(_LAGS, jnp.float32)
    guess = (ones @ (weight * analogues.past)) / (ones @ weight + 1e-30)
    return jnp.stack([guess, guess + analogues.offset])


def update(
    analogues: Analogues,
    value: Float[Array, "lanes"],
    predictions: Float[Array, "2 lanes"],
    learn: Bool[Array, "lanes"],
) -> Analogues:
    past, mismatch, offset = analogues
    return Analogues(
        past=jnp.concatenate([value[None], past[:-1]]),
        mismatch=mismatch + _MATCH_RATE * learn * ((value - past) ** 2 - mismatch),
        offset=offset + _OFFSET_RATE * learn * (value - predictions[1]),
    )
