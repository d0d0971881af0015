"""RStateNet (Dahal et al., 2024): an LSTM predicts an increment and a correction matrix."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from filterfm_jax.research.baselines.base import Baseline, Row, State

_Memory = tuple[tuple[Array, Array], State]
"""The LSTM's cell and output, and the last estimate."""


class RStateNet(Baseline):
    """It starts out as a plain low-pass filter, since a random gain diverges."""

    def setup(self) -> None:
        states, channels = self.setting.states, self.setting.channels
        self.cell = nn.OptimizedLSTMCell(self.setting.width(128))
        self.increment = nn.Dense(states, kernel_init=nn.initializers.zeros)
        self.gain = nn.Dense(states * channels, kernel_init=nn.initializers.zeros)

    def start(self, y: Row) -> _Memory:
        blank = jnp.zeros(self.setting.width(128))
        return (blank, blank), self.setting.statistics.first_guess(y)

    def __call__(self, memory: _Memory, y: Row) -> tuple[_Memory, State]:
        statistics, (cell, x) = self.setting.statistics, memory
        inputs = jnp.concatenate([statistics.standard_reading(y), statistics.standard_state(x)])
        cell, hidden = self.cell(cell, inputs)
        x += 0.1 * statistics.state_std * self.increment(hidden)
        residual = (y - self.setting.system.observe(x)) / statistics.reading_std
        learned = self.gain(hidden).reshape(len(y), -1) / len(y)
        x += statistics.state_std * (residual @ (0.3 * statistics.by_reading + learned))
        return (cell, x), x
