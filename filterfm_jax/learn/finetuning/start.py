"""Where fine-tuning starts: the data's statistics, and a linear map from channels to states."""

import numpy as np
from jaxtyping import Bool, Float

from filterfm_jax.stages.adapter.network import Evidence, straightened

Columns = Float[np.ndarray, "_"]
Table = Float[np.ndarray, "_ _"]

_MOST_ROWS = 30_000
_RIDGES = (np.inf, 1.0, 1e-2, 1e-4, 1e-6)
_KNEES = (1e6, 1.0, 0.1)  # In each channel's spread; the first is a straight line.
_PRICE_OF_COMPLEXITY = 0.9


def centre_and_spread(table: Table) -> tuple[Columns, Columns]:
    """Columns that are alike share their statistics, so that they can share what is learned."""
    centre = np.nanmedian(table, axis=0)
    spread = np.nanquantile(np.abs(table - centre), 0.9, axis=0) / 1.645
    spread = np.where(spread > 0, spread, np.nanstd(table, axis=0))
    spread = np.where(spread > 0, spread, 1)
    if spread.max() < 3 * spread.min() and np.ptp(centre) < spread.mean():
        return np.full_like(centre, centre.mean()), np.full_like(spread, spread.mean())
    return centre, spread


def _typical(table: Table, floor: Columns) -> Columns:
    return _pooled(np.fmax(np.nanmedian(np.abs(table), axis=0), floor))


def _pooled(sizes: Columns) -> Columns:
    return np.full_like(sizes, sizes.mean()) if sizes.max() < 2 * sizes.min() else sizes


def split(centre: Columns) -> Float[np.ndarray, "2 columns"]:
    """A float64 number as two float32 halves."""
    return np.stack([centre.astype(np.float32), centre - centre.astype(np.float32)])


def scaling_of(
    evidence: Evidence,
    states: Float[np.ndarray, "series steps states"],
    rates: Float[np.ndarray, "series steps states"],
    held_out: Bool[np.ndarray, "series steps"],
) -> dict[str, np.ndarray]:
    """`evidence` and `states` are offsets from their centres."""
    rng, labelled = np.random.default_rng(0), np.isfinite(states).any(2)

    def some(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        return np.unravel_index(rng.permutation(np.flatnonzero(rows))[:_MOST_ROWS], rows.shape)

    fit, check = some(labelled & ~held_out), some(held_out)
    spread = centre_and_spread(np.asarray(evidence.value)[fit])[1]
    state_spread = centre_and_spread(states[fit])[1]
    pace = 1.5 * _typical(np.asarray(evidence.rate)[fit], 1e-4 * spread)
    sizes = np.concatenate([spread, pace])

    def regressors(rows: tuple[np.ndarray, ...], knee: Columns) -> Table:
        value, rate = (np.asarray(x)[rows].astype(float) for x in (evidence.value, evidence.rate))
        return np.concatenate(straightened(value, rate, knee, np)[:2], axis=1) / sizes

    def fitted(knee: Columns) -> tuple[float, Table, Columns, Columns]:
        tables = regressors(fit, knee), states[fit], regressors(check, knee), states[check]
        return *_best_map(*tables, spread, state_spread), knee

    straight, *bent = map(fitted, np.outer(_KNEES, spread))
    best = min(bent, key=lambda found: found[0])
    _, weights, offset, knee = best if best[0] < _PRICE_OF_COMPLEXITY * straight[0] else straight
    residual = np.sqrt(np.nanmean((regressors(fit, knee) @ weights + offset - states[fit]) ** 2, 0))
    by_value, by_rate = np.split(weights / sizes[:, None], 2)
    return {
        "spread": spread,
        "knee": knee,
        "pace": pace,
        "deviation": _typical(np.asarray(evidence.deviation)[fit], 1e-4 * spread),
        "state_spread": state_spread,
        "state_pace": 1.5 * _typical(np.nan_to_num(rates[fit]), 1e-3 * state_spread),
        "by_value": by_value,
        "by_rate": by_rate,
        "offset": offset,
        "residual": _pooled(np.maximum(residual, 1e-5 * state_spread)),
    }


def _best_map(
    z: Table, x: Table, z_check: Table, x_check: Table, spread: Columns, state_spread: Columns
) -> tuple[float, Table, Columns]:
    """Ridge regression about "each state is its own channel" or about zero, whichever holds up.

    Maps are tried from the plainest on, and a richer one has to be clearly better. Returns the
    held-out error, the weights and the offset.
    """
    channels, states = len(spread), x.shape[1]
    centred = z - z.mean(0)
    strengths, directions = np.linalg.eigh(centred.T @ centred / len(z))
    priors = [np.zeros((2 * channels, states))]
    if channels == states:
        own = centred[:, :channels]
        slopes = np.nanmean(own * (x - np.nanmean(x, 0)), 0) / (own.var(0) + 1e-12)
        slopes = np.sign(slopes) * _pooled(np.abs(slopes))
        priors = [np.eye(2 * channels, states) * gain for gain in (spread, slopes)]
    best = np.inf, priors[0], np.zeros(states)
    for ridge in _RIDGES:
        for prior in priors:
            left = x - z @ prior
            pull = centred.T @ np.nan_to_num(left - np.nanmean(left, 0)) / np.isfinite(x).sum(0)
            weights = prior + directions @ (directions.T @ pull / (strengths + ridge)[:, None])
            offset = np.nanmean(x - z @ weights, axis=0)
            misses = (z_check @ weights + offset - x_check) / state_spread
            if (error := np.sqrt(np.nanmean(misses**2))) < _PRICE_OF_COMPLEXITY * best[0]:
                best = error, weights, offset
    return best
