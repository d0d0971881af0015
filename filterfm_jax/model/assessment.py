"""Whether filtering helps on a record that has no truth."""

from collections.abc import Hashable, Sequence

import numpy as np
import numpy.typing as npt
import pandas as pd

from filterfm_jax.constants import BAND_DEVIATIONS
from filterfm_jax.evaluation import diagnostics
from filterfm_jax.filters.polynomial import trend_innovations
from filterfm_jax.model.backends.protocol import Answer
from filterfm_jax.model.recording import Recording
from filterfm_jax.model.weights import Weights

_SETTLING = 8  # A series' first readings are not scored, since nothing can predict them.
_MOST_COMPARED = 20_000  # The Kalman filter is fitted to so many of a series' last readings.
COLOURED = "the noise does not look white, or is below the signal's own roughness: error is unsure"


def assess(
    model: Weights,
    y: npt.ArrayLike,
    times: npt.ArrayLike | None = None,
    inputs: npt.ArrayLike | None = None,
) -> pd.DataFrame:
    """One row per channel; docs/api.md describes the columns. A DataFrame's names are kept.

    Args:
        model: Any but a fine-tuned one, whose states are not what its sensors read.
        y: Readings as [T], [T, M] or [B, T, M].
        times: When each row was read, as in `filter`; likewise `inputs`.
    """
    recording = Recording.checked(model, y, times, inputs=inputs)
    return report([recording], list(getattr(y, "columns", range(recording.treatment.channels))))


def report(recordings: Sequence[Recording], names: Sequence[Hashable]) -> pd.DataFrame:
    """Pools all the series of all the recordings."""
    if recordings[0].weights.description.preset not in ("streaming", "adapted"):
        raise ValueError("Only a streaming model that is not fine-tuned can be assessed.")
    answers = [(np.asarray(x.rows.y), x.filtered(whole=True)) for x in recordings]
    rows = []
    for channel in range(len(names)):
        wraps = channel in recordings[0].treatment.angles
        rows.append(
            _channel(
                [
                    (y[n, :, channel], answer.mapped(lambda x, at=(n, slice(None), channel): x[at]))
                    for y, answer in answers
                    for n in range(len(y))
                ],
                wraps,
            )
        )
    return pd.DataFrame(rows, pd.Index(names, name="channel", tupleize_cols=False))


def _rms(parts: Sequence[npt.ArrayLike]) -> float:
    pooled = np.concatenate(parts)
    return float(np.sqrt(np.mean(pooled**2))) if len(pooled) else np.nan


def _channel(series: list[tuple[np.ndarray, Answer]], wraps: bool) -> dict[str, object]:
    """Every predictor is scored on the same readings, and spared the same outliers."""
    readings, misses, widths, noises, errors = ([np.zeros(0)] for _ in range(5))
    for y, found in series:
        kept = np.asarray(found.accepted(y))
        scored = np.flatnonzero(kept)[-_MOST_COMPARED:][_SETTLING:]
        miss = y[scored] - np.asarray(found.prior)[scored]
        readings.append(np.unwrap(y[kept]) if wraps else y[kept])
        misses.append(miss - wraps * 2 * np.pi * np.round(miss / (2 * np.pi)))
        widths.append(np.asarray(found.prior_width)[scored] / 2)
        noises.append(np.asarray(found.noise)[scored])
        errors.append(np.asarray(found.upper - found.lower)[scored] / (2 * BAND_DEVIATIONS))
    miss, width, noise, error = map(np.concatenate, (misses, widths, noises, errors))
    compared = [x[-_MOST_COMPARED:] for x in readings if len(x) > _SETTLING]
    read = sum(int(np.isfinite(y).sum()) for y, _ in series)
    held = np.abs(miss) <= np.hypot(width, BAND_DEVIATIONS * noise)
    stuck = [row for y, _ in series if (row := diagnostics.stuck_from(y)) is not None]
    warnings = [COLOURED] * diagnostics.is_coloured(readings)
    warnings += [f"stuck at one value from row {row}" for row in stuck[:1]]
    warnings += ["too few readings to judge"] * (len(miss) < 30)
    return {
        "noise": _rms([noise]),
        "error": _rms([np.minimum(error, 3 * noise)]),
        "next_by_model": _rms([miss]),
        "next_by_kalman": _by_kalman(compared),
        "next_by_last": _rms([np.zeros(0), *(np.diff(x)[_SETTLING - 1 :] for x in compared)]),
        "next_in_band": float(held.mean()) if len(held) else np.nan,
        "rejected": 1 - sum(map(len, readings)) / read if read else np.nan,
        "warnings": "; ".join(warnings),
    }


def _by_kalman(series: list[np.ndarray]) -> float:
    """The least error of any trend filter, in hindsight."""
    totals = [(trend_innovations(x)[_SETTLING:] ** 2).sum(0) for x in series]
    count = sum(len(x) - _SETTLING for x in series)
    return float(np.sqrt(np.min(np.sum(totals, axis=0)) / count)) if series else np.nan
