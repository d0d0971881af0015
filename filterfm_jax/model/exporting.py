"""The step function as a JAX export, weights included."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from filterfm_jax.model.engines.protocol import Packed
from filterfm_jax.model.weights import Weights

_FIELDS = ("value", "lower", "upper", "rate", "surprise")  # The signature is released.


def exported(weights: Weights, channels: int) -> jax.export.Exported:
    backend = weights.backend_for(channels, traced=True)
    blank = jnp.asarray(backend.start(np.zeros(channels, bool), np.array(np.nan)))

    def step(state: Packed, y: Array, dt: Array, noise_std: Array) -> tuple[object, dict]:
        memory, answer = backend.step(jnp.where(state.any(), state, blank), y, dt, noise_std, None)
        return memory, {name: getattr(answer, name) for name in _FIELDS}

    shapes = blank.shape, (channels,), (), (channels,)
    return jax.export.export(jax.jit(step))(*(jax.ShapeDtypeStruct(x, np.float32) for x in shapes))
