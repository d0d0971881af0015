"""The step function as a JAX export, weights included."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from filterfm_jax.model import chain
from filterfm_jax.model.options import Options
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.protocol import Rows, Start

_FIELDS = ("value", "lower", "upper", "rate", "surprise")  # The signature is released.


def exported(weights: Weights, channels: int) -> jax.export.Exported:
    """Only a model that learned with inputs takes them, as a fifth argument."""
    count = weights.description.settings.get("num_inputs", 0)
    stage = chain.build(dataclasses.replace(weights, jax_only=True), Options(channels, count))
    period = np.array([weights.period(None)], float)  # None becomes NaN.
    blank, unpacked = ravel_pytree(stage.init(Start(period)))

    def step(
        state: Array, y: Array, dt: Array, noise_std: Array, inputs: Array | None = None
    ) -> tuple[Array, dict]:
        rows = Rows(y, dt, noise_std, y[:0] if inputs is None else inputs).at(None, None)
        parts, answer = stage.advance(unpacked(jnp.where(state.any(), state, blank)), rows)
        return ravel_pytree(parts)[0], {name: getattr(answer, name)[0, 0] for name in _FIELDS}

    shapes = blank.shape, (channels,), (), (channels,), *[(count,)] * bool(count)
    return jax.export.export(jax.jit(step))(*(jax.ShapeDtypeStruct(x, np.float32) for x in shapes))
