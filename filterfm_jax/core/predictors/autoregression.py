"""A channel's own latest differences, for fast oscillation and short patterns.

It regresses what the trend filters miss, so that it starts out as good as they are.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.core.intake import PerChannel
from filterfm_jax.core.predictors.least_squares import Fit
from filterfm_jax.core.predictors.protocol import Columns, Context, Predictor, Reading, Sizes
from filterfm_jax.requirements import require_at_least

AUTOREGRESSION_SPAN = 1000.0
AUTOREGRESSION_PHASE = 4
LAG_RIDGE = 6.0  # In squared scales.
RIDGE_PER_LAG = 1.5
OUTSIZED = 8.0  # A row with a regressor of so many times the usual size counts for half.


class Lags(NamedTuple):
    """`regressors` holds the latest differences, and then the trend's lead on the `last` value."""

    fit: Fit
    regressors: Float[Array, "channels regressors"]
    last: PerChannel


@dataclasses.dataclass(frozen=True, kw_only=True)
class Autoregression(Predictor[Lags]):
    predictions: ClassVar[int] = 1

    lags: int = 32

    def __post_init__(self) -> None:
        require_at_least(self, 1, "lags")

    def init(self, sizes: Sizes) -> Lags:
        channels, size = sizes.channels, self.lags + 1
        return Lags(Fit.blank(channels, size, 1), jnp.zeros((channels, size)), jnp.zeros(channels))

    def predict(self, state: Lags, context: Context) -> tuple[Lags, Columns]:
        x = state.regressors.at[:, -1].set(context.trend - state.last)
        return state._replace(regressors=x), context.trend[:, None] + state.fit.predict(x)

    def update(self, state: Lags, context: Context, reading: Reading) -> Lags:
        x, value = state.regressors, reading.value
        row = jnp.column_stack([x, value - context.trend])
        usual = OUTSIZED * jnp.maximum(context.scale, context.usual_change)
        weight = reading.fresh / (context.scale**2 * (1 + (jnp.abs(row).max(1) / usual) ** 2))
        ridge = jnp.asarray(LAG_RIDGE + RIDGE_PER_LAG * (np.arange(self.lags + 1) % self.lags))
        fit = context.at_phase(
            AUTOREGRESSION_PHASE,
            lambda fit: fit.solved(ridge, AUTOREGRESSION_SPAN),
            state.fit.added(row, weight),
        )
        shifted = jnp.column_stack([value - state.last, x[:, :-2], x[:, -1]])
        return Lags(fit, shifted, value - reading.origin_step)
