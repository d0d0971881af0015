"""Running least-squares autoregression, as an a-priori lattice with error feedback.

The lattice costs O(order) per step where plain recursive least squares costs O(order^2), gives
every lower order for free, and has no covariance matrix to lose its definiteness in float32.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.legacy.constants import FURTHEST_GUESS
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
from filterfm_jax.store.settings import added

Stages = Float[Array, "order signals"]


class Lattice(NamedTuple):
    backward_error: Stages
    forward_gain: Stages
    backward_gain: Stages
    forward_energy: Stages
    backward_energy: Stages


@dataclasses.dataclass(frozen=True, kw_only=True)
class Autoregression(Predictor[Lattice]):
    """Predicts at each of `low_orders`, and at `order` with its weak stages shrunk away.

    Attributes:
        forgetting: The weight that a reading keeps per row, here for a memory of 500.
        ridge: Added to each stage's energy, in innovation variances.
        shrinkage: A stage counts for half where its t statistic, to the fourth power, is this.
        largest_gain: A stationary signal's reflection coefficients lie in [-1, 1].
        gains_shown: How many of those coefficients the network sees.
        free_running: Whether it fills a gap with its own predictions, or with the blend.
    """

    counts_rows: ClassVar[bool] = True

    order: int = 32
    low_orders: tuple[int, ...] = (3, 10)
    forgetting: float = 0.998
    ridge: float = 12.0
    shrinkage: float = 4.0
    largest_gain: float = 1.2
    gains_shown: int = 3
    free_running: bool = added(False)

    @property
    def num_predictions(self) -> int:
        return len(self.low_orders) + 1

    def init(self, sizes: Sizes) -> Lattice:
        return Lattice(*jnp.zeros((5, self.order, sizes.lanes), jnp.float32))

    def _guesses(self, state: Lattice, variance: Signals) -> Float[Array, "_ signals"]:
        terms = state.forward_gain * state.backward_error
        significance = (state.forward_gain**2 * state.backward_energy / variance) ** 2
        shrunk = terms * (1 - self.shrinkage / (self.shrinkage + significance))
        return jnp.stack([*(terms[:order].sum(0) for order in self.low_orders), shrunk.sum(0)])

    def predict(self, state: Lattice, context: Context) -> tuple[Lattice, Prediction]:
        return state, Prediction(context.baseline + self._guesses(state, context.variance))

    def _own_guess(self, state: Lattice, context: Context) -> Signals:
        """Within the signal's range, since a lattice of noisy gains can be unstable."""
        limit = FURTHEST_GUESS * jnp.sqrt(context.spread + context.variance)
        return self._guesses(state, context.variance)[-1].clip(-limit, limit)

    def skip(self, state: Lattice, context: Context, signals: Flags) -> Lattice:
        moved = self._shifted(
            state, self._own_guess(state, context), signals & False, context.variance
        )
        return restarted(signals, moved, state)

    def update(
        self, state: Lattice, context: Context, reading: Reading
    ) -> tuple[Lattice, Correction]:
        value = reading.value - context.baseline
        if self.free_running:
            value = jnp.where(
                ~reading.fresh & context.guessing, self._own_guess(state, context), value
            )
        updated = self._shifted(state, value, reading.fresh, reading.variance)
        return updated, Correction(features=state.forward_gain[: self.gains_shown])

    def _shifted(self, state: Lattice, value: Signals, fresh: Flags, variance: Signals) -> Lattice:
        """Gains adapt only to fresh readings, so a filled gap teaches nothing."""
        old = state.backward_error
        ridge, earlier = self.ridge * variance, np.tri(self.order, k=-1, dtype=np.float32)
        terms = state.forward_gain * old
        leverage = jnp.minimum(old**2 / (self.forgetting * state.backward_energy + ridge), 1e12)
        forward = value - jnp.matmul(earlier, terms)
        weight = fresh / (1 + jnp.matmul(earlier, leverage))
        backward = old - state.backward_gain * forward
        keep = jnp.where(fresh, self.forgetting, 1.0)
        forward_energy = keep * state.forward_energy + weight * forward**2
        backward_energy = keep * state.backward_energy + weight * old**2
        forward_step = weight * old * (forward - terms) / (backward_energy + ridge)
        backward_step = weight * forward * backward / (forward_energy + ridge)
        limits = -self.largest_gain, self.largest_gain
        return Lattice(
            backward_error=jnp.concatenate([value[None], backward[:-1]]),
            forward_gain=jnp.clip(state.forward_gain + forward_step, *limits),
            backward_gain=jnp.clip(state.backward_gain + backward_step, *limits),
            forward_energy=forward_energy,
            backward_energy=backward_energy,
        )
