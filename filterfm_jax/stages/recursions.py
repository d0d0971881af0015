"""Recursions along the rows of a block, with no loop over the rows. Rows are the second axis."""

import sys
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from filterfm_jax.interface.arrays import Numbers, is_traced, namespace

Kept = TypeVar("Kept")
Found = TypeVar("Found", bound=tuple)
_BLOCK = 512


def earlier(first: Numbers, x: Numbers) -> Numbers:
    """What stood before each row."""
    return namespace(first, x).concatenate([first[:, None], x[:, :-1]], 1)


def linear(start: Numbers, kept: Numbers | float, added: Numbers) -> Numbers:
    """`x = kept * x + added` after each row, by doubling the reach of each sum."""
    xp = namespace(start, kept, added)
    kept, reach = xp.broadcast_to(kept, added.shape), 1
    while reach < added.shape[1]:
        early, late = (slice(None), slice(-reach)), (slice(None), slice(reach, None))
        added = xp.concatenate([added[:, :reach], added[late] + kept[late] * added[early]], 1)
        kept, reach = xp.concatenate([kept[:, :reach], kept[late] * kept[early]], 1), 2 * reach
    return added + kept * start[:, None]


def latest(start: Numbers, where: Numbers, values: Numbers) -> Numbers:
    """After each row, the last of the `values` at a row that `where` marks."""
    xp = namespace(start, where, values)
    rows = xp.maximum.accumulate(where * np.arange(1, where.shape[1] + 1)[None, :, None], axis=1)
    return xp.take_along_axis(xp.concatenate([start[:, None], values], 1), rows, 1)


def by_blocks(
    block: Callable[..., tuple[Kept, Found]], kept: Kept, *rows: Numbers
) -> tuple[Kept, Found]:
    """Runs `block(kept, *rows)`, which may repeat its work until its guesses hold.

    A single row needs no guess, and so traced rows go one at a time.
    """
    if is_traced(kept, rows):
        jax = sys.modules["jax"]
        by_row = [jax.numpy.swapaxes(x, 0, 1)[:, :, None] for x in rows]
        kept, found = jax.lax.scan(lambda kept, row: block(kept, *row), kept, by_row)
        return kept, type(found)(*(x[:, :, 0].swapaxes(0, 1) for x in found))
    parts = []
    for first in range(0, rows[0].shape[1], _BLOCK):
        kept, found = block(kept, *(x[:, first : first + _BLOCK] for x in rows))
        parts.append(found)
    return kept, found if len(parts) == 1 else type(found)(
        *(np.concatenate(x, 1) for x in zip(*parts, strict=True))
    )
