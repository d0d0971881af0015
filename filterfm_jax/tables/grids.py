"""New rows at chosen times, for a table's series, with the clock spelled as the table spells it."""

import math
from collections.abc import Hashable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd

from filterfm_jax.tables import clock, numbers
from filterfm_jax.tables.selection import Selection

MAX_ROWS = 10_000_000
ELAPSED = "elapsed"
"""Stands in for a clock that cannot be spelled. It counts from each series' first row."""


class Grid(NamedTuple):
    """`points` has each series' new times, counted from its first row, and `table` their rows."""

    table: pd.DataFrame
    points: list[np.ndarray]


def interval(value: object, name: str) -> float:
    """A number, or a duration in seconds."""
    try:
        plain = isinstance(value, int | float | np.floating) or numbers.is_number(str(value))
        found = float(str(value)) if plain else pd.Timedelta(value) / pd.Timedelta("1s")
    except (OverflowError, TypeError, ValueError):
        found = math.nan
    if not 0 < found < math.inf:
        raise ValueError(f"{name} must be positive, as in 0.02, 20ms or 5min, but is {value!r}.")
    return found


def _keys(table: pd.DataFrame, selection: Selection, points: list[np.ndarray]) -> pd.DataFrame:
    firsts = np.repeat([rows[0] for rows in selection.series], [len(x) for x in points])
    return table[selection.group_columns].iloc[firsts].reset_index(drop=True)


def _sole_clock(selection: Selection) -> Hashable | None:
    return selection.time_columns[0] if len(selection.time_columns) == 1 else None


def regular(table: pd.DataFrame, selection: Selection, every: float, fmt: str | None) -> Grid:
    """The multiples of `every` that lie within each series. `fmt` is that of the times."""
    name, step = _sole_clock(selection), Decimal(str(every))
    points, cells, total = list[np.ndarray](), list[object](), 0
    for rows in selection.series:
        span = len(rows) - 1 if selection.times is None else np.ptp(selection.times[rows])
        start = 0 if name is None else clock.absolute(table[name], int(rows[0]), fmt)
        first = math.ceil(start / step) * step - start
        count = math.floor((span - float(first)) / every + 1e-6) + 1
        if (total := total + count) > MAX_ROWS:
            raise ValueError(f"A row every {every:g} would make more than {MAX_ROWS:,} rows.")
        offsets = [first + step * k for k in range(count)]
        points.append(np.array(offsets, float))
        cells += [] if name is None else clock.shifted(table[name], int(rows[0]), fmt, offsets)
    if not total:
        raise ValueError(f"No multiple of {every:g} lies within the table's times.")
    keys = _keys(table, selection, points)
    spelled = keys.assign(**{ELAPSED: cells}) if name is not None and "" not in cells else None
    if spelled is None or spelled.duplicated().any():
        return Grid(keys.assign(**{ELAPSED: np.concatenate(points)}), points)
    return Grid(spelled.rename(columns={ELAPSED: name}), points)


def chosen(table: pd.DataFrame, selection: Selection, at: object) -> Grid:
    """The same times for every series."""
    name, times = _sole_clock(selection), pd.Series(at).reset_index(drop=True)
    if name is None or table[name].dtype.kind not in "iufMm":
        raise ValueError("at needs one time column that holds numbers, dates or durations.")
    try:
        offsets = [times - table[name].iloc[rows[0]] for rows in selection.series]
    except TypeError as error:
        raise ValueError(f"at must hold times like those of {name!r} ({error}).") from error
    seconds = (x.dt.total_seconds() if x.dtype.kind == "m" else x for x in offsets)
    points = [x.to_numpy(float) for x in seconds]
    keys = _keys(table, selection, points)
    keys[name] = pd.concat([times] * len(points), ignore_index=True)
    return Grid(keys, points)
