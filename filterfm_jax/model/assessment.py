"""Whether filtering helps on a record that has no truth."""

import dataclasses
import operator
from collections.abc import Hashable, Sequence
from typing import Unpack

import numpy as np
import numpy.typing as npt
import pandas as pd

from filterfm_jax.evaluation import diagnostics
from filterfm_jax.filters.polynomial import trend_innovations
from filterfm_jax.interface.estimate import BAND_DEVIATIONS
from filterfm_jax.model import chain
from filterfm_jax.model.options import Told
from filterfm_jax.model.recording import Recording
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.protocol import Answer

_SETTLING = 8  # A series' first readings are not scored, since nothing can predict them.
_MOST_COMPARED = 20_000  # The Kalman filter is fitted to so many of a series' last readings.
_WHITE = 1.3  # A correlation time within this factor of the period.
COLOURED = "the noise does not look white, or is below the signal's own roughness: error is unsure"


def assess(
    model: Weights,
    y: npt.ArrayLike,
    times: npt.ArrayLike | None = None,
    inputs: npt.ArrayLike | None = None,
    *,
    smooth: bool = False,
    **told: Unpack[Told],
) -> pd.DataFrame:
    """Judges whether filtering helps on a record whose truth is unknown.

    Args:
        model: Any but a fine-tuned one, whose states are not what its sensors read.
        y: Readings as [T], [T, M] or [B, T, M]. A DataFrame's column names are kept.
        times: When each row was read, as in `Model.filter`, whose options apply too.
        inputs: Known inputs, as in `Model.filter`.
        smooth: Whether `error` is to be the smoother's.

    Returns:
        A row for each channel. `noise` is the sensor's estimated error and `error` the
            filter's. `next_by_model`, `next_by_kalman` and `next_by_last` are measured errors in
            predicting the next reading. docs/api.md describes every column.

    Raises:
        ValueError: An argument is wrong, as in `Model.filter`, or the model is fine-tuned.

    Examples:
        >>> y = np.sin(np.arange(500) / 20) + np.random.default_rng(0).normal(0, 0.2, 500)
        >>> report = ffm.assess(ffm.load(), y)
        >>> bool(report["error"][0] < report["noise"][0])
        True
    """
    recording = Recording.checked(model, y, times, inputs=inputs, **told)
    return report(
        [recording], list(getattr(y, "columns", range(recording.options.channels))), smooth
    )


def report(
    recordings: Sequence[Recording],
    names: Sequence[Hashable],
    smooth: bool = False,
    per: float = 1.0,
) -> pd.DataFrame:
    """Pools all the series of all the recordings. Times are given in units of `per` ticks."""
    chain.check(recordings[0].weights, "assess")
    answers = []
    for recording in recordings:
        if physics := recording.weights.physics:  # It is judged on what its sensors would read.
            weights = dataclasses.replace(
                recording.weights, physics=dataclasses.replace(physics, sensed=True)
            )
            options = dataclasses.replace(recording.options, bounds=())
            recording = dataclasses.replace(recording, weights=weights, options=options)
        found = recording.filtered(whole=True)
        band = recording.smoothed() if smooth else found
        y = np.asarray(recording.rows.y - (0 if found.tones is None else found.tones))
        answers.append(
            (y, np.asarray(recording.rows.dt), found._replace(lower=band.lower, upper=band.upper))
        )
    rows = []
    for channel in range(len(names)):
        signals = [
            (y, dt, found, (n, slice(None), channel))
            for y, dt, found in answers
            for n in range(len(y))
        ]
        series = [(y[at], found.mapped(operator.itemgetter(at))) for y, _, found, at in signals]
        row = _channel(series, channel in recordings[0].options.angles)
        y, dt, _, at = max(signals, key=lambda one: one[0].shape[1])
        warnings = [
            row["warnings"],
            diagnostics.about_tone(y[at], dt[at[0]] / per, "tones=[{}], or --tones {}"),
        ]
        rows.append(row | {"warnings": "; ".join(map(str, filter(None, warnings)))})
    table = pd.DataFrame(rows, pd.Index(names, name="channel", tupleize_cols=False))
    return table.assign(noise_time=table["noise_time"] / per)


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
    timed = [(x.noise_time, x.period) for _, x in series if x.noise_time is not None]
    times, periods = np.concatenate(
        [np.zeros((2, 0)), *(np.array(x)[:, _SETTLING:] for x in timed)], 1
    )
    time = float(np.median(times[known])) if (known := np.isfinite(times)).any() else np.nan
    modelled = known.any() and not 1 / _WHITE < time / np.median(periods) < _WHITE
    held = np.abs(miss) <= np.hypot(width, BAND_DEVIATIONS * noise)
    stuck = [row for y, _ in series if (row := diagnostics.stuck_from(y)) is not None]
    warnings = [COLOURED] * (diagnostics.is_coloured(readings) and not modelled)
    warnings += [f"stuck at one value from row {row}" for row in stuck[:1]]
    warnings += ["too few readings to judge"] * (len(miss) < 30)
    return {
        "noise": _rms([noise]),
        "error": _rms([np.minimum(error, 3 * noise)]),
        "noise_time": time,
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
