"""Improves the two passes' estimate of one series from the whole record.

The work is done on a grid of one period. A row gives its slot only its residual from the first
estimate, so jitter, gaps and outliers need no more care.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy.interpolate import CubicSpline

from filterfm_jax.interface.estimate import BAND_DEVIATIONS
from filterfm_jax.model.smoothing import nonlocal_wiener, spectral_wiener
from filterfm_jax.model.smoothing.derivatives import derivatives
from filterfm_jax.model.smoothing.nonlocal_wiener import Record
from filterfm_jax.stages.protocol import Answer

_LONGEST_GAP = 16.0  # In periods. A longer one is cut short, and no derivative spans it.
_FEWEST_SLOTS = 3  # A shorter run between gaps keeps the passes' rate.
_SEARCHED, _MARGIN = 4608, 128  # A longer record is taken in parts, so that time stays linear.
_FURTHEST = 2.5  # In the first estimate's deviations. No correction is larger.


def _by_slot(slots: np.ndarray, values: Record, weights: Record | float, count: int) -> Record:
    totals = np.zeros((count, values.shape[1]))
    np.add.at(totals, slots, values * weights)
    return totals


def _on_grid(places: np.ndarray, x: Record, count: int) -> Record:
    """Rows that nearly coincide are averaged first, since a spline through them would swing."""
    slots, both = np.round(places).astype(int), np.column_stack([places, x])
    rows = np.bincount(slots, minlength=count)
    means = _by_slot(slots, both, 1.0, count)[rows > 0] / rows[rows > 0, None]
    apart = np.diff(means[:, 0], prepend=-1) > 0.3
    apart[-1] |= apart.sum() < 2
    return CubicSpline(means[apart, 0], means[apart, 1:])(np.arange(count))


def _denoised(y: Record, guide: Record, error: Record) -> Record:
    """By similar stretches, and by the spectrum. `error` is the deviation of that in `guide`."""
    found, parts = np.empty_like(y), -(-len(y) // _SEARCHED)
    for own in np.array_split(np.arange(len(y)), parts):
        wider = slice(max(own[0] - _MARGIN, 0), own[-1] + 1 + _MARGIN)
        better = nonlocal_wiener.refined(y[wider], guide[wider])
        better = spectral_wiener.mixed_in(better, y[wider], guide[wider], error[wider])
        found[own] = better[own - wider.start]
    return found


def refined(
    first: Answer,
    y: Record,
    dt: Float[np.ndarray, "steps"],
    period: float,
    wraps: Bool[np.ndarray, "channels"],
    trust: Float[np.ndarray, "channels"],
) -> Answer:
    """`first` has no axis for the series. `dt` is in periods.

    `trust`, from zero to one, is how far each channel may be changed. Rates are found in any case.
    """
    noise, reach = np.asarray(first.noise), np.asarray(first.upper - first.value)
    usual = np.median(noise, axis=0)
    used = np.isfinite(first.value).all(0) & (usual > 0)
    places = np.cumsum(dt.clip(max=_LONGEST_GAP)) - min(dt[0], _LONGEST_GAP)
    count, still = round(places[-1]) + 1, first._replace(acceleration=0 * first.value)
    if not used.any() or count < 2:
        return still
    value = np.asarray(first.value)[:, used]
    misses = np.nan_to_num(y[:, used] - value, posinf=0, neginf=0)
    misses -= wraps[used] * 2 * np.pi * np.round(misses / (2 * np.pi))
    level = np.where(wraps[used], np.unwrap(value, axis=0), value) - value[0]
    unit = np.maximum(usual[used], 1e-6 * np.ptp(level, axis=0))
    guide, change = _on_grid(places, level / unit, count), np.zeros((count, used.sum()))

    # A slot's reading counts as one of the usual noise; a better row is left nearly as it is.
    precision = (unit / np.maximum(noise[:, used], 1e-3 * unit)) ** 2
    weights = np.isfinite(y[:, used]) * (1 - first.rejected[:, used]) * precision
    slots = np.round(places).astype(int)
    total = _by_slot(slots, weights, 1.0, count)
    error = reach[:, used] / unit / BAND_DEVIATIONS
    doubt = np.abs(_on_grid(places, error, count))
    if count >= nonlocal_wiener.FEWEST_ROWS and trust[used].any():
        readings = guide + _by_slot(slots, misses / unit, weights, count) / np.maximum(total, 1)
        change = (_denoised(readings, guide, doubt) - guide) / np.maximum(total / 2, 1)
    limit = _FURTHEST * doubt
    change = change.clip(-limit, limit) * trust[used]

    value, rate, acceleration = (np.array(x) for x in (first.value, first.rate, still.acceleration))
    starts = np.flatnonzero(dt[1:] > _LONGEST_GAP) + 1
    runs = [x for x in np.split(np.arange(len(dt)), starts) if np.ptp(slots[x]) >= _FEWEST_SLOTS]
    for column, channel in enumerate(np.flatnonzero(used)):
        value[:, channel] += unit[column] * np.interp(places, np.arange(count), change[:, column])
        curve, typical = guide[:, column] + change[:, column], float(np.median(error[:, column]))
        for run in runs:
            start, end = slots[run[[0, -1]]]
            slope, bend = derivatives(curve[start : end + 1], typical, places[run] - start)
            rate[run, channel] = unit[column] * slope / period
            acceleration[run, channel] = unit[column] * bend / period / period
    return first._replace(
        value=value, lower=value - reach, upper=value + reach, rate=rate, acceleration=acceleration
    )
