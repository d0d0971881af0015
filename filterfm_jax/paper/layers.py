"""The small pieces that every block uses: projections, feed-forward networks and gates."""

from typing import TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from filterfm_jax.paper.config import PaperConfig

Vectors = Float[Array, "*tokens width"]

EMBEDDING_INIT = nn.initializers.normal(0.02)
_SINUSOID_SIZE = 0.3


def _dot(a: Array, b: Array) -> Array:
    halves = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.dot(*halves, preferred_element_type=jnp.float32)


@jax.custom_vjp
def _rounded_product(x: Array, kernel: Array) -> Array:
    """JAX's own gradient would multiply in float32, which takes a CPU half as long again."""
    return _dot(x, kernel)


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    x = x.astype(jnp.bfloat16)
    return _dot(x, kernel), (x.T, kernel.T)


def _backward(transposed: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    # Without the barrier, XLA folds the transpose into a slower kind of product.
    x, kernel = jax.lax.optimization_barrier(transposed)
    return _dot(gradient, kernel), _dot(x, gradient)


_rounded_product.defvjp(_forward, _backward)


class Projection(nn.Module):
    """The weights of an affine map, for callers that apply it where there are fewest vectors."""

    @nn.compact
    def __call__(self, inputs: int, outputs: int, bias: float = 0.0) -> tuple[Array, Array]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (inputs, outputs))
        return kernel, self.param("bias", nn.initializers.constant(bias), (outputs,))


class Dropout(nn.Module):
    """On exactly when `apply` is given a "dropout" key."""

    rate: float

    @nn.compact
    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return nn.Dropout(self.rate, deterministic=not self.has_rng("dropout"))(x)


class Layer(nn.Module):
    """A module that builds its parts at the configured precision."""

    config: PaperConfig

    @nn.nowrap
    def weights(self, name: str) -> tuple[Array, Array]:
        """The kernel and bias of a projection from the width to itself."""
        kernel, bias = Projection(name=name)(self.config.width, self.config.width)
        return kernel.astype(self.config.dtype), bias.astype(self.config.dtype)

    @nn.nowrap
    def dense(self, x: Array, name: str, size: int = 0, bias: float = 0.0) -> Array:
        config, inputs = self.config, x.shape[-1]
        kernel, offset = Projection(name=name)(inputs, size or config.width, bias)
        # On CPUs the gradients of a plain matrix product take a third less time.
        flat = x.reshape(-1, inputs).astype(config.dtype)
        # The readings themselves, which are narrower than a token, keep their digits.
        if config.precision == "bfloat16_products" and inputs >= config.width:
            product = _rounded_product(flat, kernel)
        else:
            product = flat @ kernel.astype(config.dtype)
        return (product + offset.astype(config.dtype)[None]).reshape(*x.shape[:-1], -1)

    @nn.nowrap
    def matches(self, x: Array, keys: Array, name: str) -> Float[Array, "... queries keys"]:
        """The products of the projected `x` with the keys. The fewer of the two are projected."""
        if x.shape[-2] <= keys.shape[-2]:
            return self.dense(x, name) @ keys.mT
        kernel, bias = self.weights(name)
        return x @ (keys @ kernel.T).mT + (keys @ bias)[..., None, :]

    @nn.nowrap
    def table(self, name: str, rows: int, frequencies: np.ndarray | None = None) -> Array:
        """Learned embeddings. With `sinusoids`, they start with a pair for each frequency."""

        def initial(key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
            noise = EMBEDDING_INIT(key, shape)
            if frequencies is None or not self.config.sinusoids:
                return noise
            angles = np.arange(rows)[:, None] * frequencies
            waves = np.stack([np.sin(angles), np.cos(angles) * (frequencies > 0)], -1)
            waves = np.pad(waves.reshape(rows, -1), ((0, 0), (0, shape[1])))[:, : shape[1]]
            return noise + _SINUSOID_SIZE * waves.astype(np.float32)

        return self.param(name, initial, (rows, self.config.width))

    @nn.nowrap
    def norm(self, x: Vectors, name: str) -> Vectors:
        return nn.LayerNorm(dtype=self.config.dtype, name=name)(x)

    @nn.nowrap
    def drop(self, x: Array) -> Array:
        return Dropout(self.config.dropout)(x)

    @nn.nowrap
    def mlp(self, x: Array, name: str, hidden: int = 0, bias: float = 0.0) -> Vectors:
        inner = getattr(jax.nn, self.config.activation)(self.dense(x, f"{name}_in", hidden))
        return self.dense(inner, f"{name}_out", bias=bias)

    @nn.nowrap
    def feed_forward(self, x: Vectors) -> Vectors:
        """The residual FFN that closes Eqs. 3, 5 and 6."""
        return x + self.drop(self.mlp(self.norm(x, "ffn_norm"), "ffn", self.config.ffn_width))

    @nn.nowrap
    def gated_add(self, x: Vectors, normed: Vectors, found: Vectors) -> Vectors:
        """x + sigmoid(MLP([x; found])) * W found, shared by Eqs. 5 and 6."""
        config = self.config
        gate = self.dense(normed, "gate_own") + self.dense(found, "gate_found")
        if config.gate_hidden:
            gate = self.dense(getattr(jax.nn, config.activation)(gate), "gate_out")
        return x + self.drop(jax.nn.sigmoid(gate + config.gate_bias) * self.dense(found, "out"))


Block = TypeVar("Block", bound=Layer)


def rematerialised(module: type[Block], config: PaperConfig) -> type[Block]:
    return nn.remat(module) if config.remat else module


def softmax(logits: Array, mask: Array | bool = True) -> Array:
    """A float32 softmax over the unmasked entries, returned in the logits' type."""
    masked = jnp.where(mask, logits.astype(jnp.float32), -1e30)
    return jax.nn.softmax(masked).astype(logits.dtype)
