"""High-dimensional systems made by mixing low-dimensional ones (Eq. 23)."""

import functools

import numpy as np
from jaxtyping import Float

from filterfm_jax.systems.skew import Flows

DIMENSIONS = tuple(range(24, 97, 8))


@functools.cache
def mixing_matrix(size: int) -> Float[np.ndarray, "size size"]:
    """The fixed orthogonal matrix for one dimension, drawn uniformly."""
    q, r = np.linalg.qr(np.random.default_rng(size).standard_normal((size, size)))
    return (q * np.sign(np.diag(r))).astype(np.float32)


def composite(
    flows: Flows, size: int, num_steps: int, rng: np.random.Generator
) -> Float[np.ndarray, "steps size"]:
    """Standardises random windows of `flows`, keeps the first `size` columns and mixes them."""
    blocks: list[np.ndarray] = []
    while sum(block.shape[1] for block in blocks) < size:
        row = rng.integers(len(flows.dims))
        first = rng.integers(flows.states.shape[1] - num_steps + 1)
        window = flows.states[row, first : first + num_steps, : flows.dims[row]]
        blocks.append((window - window.mean(0)) / (window.std(0) + 1e-6))
    return np.concatenate(blocks, axis=1)[:, :size] @ mixing_matrix(size).T
