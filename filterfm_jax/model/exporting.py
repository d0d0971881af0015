"""The step function as a JAX export, weights included."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from filterfm_jax.model.adapted.backend import packed
from filterfm_jax.model.backends.protocol import Traits
from filterfm_jax.model.engines.protocol import Packed
from filterfm_jax.model.weights import Weights

_FIELDS = ("value", "lower", "upper", "rate", "surprise")  # The signature is released.


def exported(weights: Weights, channels: int) -> jax.export.Exported:
    """Only a model that was adapted with inputs takes them, as a fifth argument."""
    count = weights.description.settings.get("num_inputs", 0)
    backend = weights.backend_for(channels, count, traced=True)
    period = np.array(weights.period(None), float)  # None becomes NaN.
    blank = jnp.asarray(packed(backend.start(Traits.plain(channels), period)))

    def step(
        state: Packed, y: Array, dt: Array, noise_std: Array, inputs: Array | None = None
    ) -> tuple[object, dict]:
        state = jnp.where(state.any(), state, blank)
        memory, answer = backend.step(state, y, dt, noise_std, inputs)
        return packed(memory), {name: getattr(answer, name) for name in _FIELDS}

    shapes = blank.shape, (channels,), (), (channels,), *[(count,)] * bool(count)
    return jax.export.export(jax.jit(step))(*(jax.ShapeDtypeStruct(x, np.float32) for x in shapes))
