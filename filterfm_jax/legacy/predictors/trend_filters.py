"""Level, velocity and acceleration Kalman filters, which handle gaps and uneven steps exactly."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from filterfm_jax.legacy.constants import SHORT_OF_ONE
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

PerFilter = Float[Array, "filters signals"]


class TrendState(NamedTuple):
    """Level, velocity and acceleration, and the upper triangle of their covariance."""

    level: PerFilter
    velocity: PerFilter
    acceleration: PerFilter
    ll: PerFilter
    lv: PerFilter
    la: PerFilter
    vv: PerFilter
    va: PerFilter
    aa: PerFilter


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrendFilters(Predictor[TrendState]):
    """Each is tuned for unit noise: at order n, white noise of intensity w^2n drives it.

    Attributes:
        bandwidths: The values of w for orders 1, 2 and 3, in radians per period.
        horizon: Past `horizon[0] + horizon[1] / w` periods without a reading, a filter stops
            extrapolating and only grows unsure.
        first_variances: The least variance of a first velocity and of a first acceleration.
    """

    bandwidths: tuple[tuple[float, ...], ...] = (
        (0.004, 0.02, 0.1, 0.4),
        (0.01, 0.03, 0.08, 0.2, 0.5),
        (0.04, 0.1, 0.22, 0.5, 1.2),
    )
    horizon: tuple[float, float] = (2.0, 3.0)
    first_variances: tuple[float, float] = (0.1, 1e-3)

    @property
    def num_predictions(self) -> int:
        return sum(map(len, self.bandwidths))

    @property
    def _filters(self) -> tuple[Int[np.ndarray, "filters 1"], Float[np.ndarray, "filters 1"]]:
        orders = np.repeat([1, 2, 3], [len(widths) for widths in self.bandwidths])
        return orders[:, None], np.concatenate(self.bandwidths).astype(np.float32)[:, None]

    def init(self, sizes: Sizes) -> TrendState:
        order, width = self._filters
        zero = jnp.zeros((len(width), sizes.lanes), jnp.float32)
        vv = (order > 1) * (self.first_variances[0] + width**2)
        aa = (order > 2) * (self.first_variances[1] + width**4)
        return TrendState(zero, zero, zero, zero + 1, zero, zero, zero + vv, zero, zero + aa)

    def advanced(
        self, state: TrendState, dt: Signals, gap: Signals, pace: Signals | float
    ) -> TrendState:
        """`gap` has already passed since the last reading, and `pace` periods count as one."""
        order, width = self._filters
        t = jnp.clip(pace * (self.horizon[0] + self.horizon[1] / width) - gap, 0, dt)
        h = t * t / 2
        q1, q2, q3 = ((n == order) * width ** (2 * n) * pace ** (1 - 2 * n) for n in (1, 2, 3))
        row_l = state.ll + t * state.lv + h * state.la
        row_v = state.lv + t * state.vv + h * state.va
        row_a = state.la + t * state.va + h * state.aa
        va = state.va + t * state.aa
        drift = q1 * t + q2 * t**3 / 3 + q3 * t**5 / 20 + width**2 / pace * (dt - t)
        return TrendState(
            level=state.level + t * state.velocity + h * state.acceleration,
            velocity=state.velocity + t * state.acceleration,
            acceleration=state.acceleration,
            ll=row_l + t * row_v + h * row_a + drift,
            lv=row_v + t * row_a + q2 * h + q3 * t**4 / 8,
            la=row_a + q3 * t**3 / 6,
            vv=state.vv + t * (state.va + va) + q2 * t + q3 * t**3 / 3,
            va=va + q3 * h,
            aa=state.aa + q3 * t,
        )

    def corrected(
        self, state: TrendState, value: Signals, fresh: Flags, variance: Signals | float
    ) -> TrendState:
        precision = fresh / (state.ll + variance)
        pull = precision * (value - state.level)
        left = jnp.where(fresh, variance * precision, 1)
        shrink = SHORT_OF_ONE * precision
        return TrendState(
            level=state.level + state.ll * precision * (value - state.level),
            velocity=state.velocity + state.lv * pull,
            acceleration=state.acceleration + state.la * pull,
            ll=state.ll * left,
            lv=state.lv * left,
            la=state.la * left,
            vv=state.vv - shrink * state.lv**2,
            va=state.va - shrink * state.lv * state.la,
            aa=state.aa - shrink * state.la**2,
        )

    def predict(self, state: TrendState, context: Context) -> tuple[TrendState, Prediction]:
        pace = 1.0 if context.habits is None else context.habits.pace
        ahead = self.advanced(state, context.dt, context.gap, pace)
        return ahead, Prediction(ahead.level, ahead.velocity, relative_variances=ahead.ll)

    def update(
        self, state: TrendState, context: Context, reading: Reading
    ) -> tuple[TrendState, Correction]:
        updated = self.corrected(state, reading.value, reading.fresh, reading.relative_noise)
        updated = updated._replace(level=updated.level - reading.origin_step)
        moving = updated.velocity[len(self.bandwidths[0]) :]
        return updated, Correction(
            velocities=updated.velocity, rates=moving, accelerations=updated.acceleration
        )
