"""The caller's logs and functions for fitting: checked, and laid end to end."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, PyTree

from filterfm_jax.filters.physics import Functions, Row
from filterfm_jax.model.recording import Recording
from filterfm_jax.tables.intervals import rhythm

MAX_STATES = 200
_LEAST_READINGS, _HELD_OUT, _FEWEST_RUNS = 20, 0.25, 4


class Record(NamedTuple):
    """`noise` is what the pretrained model sees, and `stride` the usual rows between readings."""

    rows: Row
    held_out: Bool[np.ndarray, "steps"]
    noise: Float[np.ndarray, "channels"]
    period: float
    stride: float


def check_functions(
    functions: Functions, start: np.ndarray, params: PyTree, u: np.ndarray, dt: float, channels: int
) -> None:
    """Each is called at the start, where it must give finite numbers of the right shape."""
    x, given = jax.numpy.asarray(start), (jax.numpy.asarray(u), jax.numpy.asarray(dt), params)
    calls = {
        "transition": (
            lambda x: functions.moved(x, *given),
            "(x, u, dt, params)",
            len(start),
            "entry of initial_mean",
        ),
        "observe": (lambda x: functions.sensed(x, params), "(x, params)", channels, "channel of y"),
    }
    if functions.observe is None and channels != len(start):
        raise ValueError(
            f"Without observe, y needs a channel for each of the {len(start)} states, but has "
            f"{channels}."
        )
    for role, (call, arguments, size, what) in calls.items():
        name = f"{role} ({getattr(getattr(functions, role), '__name__', 'a callable')})"
        try:
            found = np.asarray(jax.jit(call)(x))
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(
                f"{name} must take {arguments} and use jax.numpy, but raised "
                f"{type(error).__name__}: {cause}"
            ) from error
        if found.shape != (size,):
            raise ValueError(
                f"{name} must return shape ({size},), one number for each {what}, but returns "
                f"{found.shape}."
            )
        if not np.isfinite(found).all():
            raise ValueError(f"{name} returns {found} at initial_mean, which is not finite.")


def of(recording: Recording, most_rows: int) -> Record:
    """Of long logs it keeps the first rows, since only their start is known."""
    given, runs = jax.tree.map(np.asarray, recording.rows), []
    each = max(most_rows // len(given.y), min(given.y.shape[1], 50))
    for series in range(min(len(given.y), max(most_rows // each, 1))):
        if len(read := np.flatnonzero(np.isfinite(given.y[series]).any(1))):
            runs.append(given.at(series, slice(min(read[-1] + 1, each))))
    if (count := sum(np.isfinite(x.y).any(1).sum() for x in runs)) < _LEAST_READINGS:
        raise ValueError(f"Fitting needs {_LEAST_READINGS} rows with a reading, but has {count}.")
    places = [np.arange(len(x.y)) for x in runs]
    rows = Row._make([*map(np.concatenate, zip(*runs, strict=True)), np.concatenate(places) == 0])
    if not (read := np.isfinite(rows.y)).any(0).all():
        raise ValueError(f"Channel {read.any(0).argmin()} of y has no reading.")
    by_run = len(runs) >= _FEWEST_RUNS
    late = [(x * 0 + n) / len(runs) if by_run else x / len(x) for n, x in enumerate(places)]
    period = float(np.nan_to_num(rhythm(np.where(rows.opens, np.nan, rows.dt)).median, nan=1))

    found = (
        Recording.checked(recording.weights, rows.y, angles=recording.options.angles)
        .filtered()
        .noise[0]
    )
    noise = np.nanmedian(np.where(read, found, np.nan), axis=0)
    noise = np.fmax(noise, 1e-4 * np.nanstd(np.where(read, rows.y, np.nan), axis=0))
    stride = len(rows.y) / read.any(1).sum()
    return Record(
        rows,
        np.concatenate(late) >= 1 - _HELD_OUT,
        np.where(noise > 0, noise, 1e-6),
        period,
        stride,
    )
