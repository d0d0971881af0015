"""LLMFilter (Liu et al., 2025): a frozen language model between two trained perceptrons."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from filterfm_jax.interface.contract import Params
from filterfm_jax.paper.layers import Dropout
from filterfm_jax.research.baselines.base import Baseline, Readings, Row, State, States
from filterfm_jax.research.baselines.llama import Llama
from filterfm_jax.research.baselines.prompts import prompt_for
from filterfm_jax.systems.system import System

_PATCH = 20


@functools.lru_cache(1)
def _shared_weights(backbone: Llama) -> Params:
    """One copy serves every system and learning rate of a study."""
    return jax.device_put(backbone.weights())


def frozen_params(backbone: Llama, system: System) -> Params:
    """The prompt never changes, so its keys and values are worked out once."""
    weights = _shared_weights(backbone)
    prompt = jax.jit(backbone.hidden_states)(weights, backbone.embed(prompt_for(system)))[1]
    return {"backbone": weights, "prompt": prompt}


class LLMFilter(Baseline):
    """`window` decodes 20 steps at once, as the paper does, and so sees up to 19 steps ahead.

    A step is causal: it keeps only the last row of the window that ends there.
    """

    backbone: Llama

    def setup(self) -> None:
        hidden = self.setting.width(512)
        self.encoder = [nn.Dense(hidden), nn.Dense(self.backbone.width)]
        self.drop = Dropout(0.1)
        self.decoder = [nn.Dense(hidden), nn.Dense(_PATCH * self.setting.states)]

    def window(self, y: Readings) -> States:
        statistics = self.setting.statistics
        x = statistics.standard_reading(y).reshape(len(y) // _PATCH, -1)
        x = self.encoder[1](self.drop(nn.tanh(self.encoder[0](x))))
        if not self.is_initializing():
            frozen = self.variables["params"]
            x = self.backbone.hidden_states(frozen["backbone"], x, frozen["prompt"])[0]
        x = self.decoder[1](self.drop(nn.tanh(0.3 * self.decoder[0](x))))
        return statistics.raw_state(x.reshape(len(y), -1))

    def loss(self, y: Readings, x: States) -> Array:
        return jnp.mean(((self.window(y) - x) / self.setting.statistics.state_std) ** 2)

    def start(self, y: Row) -> Readings:
        return jnp.tile(y, (self.setting.config.window, 1))

    def __call__(self, memory: Readings, y: Row) -> tuple[Readings, State]:
        memory = jnp.concatenate([memory[1:], y[None]])
        return memory, self.window(memory)[-1]
