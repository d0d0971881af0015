"""Smoothing, which uses later rows too. It runs on the host, above either back end."""

import operator

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from filterfm_jax.constants import ODD_START, PERIOD_TOLERANCE
from filterfm_jax.intervals import far, rhythm
from filterfm_jax.model.backends.protocol import Answer, Backend, Rows, Traits
from filterfm_jax.model.smoothing import limits, passes, refinement


def _lane(answer: Answer, at: tuple, order: int = 1) -> Answer:
    return answer.mapped(lambda x: x[at][::order])


def smoothed(
    backend: Backend,
    rows: Rows,
    traits: Traits,
    period: Float[np.ndarray, "series"],
    revision: int,
    progress: tqdm | None,
    refine: bool = True,
    explained: Float[np.ndarray, "channels"] | float = 0.0,
) -> Answer:
    """Unless told to `refine`, it only combines the two passes.

    `explained` is the share of learned equations, which know more than similar stretches do.
    """
    y, dt, hint, inputs = map(np.asarray, rows)
    free, both, wraps = np.isnan(period), list[Answer](), np.asarray(traits.wraps)
    found = rhythm(dt, revision=revision)  # Only the readings can tell the period of bursts.
    period = np.where(free & ~found.in_bursts, found.median, period)
    after = np.roll(dt[:, ::-1], 1, axis=1)  # The interval before a row is now the one after.
    for order, intervals, runner in ((1, dt.copy(), backend), (-1, after, backend.backward())):
        # As in `filter`, an odd first interval is one period, and so sets no scale.
        first = intervals[:, 1:2]
        first[free[:, None] & (first > 0) & far(first, period[:, None], ODD_START)] = np.nan
        given = Rows(y[:, ::order], intervals, hint[:, ::order], inputs[:, ::order])
        both.append(runner.run(given, traits, period, True, progress))
        if order == 1:  # The forward pass alone decides which readings came too fast.
            refused = both[0].refused(y)
            y = np.where(refused, np.nan, y) if refused.any() else y
            traits = traits._replace(max_rate=np.nan * traits.max_rate)
    standing = both[0].mapped(lambda x: x[..., traits.on_change])
    widths = np.array([np.median(np.nan_to_num(x.upper - x.lower), axis=1) for x in both])
    answer = passes.combine(y, both[0], both[1], wraps, inputs.size > 0, jumps=revision > 1)
    symmetry = widths.min(0) / np.maximum(widths.max(0), 1e-300)
    symmetry **= 2 if inputs.size else 1  # With inputs, even a small lead has a cause.
    symmetry *= 1 - explained
    lanes = [(n, slice(None), channel) for n, channel in np.ndindex(len(y), y.shape[2])]
    allowed = [
        limits.hull(y[at], _lane(both[0], at), _lane(both[1], at, -1), bool(wraps[at[2]]))
        for at in lanes * (revision > 1)
    ]
    del both
    usual = np.nan_to_num(np.where(free & found.in_bursts, found.mean, period), nan=1)
    for series in range(len(y)) if revision > 1 and refine else ():
        even = np.isnan(dt[series]) | (
            found.in_bursts[series]
            & free[series]
            & (dt[series] < PERIOD_TOLERANCE * found.pause[series])
        )
        steps = np.where(even, 1, dt[series] / usual[series])
        first_guess = answer.mapped(operator.itemgetter(series))
        better = refinement.refined(
            first_guess, y[series], steps, float(usual[series]), wraps, symmetry[series]
        )
        for field, part in zip(answer, better, strict=True):
            if field is not None and part is not None:
                field[series] = part
    for at, hull in zip(lanes, allowed, strict=False):
        limits.limit(_lane(answer, at), y[at], hull, bool(wraps[at[2]]))
    for field, part in zip(answer[:8], standing, strict=False):
        np.asarray(field)[..., traits.on_change] = part
    return answer._replace(rejected=np.maximum(answer.rejected, refused))
