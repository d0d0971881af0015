"""Combines the causal model's two passes over a record, one each way.

Weighting the passes by their variances is optimal only for a random walk. A smoother signal also
rewards their slopes and earlier values, by amounts that a regression finds without the truth: it
predicts each reading from what the passes knew before they reached it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.ndimage import median_filter

from filterfm_jax.interface.estimate import BAND_DEVIATIONS
from filterfm_jax.stages.protocol import Answer

Curve = Float[np.ndarray, "steps"]

# These and the limits below were set by hand on simulated validation streams.
_LAGS = (1, 2, 4, 8, 16, 32)
_RIDGE = 10.0  # As many rows' worth of belief that no correction is needed.
_FURTHEST_FEATURE = 8  # In medians of its size.
_WILDEST_MISS = 4  # In deviations. Readings beyond it are left out of the regression.
_LEAST_VARIANCE_KEPT = 0.5
_CONTRADICTED = 4.0  # In deviations. A prior that misses its reading by this much counts for half.
_NOVICE = 20.0  # A pass that has had so many readings counts for half in a gap.
_COMPARED_ROWS = 257  # The passes' precisions are compared by their medians over this many.
_DISTRUST = 1.5  # The power of their ratio that scales an outdone backward pass.


class _Pass(NamedTuple):
    """One direction's findings on one channel, in forward order. No knowledge is zero precision."""

    value: Curve
    precision: Curve
    prior: Curve
    prior_precision: Curve
    rate: Curve
    noise: Curve
    rejected: Curve


def _read(answer: Answer) -> _Pass:
    """`answer` is that of one channel."""
    widths = answer.upper - answer.lower, np.asarray(answer.prior_width)
    informed = widths[1] > 0
    with np.errstate(divide="ignore"):
        now, before = (
            np.where(informed & (w > 0), (2 * BAND_DEVIATIONS / w) ** 2, 0) for w in widths
        )
    rate, noise = np.nan_to_num(answer.rate), np.nan_to_num(answer.noise)
    return _Pass._make(
        map(np.asarray, (answer.value, now, answer.prior, before, rate, noise, answer.rejected))
    )


def _rest_precision(y: Curve) -> Curve:
    """Until the first change, a pass has no unit for its band, and so claims no precision.

    Here that change is known. As in the core's gate, the deviation is its size over the square of
    the repeats so far.
    """
    read, found = np.flatnonzero(np.isfinite(y)), np.zeros(len(y))
    changes = np.diff(y[read])
    if changes.any():
        last = np.argmax(changes != 0)
        repeats = np.cumsum(np.isfinite(y[: read[last] + 1])) - 1.0
        found[: len(repeats)] = (repeats.clip(0) ** 2 / changes[last]) ** 2
    return found


def _from_its_start(x: _Pass, y: Curve, direction: int) -> _Pass:
    """A pass can be sure of a rest at its start, but not of a gap before it knows the pattern."""
    own = y[::direction]
    rest = _rest_precision(own)[::direction]
    seen = np.cumsum(np.isfinite(own))[::direction] ** 2.0
    trust = np.where(np.isfinite(y), 1, seen / (seen + _NOVICE**2))
    return x._replace(
        precision=trust * x.precision + rest, prior_precision=trust * x.prior_precision + rest
    )


def _discounted(back: _Pass, ahead: _Pass) -> _Pass:
    """Only the forward pass can use an input. Where it has learned to, its band is narrower but
    still too wide, and the backward pass would get too much weight.
    """
    own, other = (median_filter(x.precision, _COMPARED_ROWS) for x in (back, ahead))
    trust = np.where((own > 0) & (own < other), own / other, 1) ** _DISTRUST
    return back._replace(
        precision=trust * back.precision, prior_precision=trust * back.prior_precision
    )


def _shifted(x: Curve, lag: int) -> Curve:
    rows = np.arange(len(x)) - lag
    return np.where((rows >= 0) & (rows < len(x)), x[rows.clip(0, len(x) - 1)], np.nan)


def _weighted(values: list[Curve], weights: list[Curve]) -> Curve:
    return np.nansum(np.multiply(values, weights), axis=0) / np.sum(weights, axis=0)


