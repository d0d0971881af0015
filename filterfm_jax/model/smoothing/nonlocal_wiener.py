"""Non-local Bayes (Lebrun, Buades and Morel, 2013), on an evenly spaced record in unit noise.

Each stretch is matched, on a first estimate, with the stretches most like it. Their mean and
covariance make a Wiener filter for its readings. The numbers here were chosen on simulated
validation streams.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

Record = Float[np.ndarray, "_ _"]


class _Member(NamedTuple):
    """Stretches of `length` rows and `together` principal components, or of one channel."""

    length: int
    neighbours: int
    together: int
    share: float


_ROUNDS = (
    (_Member(16, 60, 4, 0.6), _Member(64, 50, 1, 0.4)),
    (_Member(10, 50, 4, 0.3), _Member(28, 60, 4, 0.4), _Member(80, 50, 1, 0.3)),
)
BOOST = 1.15  # An estimate varies less than the signal does, so its covariance is raised.
_MOST_ROTATED = 256
FEWEST_ROWS = 30


def _filtered(y: Record, guide: Record, member: _Member) -> Record:
    """The columns are matched and filtered together."""
    steps, channels = y.shape
    length, count = min(member.length, steps // 6), min(member.neighbours, steps // 5)
    clean, noisy = (sliding_window_view(x, length, axis=0) for x in (guide, y))
    level = clean.mean(2, keepdims=True)
    clean = (clean - level).reshape(len(clean), -1)
    firsts = np.unique([*range(0, len(clean), max(length // 3, 1)), len(clean) - 1])
    readings = (noisy[firsts] - level[firsts]).reshape(len(firsts), -1)
    distances = (clean**2).sum(1) / 2 - clean[firsts] @ clean.T
    groups = clean[np.argpartition(distances, count, axis=1)[:, :count]]
    centres = groups.mean(1, keepdims=True)
    groups -= centres
    cov = BOOST / count * groups.mT @ groups + np.eye(clean.shape[1])
    noise = np.linalg.solve(cov, readings[..., None] - centres.mT).reshape(-1, channels, length)
    taper, rows = np.hanning(length + 2)[1:-1], (firsts[:, None] + np.arange(length)).ravel()
    totals = [np.bincount(rows, (x * taper).ravel(), steps) for x in noise.swapaxes(0, 1)]
    return y - np.stack(totals, axis=1) / np.bincount(rows, np.tile(taper, len(firsts)))[:, None]


def principal_axes(guide: Record) -> Float[np.ndarray, "channels channels"] | None:
    """The strongest first, or None where there are too many channels to afford them."""
    if guide.shape[1] > _MOST_ROTATED:
        return None
    return np.linalg.eigh(np.atleast_2d(np.cov(guide.T)))[1][:, ::-1]


def _by_member(y: Record, guide: Record, member: _Member) -> Record:
    axes = principal_axes(guide) if member.together > 1 else None
    size = 1 if axes is None else member.together
    if axes is not None:
        y, guide = y @ axes, guide @ axes
    found = np.empty_like(y)
    for first in range(0, y.shape[1], size):
        own = slice(first, first + size)
        found[:, own] = _filtered(y[:, own], guide[:, own], member)
    return found if axes is None else found @ axes.T


def refined(y: Record, guide: Record) -> Record:
    for members in _ROUNDS:
        guide = np.sum([x.share * _by_member(y, guide, x) for x in members], axis=0)
    return guide
