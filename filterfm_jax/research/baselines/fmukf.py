"""FM-UKF (Holtmann et al., 2025): a causal Transformer stands in for the dynamics in a UKF."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from filterfm_jax.filters.base import Observation
from filterfm_jax.filters.kalman import Gaussian, unscented_update
from filterfm_jax.paper.layers import Dropout
from filterfm_jax.research.baselines.base import Baseline, Readings, Row, State, States

_LAYERS, _HEADS, _DROPOUT = 4, 8, 0.05

Pairs = Float[Array, "layers _ pair"]


class _Memory(NamedTuple):
    """`pairs` holds the keys and values of the latest posterior means, oldest first."""

    prior: Gaussian
    variance: State
    pairs: Pairs
    taken: Int[Array, ""]


class _Block(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Array, past: Array, lag: Array) -> tuple[Array, Array]:
        """`lag` is [queries, past + queries]; a negative entry is hidden."""
        normed = nn.LayerNorm()(x)
        fresh = nn.Dense(2 * self.width)(normed)
        pairs = jnp.concatenate([past, fresh]).reshape(-1, 2, _HEADS, self.width // _HEADS)
        query = nn.Dense(self.width)(normed).reshape(len(x), _HEADS, -1)
        recency = -lag * 2.0 ** -jnp.arange(_HEADS)[:, None, None]
        mixed = jax.nn.dot_product_attention(query, pairs[:, 0], pairs[:, 1], recency, lag >= 0)
        drop = Dropout(_DROPOUT)
        x += drop(nn.Dense(self.width)(mixed.reshape(x.shape)))
        inner = nn.gelu(nn.Dense(4 * self.width)(nn.LayerNorm()(x)))
        return x + drop(nn.Dense(self.width)(inner)), fresh


class FMUKF(Baseline):
    """Sigma points share the history of posterior means, and differ in the latest state.

    The process noise is the system's own plus `process_share` of each state's variance, which
    stands for the Transformer's error and is chosen on validation.
    """

    process_share: float = 1e-3

    def setup(self) -> None:
        width = self.setting.width(256)
        self.embed, self.blocks = nn.Dense(width), [_Block(width) for _ in range(_LAYERS)]
        self.head = nn.Dense(self.setting.states, kernel_init=nn.initializers.zeros)

    def _successors(self, z: States, pairs: Pairs, lag: Array) -> tuple[States, Pairs]:
        x, fresh = self.embed(z), []
        for block, past in zip(self.blocks, pairs, strict=True):
            x, pair = block(x, past, lag)
            fresh.append(pair)
        return z + 0.05 * self.head(x), jnp.stack(fresh)

    def _blank(self, length: int) -> Pairs:
        return jnp.zeros((_LAYERS, length, 2 * self.setting.width(256)))

    def loss(self, y: Readings, x: States) -> Array:
        """The next standardised state, from the true ones so far."""
        z, rows = self.setting.statistics.standard_state(x), jnp.arange(len(x) - 1)
        ahead = self._successors(z[:-1], self._blank(0), rows[:, None] - rows)[0]
        return jnp.mean((ahead - z[1:]) ** 2) / 0.05**2

    def start(self, y: Row) -> _Memory:
        model = self.setting.system.model
        prior = Gaussian(*(jnp.asarray(x, float) for x in (model.initial_mean, model.initial_cov)))
        pairs = self._blank(self.setting.config.window - 2)
        return _Memory(prior, jnp.diag(prior.cov), pairs, jnp.array(0))

    def variance(self, memory: _Memory) -> State:
        return memory.variance

    def __call__(self, memory: _Memory, y: Row) -> tuple[_Memory, State]:
        model, statistics = self.setting.system.model, self.setting.statistics
        reading = Observation(y, jnp.ones(len(y), bool), jnp.asarray(model.noise_cov, float))
        with jax.default_matmul_precision("highest"):
            mean, cov = unscented_update(memory.prior, reading, model.observe)[0]
        root = jnp.linalg.cholesky(len(mean) * cov * (1 + 1e-5 * jnp.eye(len(mean)))).T
        points = mean + jnp.concatenate([jnp.zeros((1, len(mean))), root, -root])

        behind = jnp.arange(memory.pairs.shape[1], 0, -1)
        history = jnp.tile(jnp.where(behind <= memory.taken, behind, -1), (len(points), 1))
        lag = jnp.concatenate([history, jnp.eye(len(points)) - 1], axis=1)
        moved, fresh = self._successors(statistics.standard_state(points), memory.pairs, lag)
        moved = statistics.raw_state(moved[1:])
        added = model.process_cov + jnp.diag(self.process_share * statistics.state_std**2)
        prior = Gaussian(moved.mean(0), jnp.atleast_2d(jnp.cov(moved.T, bias=True)) + added)
        pairs = jnp.concatenate([memory.pairs[:, 1:], fresh[:, :1]], axis=1)
        return _Memory(
            prior, jnp.diag(cov), pairs, jnp.minimum(memory.taken + 1, len(behind))
        ), mean
