"""RNNYYF (Chen et al., 2025): a tanh recurrence on the readings' increments, in raw units."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from filterfm_jax.research.baselines.base import Baseline, Row, State


class RNNYYF(Baseline):
    """The reading before the first counts as zero, which is how it learns the level."""

    def setup(self) -> None:
        width = self.setting.width(512)
        self.first = self.param("first", nn.initializers.zeros, (width,))
        self.drive, self.head = nn.Dense(width), nn.Dense(self.setting.states)
        # It has to sum increments, so it starts out remembering everything.
        self.layers = [nn.Dense(width, kernel_init=lambda *_: jnp.eye(width)) for _ in range(2)]

    def start(self, y: Row) -> tuple[Array, Row]:
        return self.first, 0 * y

    def __call__(self, memory: tuple[Array, Row], y: Row) -> tuple[tuple[Array, Row], State]:
        hidden, last = memory
        inner = nn.tanh(self.layers[0](hidden) + 0.02 * self.drive(y - last))
        hidden = nn.tanh(self.layers[1](inner))
        return (hidden, y), 10 * self.head(hidden)
