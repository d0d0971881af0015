"""A regression on the other predictors' estimates.

Its weights may be negative, so it can add up gains that the network's convex mixture cannot.
"""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp

from filterfm_jax.core.arithmetic import within
from filterfm_jax.core.predictors.least_squares import Fit
from filterfm_jax.core.predictors.protocol import Columns, Context, Predictor, Reading, Sizes

STACKING_SPAN = 2048.0
STACKING_PHASE = 6
STACKING_RIDGE = 40.0  # In squared scales.
FURTHEST_STACKED = 12.0  # In scales, from the blend.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stacking(Predictor[Fit]):
    regressions: ClassVar[int] = 1

    def init(self, sizes: Sizes) -> Fit:
        return Fit.blank(sizes.channels, sizes.estimates + 1, 1)

    def regress(
        self, state: Fit, context: Context, reading: Reading, estimates: Columns
    ) -> tuple[Fit, Columns]:
        blend, scale = reading.blend[:, None], context.scale[:, None]
        levels = jnp.column_stack([estimates, context.trend, reading.value])
        row = within((levels - blend) / scale, FURTHEST_STACKED)
        return context.at_phase(
            STACKING_PHASE,
            lambda fit: fit.solved(STACKING_RIDGE, STACKING_SPAN),
            state.added(row, 1.0 * reading.trusted),
        ), blend + scale * state.predict(row[:, :-1])
