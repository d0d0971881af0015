"""The user's readings for adapting: checked, timed in periods, and split for validation."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from filterfm_jax.model.recording import Recording
from filterfm_jax.stages.protocol import Rows
from filterfm_jax.tables.intervals import rhythm

MAX_CHANNELS = 1000
FEWEST_RUNS = 5  # From this many, runs are held out whole, and their start is learned.
_LEAST_ROWS = 200
_MOST_VALUES, _ROWS_USED = 2_000_000, (2000, 100_000)
_HELD_OUT_RUNS, _HELD_OUT_ROWS = 0.2, 0.3


class Records(NamedTuple):
    """Each `Rows` is one series, with no axis for it, and its `dt` counts periods.

    Attributes:
        period: In the user's unit, or 0 without times.
        in_bursts: Whether the times tell when rows arrived, rather than when they were read.
    """

    training: list[Rows]
    held_out: list[Rows]
    period: float
    in_bursts: bool


def checked(recordings: Iterable[Recording]) -> Records:
    """Of a very long record, only the latest rows are kept."""
    batches = [Rows._make(map(np.asarray, x.rows)) for x in recordings]
    given = [rows.at(series) for rows in batches for series in range(len(rows.y))]
    if (channels := given[0].y.shape[1]) > MAX_CHANNELS:
        raise ValueError(f"Adapting takes at most {MAX_CHANNELS:,} channels, not {channels:,}.")
    room, kept = int(np.clip(_MOST_VALUES // channels, *_ROWS_USED)), []
    for rows in reversed(given):
        read = np.flatnonzero(np.isfinite(rows.y).any(1))
        if len(read) and room > 1:
            part = slice(max(read[0], read[-1] + 1 - room), read[-1] + 1)
            kept.append(rows.at(part))
            room -= len(kept[-1].y)
    if (count := sum(np.isfinite(x.y).any(1).sum() for x in kept)) < _LEAST_ROWS:
        raise ValueError(f"Adapting needs {_LEAST_ROWS} rows with a reading, but has {count}.")
    found = rhythm(np.concatenate([[np.nan], *(x.dt[1:] for x in kept)]))
    if not any((x.dt[1:] != 0).any() for x in kept):
        raise ValueError("Adapting needs runs of several rows, whose times advance.")
    period = float(np.nan_to_num(found.mean if found.in_bursts else found.median))
    runs = [
        x._replace(
            y=np.where(np.isfinite(x.y), x.y, np.nan),
            dt=x.dt / period if period and not found.in_bursts else np.ones(len(x.y)),
        )
        for x in reversed(kept)
    ]
    if len(runs) >= FEWEST_RUNS:
        cut = round(len(runs) * (1 - _HELD_OUT_RUNS))
        return Records(runs[:cut], runs[cut:], period, bool(found.in_bursts))
    cuts = [(x, round(len(x.y) * (1 - _HELD_OUT_ROWS))) for x in runs]
    early = [x.at(slice(cut)) for x, cut in cuts]
    late = [x.at(slice(cut, None)) for x, cut in cuts if cut < len(x.y)]
    return Records(early, late, period, bool(found.in_bursts))


def stacked(runs: list[Rows]) -> Rows:
    """Filled out to the longest with empty rows."""
    longest = max(len(x.y) for x in runs)

    def filled(x: np.ndarray) -> np.ndarray:
        return np.pad(x, [(0, longest - len(x)), (0, 0)][: x.ndim], constant_values=np.nan)

    return Rows._make(np.stack([filled(x) for x in parts]) for parts in zip(*runs, strict=True))
