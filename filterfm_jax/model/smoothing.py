"""Smoothing: the causal model is run both ways, and the two passes are combined.

Weighting the passes by their variances is optimal only for a random walk. A smoother signal also
rewards their slopes and earlier values, by amounts that a regression finds without the truth: it
predicts each reading from what the passes knew before they reached it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from filterfm_jax.contract import BAND_DEVIATIONS, Estimate
from filterfm_jax.model.engines.protocol import Results

Curve = Float[np.ndarray, "steps"]

# These and the limits below were set by hand on simulated validation streams.
_LAGS = (1, 2, 4, 8, 16, 32)
_RIDGE = 10.0  # As many rows' worth of belief that no correction is needed.
_FURTHEST_FEATURE = 8  # In medians of its size.
_WILDEST_MISS = 4  # In deviations. Readings beyond it are left out of the regression.
_LEAST_VARIANCE_KEPT = 0.5


class _Pass(NamedTuple):
    """One direction's findings on one channel, in forward order. No knowledge is zero precision."""

    value: Curve
    precision: Curve
    prior: Curve
    prior_precision: Curve
    rate: Curve
    noise: Curve


def _read(results: Results) -> _Pass:
    """`results` are those of one channel."""
    widths = (results.upper - results.lower).astype(float), results.prior_width.astype(float)
    informed = results.prior_width > 0
    with np.errstate(divide="ignore"):
        now, before = (
            np.where(informed & (w > 0), (2 * BAND_DEVIATIONS / w) ** 2, 0) for w in widths
        )
    value, prior = results.absolute(results.value), results.absolute(results.prior)
    rate = np.nan_to_num(results.estimate().rate)
    return _Pass._make(map(np.asarray, (value, now, prior, before, rate, results.noise_std)))


def _shifted(x: Curve, lag: int) -> Curve:
    rows = np.arange(len(x)) - lag
    return np.where((rows >= 0) & (rows < len(x)), x[rows.clip(0, len(x) - 1)], np.nan)


def _weighted(values: list[Curve], weights: list[Curve]) -> Curve:
    return np.nansum(np.multiply(values, weights), axis=0) / np.sum(weights, axis=0)


def _channel(y: Curve, ahead: _Pass, back: _Pass, wraps: bool | np.bool_) -> tuple[Curve, ...]:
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
    correction = features @ weights
    value += correction * noise**2 / deviation
    # What the regression explains of the left-out error, it also takes off the variance.
    explained = np.sum((known @ weights) ** 2) / np.sum((left_out_variance / deviation**2)[usable])
    kept = np.clip(1 - np.nan_to_num(explained), _LEAST_VARIANCE_KEPT, 1)
    reach = BAND_DEVIATIONS * np.sqrt(variance * kept)

    settled = np.isfinite(value)  # A channel that never changes has nothing to combine.
    value, reach = np.where(settled, value - turns, anchor), np.where(settled, reach, 0)
    rate = np.where(settled, _weighted([ahead.rate, back.rate], precisions), 0 * anchor)
    surprise = np.where(settled, miss - correction, 0 * y)
    return value, value - reach, value + reach, rate, surprise


def combine(
    y: Float[np.ndarray, "series steps channels"],
    forward: Results,
    backward: Results,
    angles: np.ndarray,
) -> Estimate:
    """`backward` is the engine's result on the reversed record."""
    found = np.empty((5, *y.shape))
    for series, channel in np.ndindex(len(y), y.shape[2]):
        ahead = _read(Results(*(x[series, :, channel] for x in forward)))
        back = _read(Results(*(x[series, ::-1, channel] for x in backward)))
        readings = np.where(np.isfinite(y[series, :, channel]), y[series, :, channel], np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            curves = _channel(readings, ahead, back._replace(rate=-back.rate), angles[channel])
        found[:, series, :, channel] = curves
    return Estimate(*found)
