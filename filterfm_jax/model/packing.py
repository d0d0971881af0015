"""A pytree as one float32 vector. Passing 70 small arrays to XLA costs more than a step does."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def pack(tree: Any) -> Float[Array, "size"]:
    """Booleans, and integers below 2**24, survive exactly."""
    return jnp.concatenate([jnp.ravel(leaf).astype(jnp.float32) for leaf in jax.tree.leaves(tree)])


def unpack(vector: Any, shapes: Any) -> Any:
    leaves, structure = jax.tree.flatten(shapes)
    ends = np.cumsum([leaf.size for leaf in leaves]).tolist()
    return jax.tree.unflatten(
        structure,
        (
            vector[end - leaf.size : end].reshape(leaf.shape).astype(leaf.dtype)
            for leaf, end in zip(leaves, ends, strict=True)
        ),
    )
