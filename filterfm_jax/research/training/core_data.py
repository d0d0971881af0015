"""Windows of observations and their targets, for training the streaming model's network.

The predictors have no weights, so they run once over each stream, and many batches draw on that.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from filterfm_jax.core.observation import Observation
from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.systems.everyday.streams import Stream

Observer = Callable[[Stream], Float[np.ndarray, "steps channels size"]]
Target = Float[Numbers, "*rows"]

_BURN_IN = 6  # The rows of a window in which the network finds its feet, unless the stream starts.
_BLOCK = 16  # The readings over which the noise's correlation time is measured.
_LEAST_TIME = 0.25  # Errors that cancel each other have a time below one reading.
_GAP = 8.0  # In strides.
_SHARING = 0.3  # The windows of one stream are alike, so each of many is drawn less often.


class Window(NamedTuple):
    """Its `odds` of being drawn are higher if it starts a stream, or holds a jump or a gap.

    Attributes:
        follows: Whether it goes on where the window before it in the list ends.
    """

    observations: Float[np.ndarray, "steps size"]
    targets: Float[np.ndarray, "steps targets"]
    follows: bool
    odds: float


class Targets(NamedTuple):
    """In the units of each row's `Observation`. Squared errors are in the stream's own unit.

    Attributes:
        size: The observation's unit over the stream's, or zero where the row is not scored.
        calm: One where the truth has no jump, and the reading no glitch.
        opening: One at a stream's first glitch, which is to be followed unless it is scored.
        held_error: The squared error of the latest reading, and `raw` its mean over the stream.
        best: The mean squared error of the candidate that is best over the stream.
        least: The squared error below which noise cannot be told from the signal's own change.
    """

    level: Target
    rate: Target
    acceleration: Target
    noise: Target
    noise_time: Target
    size: Target
    calm: Target
    opening: Target
    held_error: Target
    raw: Target
    best: Target
    least: Target


def _correlation_time(errors: Float[np.ndarray, "readings"]) -> float:
    blocks = errors[: len(errors) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    if len(blocks) < 2 or not errors.any():
        return 1.0
    found = _BLOCK * np.mean(blocks.mean(1) ** 2) / np.mean(errors**2)
    return float(np.clip(found, _LEAST_TIME, _BLOCK))


def _targets(stream: Stream, seen: Observation) -> Targets:
    truth, awake = stream.truth, seen.unit != 0
    unit, origin = np.where(awake, seen.unit, 1), np.float64(seen.origin) + seen.origin_residue
    scored = stream.scored & awake

    def mean(x: np.ndarray) -> np.ndarray:
        return (scored * x).sum(0) / np.maximum(scored.sum(0), 1)

    own = np.sqrt(truth.var(0) + np.mean(stream.noise_std**2, 0)) + 1e-9
    level, size = (truth - origin) / unit, np.abs(unit) / own
    held_error = ((stream.held - truth) / own) ** 2
    changes = np.diff(truth, axis=0) / own
    standing = (np.mean(changes == 0, 0) > 0.5) & ~stream.noise_std.any(0)  # That shows any noise.
    least = np.mean((np.where(standing, 5e-4, 0.07) * changes) ** 2, 0) + 1e-9
    wanted, scale = (x[..., None].astype(np.float32) for x in (level, size))
    misses = (seen.levels[..., ::2] - wanted) * scale
    best = np.einsum("tck,tck,tc->ck", misses, misses, np.float32(scored)).min(1)
    best = np.minimum(best / np.maximum(scored.sum(0), 1), mean(held_error))

    spans = np.gradient(stream.times).clip(0.2)[:, None]
    rate = np.gradient(truth, axis=0) / spans * (not stream.on_change)
    errors = np.where(stream.calm & (seen.fresh > 0), stream.held - truth, np.nan)
    found = (
        level,
        rate * seen.stride / unit,
        np.gradient(rate, axis=0) / spans * seen.stride**2 / unit,
        stream.noise_std / np.abs(unit),
        np.array([_correlation_time(x[~np.isnan(x)]) for x in errors.T]),
        scored * size,
        stream.calm,
        stream.opening,
        held_error,
        mean(held_error),
        best,
        least,
    )
    return Targets._make(np.broadcast_arrays(*found))


def windows(stream: Stream, observe: Observer, estimates: int, length: int) -> Iterator[Window]:
    """A last window that is short is filled out with rows that are not scored."""
    packed = observe(stream)[:, : stream.truth.shape[1]]
    seen = Observation.unpacked(packed, estimates)
    targets = np.stack(_targets(stream, seen), -1, dtype=np.float32).clip(-1e15, 1e15)
    rows, scored = np.arange(len(packed)), targets[..., Targets._fields.index("size")]
    scored *= ((rows < length) | (rows % length >= _BURN_IN))[:, None]
    eventful = (seen.wild > 0) | (seen.elapsed > _GAP)
    packed, targets = (np.ascontiguousarray(x.swapaxes(0, 1)) for x in (packed, targets))
    following = None
    for channel, first in itertools.product(range(len(packed)), rows[::length]):
        part = slice(first, first + length)
        if np.count_nonzero(scored[part, channel]) < _BURN_IN:
            continue
        own, wanted = packed[channel, part], targets[channel, part]
        if missing := length - len(own):
            own, wanted = (np.pad(x, ((0, missing), (0, 0)), "wrap") for x in (own, wanted))
            wanted[-missing:, Targets._fields.index("size")] = 0
        odds = (1 + (first == 0)) * (1 + eventful[part, channel].any())
        odds /= (scored.size / length) ** _SHARING
        yield Window(own, wanted, following == (channel, first), odds)
        following = channel, first + length
