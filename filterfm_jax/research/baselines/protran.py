"""ProTran (Tang and Matteson, 2021), trained on squared error rather than variationally."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from filterfm_jax.paper.layers import Dropout
from filterfm_jax.research.baselines.base import Baseline, Row, State

_HEADS, _LATENTS, _DROPOUT = 8, 16, 0.1


class _Memory(NamedTuple):
    """Keys and values of the last window's hidden states and readings, newest first."""

    hidden: Float[Array, "width"]
    pairs: Float[Array, "2 window 2*width"]
    taken: Int[Array, ""]


class ProTran(Baseline):
    """The query attends to earlier hidden states, then to the readings so far."""

    def setup(self) -> None:
        width, window = self.setting.width(256), self.setting.config.window
        self.embed, self.update = nn.Dense(width), nn.Dense(width)
        self.pair = [nn.Dense(2 * width) for _ in range(2)]
        self.query, self.out = ([nn.Dense(width) for _ in range(2)] for _ in range(2))
        self.norms = [nn.LayerNorm() for _ in range(3)]
        self.lag_bias = self.param("lag_bias", nn.initializers.zeros, (2, window, _HEADS))
        self.latent = nn.Sequential([nn.Dense(width), nn.relu, nn.Dense(_LATENTS)])
        self.drop = Dropout(_DROPOUT)
        self.head = nn.Dense(self.setting.states)

    def start(self, y: Row) -> _Memory:
        width, window = self.setting.width(256), self.setting.config.window
        return _Memory(jnp.zeros(width), jnp.zeros((2, window, 2 * width)), jnp.array(0))

    def __call__(self, memory: _Memory, y: Row) -> tuple[_Memory, State]:
        statistics, x, kept = self.setting.statistics, memory.hidden, []
        sources = memory.hidden, self.embed(statistics.standard_reading(y))
        lag = jnp.arange(memory.pairs.shape[1])[:, None]
        # Each head starts with its own reach into the past.
        recency = -lag * 2.0 ** (1 - jnp.arange(_HEADS))
        for index, source in enumerate(sources):
            kept.append(jnp.concatenate([self.pair[index](source)[None], memory.pairs[index, :-1]]))
            key, value = jnp.unstack(kept[-1].reshape(len(lag), 2, _HEADS, -1), axis=1)
            query = self.query[index](x).reshape(_HEADS, -1)
            bias, seen = (self.lag_bias[index] + recency).T[:, None], (lag <= memory.taken).T[None]
            mixed = jax.nn.dot_product_attention(query[None], key, value, bias, seen)
            found = self.out[index](mixed.ravel())
            x = self.norms[index](x + self.drop(found))
        x = self.norms[2](x + self.drop(self.update(self.latent(x))))
        taken = jnp.minimum(memory.taken + 1, len(lag))
        return _Memory(x, jnp.stack(kept), taken), statistics.raw_state(self.head(x))
