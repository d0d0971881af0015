"""Running least-squares autoregression, as an a-priori lattice with error feedback.

The lattice costs O(order) per step where plain recursive least squares costs O(order^2), gives
every lower order for free, and has no covariance matrix to lose its definiteness in float32.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.predictors.protocol import (
    Context,
    Correction,
    Prediction,
    Predictor,
    Reading,
    Sizes,
)

Stages = Float[Array, "order lanes"]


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
    """

    order: int = 32
    low_orders: tuple[int, ...] = (3, 10)
    forgetting: float = 0.998
    ridge: float = 12.0
    shrinkage: float = 4.0
    largest_gain: float = 1.2
    gains_shown: int = 3

    @property
    def num_predictions(self) -> int:
        return len(self.low_orders) + 1

    def init(self, sizes: Sizes) -> Lattice:
        return Lattice(*jnp.zeros((5, self.order, sizes.lanes), jnp.float32))

    def predict(self, state: Lattice, context: Context) -> tuple[Lattice, Prediction]:
        terms = state.forward_gain * state.backward_error
        significance = (state.forward_gain**2 * state.backward_energy / context.variance) ** 2
        shrunk = terms * (1 - self.shrinkage / (self.shrinkage + significance))
        guesses = [*(terms[:order].sum(0) for order in self.low_orders), shrunk.sum(0)]
        return state, Prediction(context.baseline + jnp.stack(guesses))

    def update(
        self, state: Lattice, context: Context, reading: Reading
    ) -> tuple[Lattice, Correction]:
        """Gains adapt only to fresh readings, so a filled gap teaches nothing."""
        value, old = reading.value - context.baseline, state.backward_error
        ridge, earlier = self.ridge * reading.variance, np.tri(self.order, k=-1, dtype=np.float32)
        terms = state.forward_gain * old
        leverage = jnp.minimum(old**2 / (self.forgetting * state.backward_energy + ridge), 1e12)
        forward = value - jnp.matmul(earlier, terms)
        weight = reading.fresh / (1 + jnp.matmul(earlier, leverage))
        backward = old - state.backward_gain * forward
        keep = jnp.where(reading.fresh, self.forgetting, 1.0)
        forward_energy = keep * state.forward_energy + weight * forward**2
        backward_energy = keep * state.backward_energy + weight * old**2
        forward_step = weight * old * (forward - terms) / (backward_energy + ridge)
        backward_step = weight * forward * backward / (forward_energy + ridge)
        limits = -self.largest_gain, self.largest_gain
        updated = Lattice(
            backward_error=jnp.concatenate([value[None], backward[:-1]]),
            forward_gain=jnp.clip(state.forward_gain + forward_step, *limits),
            backward_gain=jnp.clip(state.backward_gain + backward_step, *limits),
            forward_energy=forward_energy,
            backward_energy=backward_energy,
        )
        return updated, Correction(features=state.forward_gain[: self.gains_shown])
