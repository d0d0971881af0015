"""q and -q are one rotation. Readings are turned to one side before filtering, and back after."""

import operator
from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Float

from filterfm_jax.arrays import Numbers, namespace, scan_rows, with_columns
from filterfm_jax.model.backends.protocol import Answer

Groups = tuple[tuple[int, ...], ...]
Reference = Float[Numbers, "*series groups 4"]
"""A running mean of each group's turned readings, so that one wild row cannot turn the rest."""

_KEEP = 0.7  # Of the reference, per row. It lags by 2 rows: far less than half a turn.


def checked(quaternions: Iterable[Iterable[int]], wraps: np.ndarray) -> Groups:
    """Four channels for each rotation, none of them an angle or in another."""
    channels = range(len(wraps))
    try:
        groups = tuple(tuple(channels[operator.index(n)] for n in g) for g in quaternions)
    except (IndexError, TypeError):
        groups = ((),)
    members = [channel for group in groups for channel in group]
    if any(len(g) != 4 for g in groups) or len(set(members)) < len(members) or wraps[members].any():
        raise ValueError(
            f"quaternions must list groups of four different channels below {len(wraps)} that are "
            f"not angles, as in [(0, 1, 2, 3)], but is {quaternions!r}."
        )
    return groups


class _Turn(NamedTuple):
    sign: Numbers


def _side(reference: Numbers, q: Numbers) -> tuple[Numbers, _Turn]:
    """The next reference, and the sign that brings `q` to its side. `q` has no NaN."""
    xp = namespace(reference, q)
    sign = xp.where((reference * q).sum(-1, keepdims=True) < 0, -1.0, 1.0)
    length = xp.sqrt((q * q).sum(-1, keepdims=True))
    unit = sign * q / xp.where(length > 0, length, 1)
    return xp.where(length > 0, _KEEP * reference + unit, reference), _Turn(sign)


def aligned(
    y: Float[Numbers, "series steps channels"], groups: Groups, reference: Reference
) -> tuple[Reference, Float[Numbers, "series steps channels"]]:
    """Every row on the side of the rows before it. Estimates stay on that of the first."""
    xp = namespace(y, reference)
    q = xp.asarray(y)[..., np.array(groups)].swapaxes(0, 1)
    known = xp.where(xp.abs(q) < 1e18, q, 0)
    reference, turns = scan_rows(_side, cast(Numbers, xp.asarray(reference, known.dtype)), known)
    turned = xp.where(
        (q == 0).all(-1, keepdims=True), np.nan, turns.sign * q
    )  # Zeros are no rotation.
    return reference, with_columns(y, groups, turned.swapaxes(0, 1))


def normalised(answer: Answer, groups: Groups) -> Answer:
    """Unit length, with the band scaled alike and the rate along the sphere."""
    if not groups:
        return answer
    xp, index = namespace(answer), np.array(groups)
    length = xp.sqrt((answer.value[..., index] ** 2).sum(-1, keepdims=True))
    length = xp.where(length > 0, length, 1)
    names = "value", "lower", "upper", "rate", "acceleration"
    parts = {name: getattr(answer, name)[..., index] / length for name in names}
    parts["rate"] -= parts["value"] * xp.nansum(parts["value"] * parts["rate"], -1, keepdims=True)
    return answer._replace(
        **{name: with_columns(getattr(answer, name), groups, parts[name]) for name in names}
    )
