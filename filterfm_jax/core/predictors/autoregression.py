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
from filterfm_jax.interface.requirements import require_at_least

AUTOREGRESSION_SPAN = 1000.0
AUTOREGRESSION_PHASE = 4
LAG_RIDGE = 6.0  # In squared scales.
RIDGE_PER_LAG = 1.5
OUTSIZED = 8.0  # A row with a regressor of so many times the usual size counts for half.
REPEATED_ROWS = 6
SHORTEST_PERIOD = 3


class Lags(NamedTuple):
    """`regressors` holds the latest differences, and then the trend's lead on the `last` value."""

    fit: Fit
    regressors: Float[Array, "channels regressors"]
    last: PerChannel


def _repetition(differences: Columns, context: Context) -> PerChannel:
    """The log of the latest differences' size, over their least distance from earlier ones."""
    periods = np.arange(SHORTEST_PERIOD, differences.shape[1] - REPEATED_ROWS + 1)
    if not len(periods):
        return jnp.zeros_like(context.trend)
    latest = differences[:, None, :REPEATED_ROWS]
    earlier = differences[:, periods[:, None] + np.arange(REPEATED_ROWS)]
    size = jnp.abs(latest).sum(2) + 0.01 * context.scale[:, None]
    shares = jnp.abs(latest - earlier).sum(2) / size
    known = periods + REPEATED_ROWS <= context.readings[:, None]
    return -jnp.log(jnp.where(known, shares, 1).min(1).clip(0.01, 1))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Autoregression(Predictor[Lags]):
    """Its one feature says whether the latest rows repeat earlier ones, long before a fit could."""

    predictions: ClassVar[int] = 1
    features: ClassVar[int] = 1

    lags: int = 32

    def __post_init__(self) -> None:
        require_at_least(self, 1, "lags")

    def init(self, sizes: Sizes) -> Lags:
        channels, size = sizes.channels, self.lags + 1
        return Lags(Fit.blank(channels, size, 1), jnp.zeros((channels, size)), jnp.zeros(channels))

    def predict(self, state: Lags, context: Context) -> tuple[Lags, Columns]:
        x = state.regressors.at[:, -1].set(context.trend - state.last)
        found = [context.trend[:, None] + state.fit.predict(x), _repetition(x[:, :-1], context)]
        return state._replace(regressors=x), jnp.column_stack(found)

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
