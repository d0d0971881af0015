"""Calls a stage's JAX code from the host in a few fixed lengths, so that no other compiles."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PyTree

from filterfm_jax.interface.arrays import Numbers, is_traced

_LENGTHS = (192, 8, 1)


def in_chunks(
    run: Callable[..., tuple], params: PyTree, kept: PyTree, rows: PyTree
) -> tuple[PyTree, Numbers]:
    """`run(params, kept, rows)` gives the next `kept` and an array. Rows are the second axis."""
    if is_traced(params, kept, rows):
        return run(params, kept, rows)
    steps, first, parts = jax.tree.leaves(rows)[0].shape[1], 0, []
    with jax.core.eval_context():
        while first < steps:
            part = slice(first, first := first + next(x for x in _LENGTHS if x <= steps - first))
            kept, found = run(params, kept, jax.tree.map(lambda x, part=part: x[:, part], rows))
            parts.append(found)
    return jax.device_get(kept), np.concatenate(parts, 1, dtype=float)
