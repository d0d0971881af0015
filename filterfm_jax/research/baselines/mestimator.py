"""MEstimator (Ji et al., 2022): a perceptron on the readings at lags 0, 2, 4 and 6."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from filterfm_jax.paper.layers import Dropout
from filterfm_jax.research.baselines.base import Baseline, Readings, Row, State, States

_LAGS = (0, 2, 4, 6)


class MEstimator(Baseline):
    """The first reading stands in for those before it."""

    def setup(self) -> None:
        self.hidden = [nn.Dense(self.setting.width(size)) for size in (256, 128)]
        self.drop = Dropout(0.1)
        self.head = nn.Dense(self.setting.states)

    def start(self, y: Row) -> Array:
        return jnp.tile(y, (max(_LAGS) + 1, 1))

    def _estimate(self, lagged: Array) -> Array:
        statistics = self.setting.statistics
        x = statistics.standard_reading(lagged).reshape(*lagged.shape[:-2], -1)
        for layer in self.hidden:
            x = self.drop(nn.elu(layer(x)))
        return statistics.raw_state(self.head(x))

    def __call__(self, memory: Array, y: Row) -> tuple[Array, State]:
        memory = jnp.concatenate([y[None], memory[:-1]])
        return memory, self._estimate(memory[jnp.array(_LAGS)])

    def window(self, y: Readings) -> States:
        return self._estimate(y[(jnp.arange(len(y))[:, None] - jnp.array(_LAGS)).clip(0)])
