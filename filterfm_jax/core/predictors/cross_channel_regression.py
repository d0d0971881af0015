"""Each channel from the others at the same instant, for sensors that see the same few signals.

One regression is on their levels, and one on their innovations. A wide series is split into groups
of neighbours, which keeps the cost linear in the number of channels.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.core.arithmetic import averaged, known, quotient
from filterfm_jax.core.predictors.autoregression import OUTSIZED
from filterfm_jax.core.predictors.least_squares import eliminated, equilibrated
from filterfm_jax.core.predictors.protocol import PATCH, Columns, Context, Predictor, Reading, Sizes

LARGEST_GROUP = 128
CROSS_SPAN = 768.0
CROSS_PHASE = 12
RIDGE_PER_ROW = 0.03  # In squared scales, for each channel of the group; likewise the next.
RIDGE_PER_CHANNEL = 3.0
SHARED_EVENT = 0.15  # Wild readings count in full when over this share of a group has them.
SLOPE_SPAN = 128.0
SLOPE_DOUBT = 1e-3
STEEPEST_SLOPE = 2.0
OFFSET_SPANS = (16, 4)

ByPart = Float[Array, "groups 2 members"]


class Groups(NamedTuple):
    """The second axis has the levels, and then the innovations.

    Attributes:
        agreement: Over `power`, the slope of the readings on a regression. That undoes the ridge's
            shrinkage, and silences a regression that only adds noise.
        offsets: The level regression's recent error, over each span. It is offered with them too.
    """

    moments: Float[Array, "groups 2 members members"]
    weights: Float[Array, "groups 2 members members"]
    agreement: ByPart
    power: ByPart
    offsets: ByPart
    rows: Float[Array, "groups"]


def _solved(state: Groups, scale: Float[Array, "groups 1 members"]) -> Groups:
    """A channel's weights on the others are its row of the inverse, over its own entry there."""
    size, kept = scale.shape[2], 1 - PATCH / CROSS_SPAN
    ridge = scale**2 * size * (RIDGE_PER_ROW * state.rows + RIDGE_PER_CHANNEL)[:, None, None]
    ridge = jnp.broadcast_to(ridge, state.power.shape).reshape(-1, size)
    system, factors = equilibrated(state.moments.reshape(-1, size, size), ridge)
    eye = jnp.broadcast_to(jnp.eye(size), system.shape)
    inverse = eliminated(jnp.concatenate([system, eye], 2)) * factors[:, None]
    weights = known(-inverse / jnp.diagonal(inverse, axis1=1, axis2=2)[..., None]) * (1 - eye)
    return state._replace(
        moments=kept * state.moments,
        weights=weights.reshape(state.weights.shape),
        rows=kept * state.rows,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class CrossChannelRegression(Predictor[Groups | None]):
    regressions: ClassVar[int] = 4

    def init(self, sizes: Sizes) -> Groups | None:
        if sizes.channels == 1:
            return None
        groups = -(-sizes.channels // LARGEST_GROUP)
        size = -(-sizes.channels // groups)
        square, flat = jnp.zeros((groups, 2, size, size)), jnp.zeros((groups, 2, size))
        return Groups(square, square, flat, flat, flat, jnp.zeros(groups))

    def regress(
        self, state: Groups | None, context: Context, reading: Reading, estimates: Columns
    ) -> tuple[Groups | None, Columns]:
        if state is None:
            return None, jnp.tile(reading.blend[:, None], self.regressions)
        (groups, _, size), channels = state.power.shape, len(reading.value)

        def grouped(x: Array, fill: float = 0) -> Array:
            padded = jnp.pad(x, (0, groups * size - channels), constant_values=fill)
            return padded.reshape(groups, 1, size)

        fresh, trusted, value, raw, blend = map(grouped, reading[:5])
        mean, count, scale = (
            grouped(context.mean),
            grouped(context.readings),
            grouped(context.scale, 1),
        )
        members = grouped(jnp.ones(channels)).sum(2, keepdims=True)
        wild = (raw != value).sum(2, keepdims=True)
        seen = jnp.where((wild > 1) & (wild > SHARED_EVENT * members), raw, value)
        row = seen - jnp.concatenate([mean, blend], 1)
        guess, doubt = (state.weights * row[:, :, None]).sum(3), SLOPE_DOUBT * scale**2
        slope = quotient(state.agreement + doubt, state.power + doubt).clip(0, STEEPEST_SLOPE)
        level, innovation = jnp.split(guess * slope, 2, 1)
        level += mean
        found = jnp.concatenate([level, level + state.offsets, blend + innovation], 1)

        weight = 1 / (
            1 + (((seen - blend) / (OUTSIZED * scale)) ** 2).sum(2, keepdims=True) / members
        )
        offsets = averaged(state.offsets, value - level, count, np.array(OFFSET_SPANS)[:, None])
        agreement, power = (
            jnp.where(trusted, averaged(old, guess * x, count, SLOPE_SPAN), old)
            for old, x in ((state.agreement, row), (state.power, guess))
        )
        moments = state.moments + (weight * row)[..., None] * row[:, :, None]
        offsets = jnp.where(fresh, offsets, state.offsets)
        state = Groups(moments, state.weights, agreement, power, offsets, state.rows + 1)
        state = context.at_phase(CROSS_PHASE, lambda x: _solved(x, scale), state)
        return state, found.swapaxes(1, 2).reshape(-1, self.regressions)[:channels]
