"""q and -q are one rotation. Readings are turned to one side before filtering, and back after."""

import dataclasses
import operator
from collections.abc import Iterable

import jax
import numpy as np
from jaxtyping import Float

from filterfm_jax.arrays import Numbers, namespace
from filterfm_jax.contract import Estimate, scan_steps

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


def _replaced(x: Numbers, groups: Groups, parts: Numbers) -> Numbers:
    if namespace(x, parts) is not np:
        return jax.numpy.asarray(x).at[..., np.array(groups)].set(parts)
    copy = np.array(x)
    copy[..., groups] = parts
    return copy


def _side(reference: Numbers, q: Numbers) -> tuple[Numbers, Numbers]:
    """The next reference, and the sign that brings `q` to its side. `q` has no NaN."""
    xp = namespace(reference, q)
    sign = xp.where((reference * q).sum(-1, keepdims=True) < 0, -1.0, 1.0)
    length = xp.sqrt((q * q).sum(-1, keepdims=True))
    unit = sign * q / xp.where(length > 0, length, 1)
    return xp.where(length > 0, _KEEP * reference + unit, reference), sign


def aligned(
    y: Float[Numbers, "series steps channels"], groups: Groups, reference: Reference
) -> tuple[Reference, Float[Numbers, "series steps channels"]]:
    """Every row on the side of the rows before it. Estimates stay on that of the first."""
    xp = namespace(y, reference)
    q = xp.asarray(y)[..., np.array(groups)].swapaxes(0, 1)
    known = xp.where(xp.abs(q) < 1e18, q, 0)
    if xp is np:
        signs = xp.empty((*q.shape[:-1], 1))
        for index, row in enumerate(known):
            reference, signs[index] = _side(reference, row)
    else:
        reference, signs = scan_steps(_side, xp.asarray(reference, known.dtype), known)
    return reference, _replaced(y, groups, (signs * q).swapaxes(0, 1))


def normalised(estimate: Estimate, groups: Groups) -> Estimate:
    """Unit length, with the band scaled alike and the rate along the sphere."""
    if not groups:
        return estimate
    xp, index = namespace(estimate), np.array(groups)
    length = xp.sqrt((estimate.value[..., index] ** 2).sum(-1, keepdims=True))
    length = xp.where(length > 0, length, 1)
    names = "value", "lower", "upper", "rate"
    parts = {name: getattr(estimate, name)[..., index] / length for name in names}
    parts["rate"] -= parts["value"] * xp.nansum(parts["value"] * parts["rate"], -1, keepdims=True)
    return dataclasses.replace(
        estimate,
        **{name: _replaced(getattr(estimate, name), groups, parts[name]) for name in names},
    )
