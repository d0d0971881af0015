"""Learns from the stream how to combine the predictions, with weights of either sign."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.legacy.predictors import least_squares
from filterfm_jax.legacy.predictors.protocol import (
    Context,
    Correction,
    Flags,
    Prediction,
    Predictor,
    Reading,
    Sizes,
)


class StackingState(NamedTuple):
    misses: Float[Array, "misses signals"]
    fit: least_squares.Fit
    pooled: Float[Array, "series regressors"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stacking(Predictor[StackingState]):
    """Regresses the blend's miss on each prediction's offset from the blend, and on earlier misses.

    One regression is the channel's own. The other pools the series' channels: where they are
    alike, it learns as many times faster as there are channels.

    Attributes:
        ridge: In rows, for a regressor that is as large as the innovation.
        relative_ridge: The same, at each regressor's own size.
        furthest: In deviations of the innovation. No regressor counts for more.
    """

    misses: int = 3
    ridge: float = 30.0
    relative_ridge: float = 10.0
    span: float = 2048.0
    furthest: float = 12.0
    phase: int = 4

    @property
    def num_predictions(self) -> int:
        return 0

    @property
    def num_regressions(self) -> int:
        return 2

    def init(self, sizes: Sizes) -> StackingState:
        fit = least_squares.init(sizes.lanes, sizes.predictions + self.misses, 1, sizes.patch)
        misses = jnp.zeros((self.misses, sizes.lanes), jnp.float32)
        return StackingState(misses, fit, fit.weights[:: sizes.channels, :, 0])

    def predict(self, state: StackingState, context: Context) -> tuple[StackingState, Prediction]:
        return state, Prediction()

    def update(
        self, state: StackingState, context: Context, reading: Reading
    ) -> tuple[StackingState, Correction]:
        unit, miss = jnp.sqrt(context.variance), reading.value - reading.blend
        x = jnp.concatenate([reading.predictions - reading.blend, state.misses]) / unit
        x = x.clip(-self.furthest, self.furthest).T
        pooled = (x * jnp.repeat(state.pooled, context.sizes.channels, axis=0)).sum(1)
        levels = reading.blend + unit * jnp.stack(
            [least_squares.predict(state.fit, x)[:, 0], pooled]
        )
        target = (miss / unit).clip(-self.furthest, self.furthest)[:, None]
        fit = least_squares.record(state.fit, x, target, reading.trusted, context.position)
        misses = jnp.concatenate([miss[None], state.misses[:-1]])
        return StackingState(misses, fit, state.pooled), Correction(regressions=levels)

    def refresh(self, state: StackingState, context: Context) -> StackingState:
        def solved(fit: least_squares.Fit) -> least_squares.Fit:
            ridge = self.ridge + self.relative_ridge * least_squares.mean_squares(fit)
            return least_squares.solved(fit, ridge)

        channels = context.sizes.channels
        fit = pooled = solved(least_squares.folded(state.fit, self.span))
        if channels > 1:
            pooled = solved(least_squares.pooled(fit, channels))
        return StackingState(state.misses, fit, pooled.weights[..., 0])

    def restart(self, state: StackingState, sizes: Sizes, signals: Flags) -> StackingState:
        misses = jnp.where(signals, 0, state.misses)
        return state._replace(misses=misses, fit=least_squares.forgotten(state.fit, signals))