def _across_jumps(
    y: Curve, passes: list[_Pass], value: Curve, variance: Curve
) -> tuple[Curve, Curve, Curve]:
    """Beside a jump only one pass has the right prior, and on a brief peak neither has.

    Returns the value and its variance, and how far the reading is rejected.
    """
    noise = np.maximum(*(x.noise for x in passes))
    misses = ((y - x.prior) ** 2 / (1 / x.prior_precision + noise**2) for x in passes)
    ahead, back = (1 / (1 + (np.nan_to_num(x) / _CONTRADICTED**2) ** 4) for x in misses)
    # Where neither saw it coming, a pass that has learned to doubt such readings is right.
    doubts = [x.rejected + 1e-3 for x in passes]
    neither = (1 - ahead) * (1 - back) / (doubts[0] + doubts[1])
    alone = ahead * (1 - back) + neither * doubts[0], back * (1 - ahead) + neither * doubts[1]
    weights = [ahead * back, *alone]
    own = [np.where(x.precision > 0, 1 / x.precision, noise**2) for x in passes]
    rejected = (1 - ahead) * (1 - back) * np.maximum(*(x.rejected for x in passes))
    values = [value, *(x.value for x in passes)]
    return _weighted(values, weights), _weighted([variance, *own], weights), rejected


def _channel(
    y: Curve, ahead: _Pass, back: _Pass, wraps: bool | np.bool_, whiteness: float
) -> tuple[Curve, ...]:
    anchor = np.where(np.isnan(ahead.value), back.value, ahead.value)
    turns = np.unwrap(anchor) - anchor if wraps else 0.0

    def on_branch(x: Curve) -> Curve:
        return anchor + turns + (x - anchor + np.pi) % (2 * np.pi) - np.pi if wraps else x

    y = on_branch(y)
    values, priors = (
        [on_branch(x) for x in pair]
        for pair in [(ahead.value, back.value), (ahead.prior, back.prior)]
    )
    precisions = [ahead.precision, back.precision]
    prior_precisions = [ahead.prior_precision, back.prior_precision]
    # Each posterior is paired with the other pass's prior, so that a reading counts once.
    value = _weighted(values + priors, precisions + prior_precisions)
    variance = 2 / np.sum(precisions + prior_precisions, axis=0)
    left_out = _weighted(priors, prior_precisions)
    left_out_variance = 1 / np.sum(prior_precisions, axis=0)
    noise = _weighted([ahead.noise, back.noise], precisions)
    deviation = np.sqrt(left_out_variance + noise**2)

    around = [_shifted(values[0], k) + _shifted(values[1], -k) - 2 * left_out for k in _LAGS]
    features = np.stack([*around, _shifted(ahead.rate, 1) - _shifted(back.rate, -1)], axis=1)
    features /= deviation[:, None]
    sizes = np.ma.median(np.ma.masked_invalid(np.abs(features)), axis=0).filled(0) + 1e-300
    features = np.nan_to_num(features / sizes).clip(-_FURTHEST_FEATURE, _FURTHEST_FEATURE)
    miss = (y - left_out) / deviation
    usable = np.abs(miss) < _WILDEST_MISS
    known = features[usable]
    weights = np.linalg.solve(known.T @ known + _RIDGE * np.eye(len(sizes)), known.T @ miss[usable])
    # Chance alone explains about one unit for each feature (James and Stein).
    weights *= whiteness * max(1 - len(weights) / (np.sum((known @ weights) ** 2) + 1e-300), 0)
    correction = features @ weights
    value += correction * noise**2 / deviation
    # What the regression explains of the left-out error, it also takes off the variance.
    explained = np.sum((known @ weights) ** 2) / np.sum((left_out_variance / deviation**2)[usable])
    kept = np.clip(1 - np.nan_to_num(explained), _LEAST_VARIANCE_KEPT, 1)
    on_one = zip((ahead, back), values, priors, strict=True)
    passes = [x._replace(value=now, prior=before) for x, now, before in on_one]
    found, variance, rejected = _across_jumps(y, passes, value, variance * kept)
    value = np.where(np.isfinite(value), found, np.nan)
    reach = BAND_DEVIATIONS * np.sqrt(variance)

    settled = np.isfinite(value)  # A channel that never changes has nothing to combine.
    value, reach = np.where(settled, value - turns, anchor), np.where(settled, reach, 0)
    rate = np.where(settled, _weighted([ahead.rate, back.rate], precisions), 0 * anchor)
    surprise = np.where(settled, miss - correction, 0 * y)
    noise = np.where(settled, noise, np.maximum(ahead.noise, back.noise))
    return value, value - reach, value + reach, rate, surprise, np.nan * y, noise, rejected


def combine(
    y: Curve, forward: Answer, backward: Answer, wraps: bool, driven: bool, whiteness: float
) -> Answer:
    """For one channel, with both passes in forward order. A `driven` one has inputs.

    Under noise that is not white, predicting the readings would bring the noise back.
    """
    ahead, back = _read(forward), _read(backward)
    back = back._replace(rate=-back.rate)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ahead, back = _from_its_start(ahead, y, 1), _from_its_start(back, y, -1)
        return Answer(
            *_channel(y, ahead, _discounted(back, ahead) if driven else back, wraps, whiteness)
        )
