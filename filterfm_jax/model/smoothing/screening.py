"""What the whole record shows of its readings, which neither pass could know at the time."""

import numpy as np
from jaxtyping import Bool, Float

from filterfm_jax.stages.protocol import Answer

Curve = Float[np.ndarray, "steps"]
Flags = Bool[np.ndarray, "steps"]

_STEADY_RUNS = 0.7  # The share of a slow sensor's runs that are of one length.
_EXACT = 0.005  # The filter's usual distance from a true level, as a share of the usual step.
_GLITCH = 4.5  # In the deviations of `surprise`, from both sides.
_NEIGHBOURS = (0.25, 0.4)  # The most that the next two readings on each side have of a glitch.
_LAGS = (1, 3, 9)  # Under noise, only distant neighbours show how the signal moves.
_EVEN = 0.9  # Stamps are false where even spacing leaves this share of the readings' roughness.


def short_way(x: np.ndarray, wraps: bool | np.ndarray) -> np.ndarray:
    return x - 2 * np.pi * np.round(x / (2 * np.pi)) * wraps


def held_repeats(y: Curve) -> Flags:
    """A slow sensor's repeats come in runs of one length, and a coarse converter's do not."""
    read, held = np.flatnonzero(np.isfinite(y)), np.zeros(len(y), bool)
    repeats = np.diff(y[read], prepend=np.nan) == 0
    runs, sizes = np.diff(np.flatnonzero(~repeats)), np.abs(np.diff(y[read][~repeats]))
    if len(runs) < 3 or (usual := np.median(runs)) <= 1:
        return held
    coarse = np.mean(np.isclose(sizes[1:], sizes[:-1], rtol=1e-3, atol=0)) > 0.5
    if not coarse and np.mean(np.abs(runs - usual) <= 1 + usual // 10) > _STEADY_RUNS:
        held[read] = repeats
    return held


def stale(y: Curve, filtered: Curve) -> Flags:
    """Set-points on a schedule repeat like a slow sensor, but the filter stays on those."""
    held = held_repeats(y)
    if not held.any():
        return held
    step = np.median(np.abs(np.diff(y[np.isfinite(y) & ~held])))
    return held & (np.median(np.abs(filtered - y)[held]) > _EXACT * step)


def lone_glitches(y: Curve, ahead: Answer, back: Answer, wraps: bool) -> Flags:
    """Readings that surprise both passes, while those around them carry on as if unaware."""
    read, found = np.flatnonzero(np.isfinite(y)), np.zeros(len(y), bool)
    surprises = np.nan_to_num([np.asarray(x.surprise)[read] for x in (ahead, back)])
    # Soon after a glitch, a pass expects more, so the readings' own roughness has a say too.
    steps = np.abs(short_way(np.diff(y[read]), wraps))
    wild = (np.abs(surprises).min(0) > _GLITCH) & (surprises.prod(0) > 0)
    for place in np.flatnonzero(wild[1:-1]) + 1:
        row, around = read[place], read[np.clip(place + np.array([-1, 1, -2, 2]), 0, len(read) - 1)]
        expected = np.asarray(ahead.prior)[row], np.asarray(back.prior)[row]
        miss = min(steps[place - 1], steps[place])
        apart = np.abs(short_way(y[around] - np.tile(expected[::-1], 2), wraps))
        found[row] = (apart < miss * np.repeat(_NEIGHBOURS, 2)).all()
    return found


def _roughness_ratio(y: Float[np.ndarray, "steps channels"], times: Curve, lag: int) -> float:
    before, here, after = slice(None, -2 * lag), slice(lag, -lag), slice(2 * lag, None)
    spans = times[after] - times[before]
    with np.errstate(invalid="ignore", divide="ignore"):
        by_stamps = np.where(spans > 0, (times[here] - times[before]) / spans, 0.5)[:, None]
        rise, moved = y[after] - y[before], y[here] - y[before]
        # White noise alone would leave this much, by either clock.
        even, stamped = (
            np.nansum(np.abs(moved - x * rise) / np.sqrt(1 + x**2 + (1 - x) ** 2), 0)
            for x in (0.5, by_stamps)
        )
        ratios = (even / stamped)[stamped > 0]
    return float(np.median(ratios)) if len(ratios) else 1.0


def stamps_are_false(y: Float[np.ndarray, "steps channels"], dt: Curve, in_bursts: bool) -> bool:
    """Whether readings lie nearer the line through their neighbours if rows are evenly spaced.

    Stamps that come in bursts are suspect already, so any margin will do.
    """
    times = np.cumsum(np.append(0, dt[1:]))
    ratios = [_roughness_ratio(y, times, lag) for lag in _LAGS]
    return (min(ratios) < _EVEN and max(ratios) < 1 / _EVEN) or (
        in_bursts and sum(ratios) < len(ratios)
    )
