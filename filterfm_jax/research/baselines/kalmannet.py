"""KalmanNet (Revach et al., 2022): the known equations, with a gain from three chained GRUs."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from filterfm_jax.interface.contract import StateSpaceModel
from filterfm_jax.research.baselines.base import Baseline, Row, State

MAX_STATES = 16
"""Its weights grow with the fourth power of the states: over a billion at 72."""
_EXPANSION = 5


class _Memory(NamedTuple):
    process: Array
    covariance: Array
    innovation: Array
    estimate: State
    correction: State
    change: State
    reading: Row


def too_wide(model: StateSpaceModel) -> bool:
    return max(model.num_states, model.num_channels) > MAX_STATES


def _unit(x: Array) -> Array:
    return x / jnp.sqrt((x**2).sum() + 1e-12)


class KalmanNet(Baseline):
    """It starts out with a small steady gain, since a random one diverges."""

    def start(self, y: Row) -> _Memory:
        x = self.setting.statistics.first_guess(y)
        squares = (jnp.eye(len(z)).ravel() for z in (x, x, y))
        return _Memory._make([*squares, x, 0 * x, 0 * x, y])

    @nn.compact
    def __call__(self, memory: _Memory, y: Row) -> tuple[_Memory, State]:
        model, statistics = self.setting.system.model, self.setting.statistics
        states, channels = self.setting.states, self.setting.channels

        def layer(size: int, *inputs: Array) -> Array:
            return nn.relu(nn.Dense(size)(jnp.concatenate(inputs)))

        def gru(hidden: Array, *inputs: Array) -> Array:
            return nn.GRUCell(len(hidden))(hidden, jnp.concatenate(inputs))[0]

        prior = model.transition(memory.estimate)
        miss = y - model.observe(prior)
        process = gru(memory.process, layer(_EXPANSION * states, _unit(memory.correction)))
        change = layer(_EXPANSION * states, _unit(memory.change))
        covariance = gru(memory.covariance, process, change)
        seen = layer(2 * _EXPANSION * channels, _unit(y - memory.reading), _unit(miss))
        innovation = gru(memory.innovation, layer(channels**2, covariance), seen)
        hidden = layer(states**2 + channels**2, covariance, innovation)
        gain = nn.Dense(states * channels, kernel_init=nn.initializers.zeros)(hidden)
        covariance = layer(states**2, covariance, layer(states**2, innovation, gain))

        gain = 0.2 * (statistics.by_reading + gain.reshape(channels, states))
        correction = statistics.state_std * ((miss / statistics.reading_std) @ gain)
        x = prior + correction
        return _Memory(process, covariance, innovation, x, correction, x - memory.estimate, y), x
