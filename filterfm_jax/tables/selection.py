"""Decides which columns of a table are time, which are channels, and which are left alone."""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from filterfm_jax.tables import clock, numbers
from filterfm_jax.tables.names import matches, resolved


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choices:
    """What the user says of the columns. `time=None` looks for one; `time=()` uses none."""

    time: Sequence[Hashable] | None = None
    time_format: str | None = None
    group: Sequence[Hashable] = ()
    columns: Sequence[Hashable] | None = None
    exclude: Sequence[Hashable] = ()
    na_values: Sequence[str] = ()
    sort: bool = False
    learned: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Selection:
    """`series` lists each group's row positions, in the order in which they are filtered."""

    channels: list[Hashable]
    readings: Float[np.ndarray, "rows channels"]
    time_columns: list[Hashable]
    times: Float[np.ndarray, "rows"] | None
    series: list[Int[np.ndarray, "members"]]
    left_alone: dict[Hashable, str]


def _spelled_as_in(table: pd.DataFrame, choices: Choices) -> Choices:
    names = list(table.columns)
    if choices.columns is None and choices.learned:
        if absent := [name for name in choices.learned if not matches(names, name)]:
            raise ValueError(
                f"This model was fine-tuned on a column {absent[0]!r}, which the table lacks; "
                f"name the columns that stand for {', '.join(choices.learned)}, in order."
            )
        choices = dataclasses.replace(choices, columns=choices.learned)
    return dataclasses.replace(
        choices,
        time=choices.time and resolved(names, choices.time),
        group=resolved(names, choices.group),
        columns=choices.columns and resolved(names, choices.columns),
        exclude=resolved(names, choices.exclude),
    )


def select(table: pd.DataFrame, choices: Choices) -> Selection:
    if not table.columns.is_unique:
        raise ValueError(f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}.")
    choices = _spelled_as_in(table, choices)
    named = [*(choices.time or ()), *choices.group, *(choices.columns or ()), *choices.exclude]
    groups = np.zeros(len(table), int)
    if choices.group:
        groups = table.groupby(list(choices.group), sort=False, dropna=False).ngroup().to_numpy()
    time_columns = _find_time(table, named) if choices.time is None else list(choices.time)
    times = _times(table[time_columns], choices, groups) if time_columns else None

    order = np.lexsort((times, groups)) if times is not None and choices.sort else None
    order = np.argsort(groups, kind="stable") if order is None else order
    series = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    if times is not None:
        _require_forwards(times, series, table[time_columns[0]])

    channels: dict[Hashable, np.ndarray] = {}
    left_alone: dict[Hashable, str] = {}
    for name in table.columns:
        asked = choices.columns is not None and name in choices.columns
        if asked and name in (*time_columns, *choices.group):
            raise ValueError(f"Column {name!r} cannot be filtered: it is the time or the group.")
        if name in (*time_columns, *choices.group):
            continue
        if name in choices.exclude or (choices.columns is not None and not asked):
            left_alone[name] = "not chosen"
            continue
        values, reason = _channel(table[name], choices.na_values, asked, series)
        if reason:
            left_alone[name] = reason
        else:
            channels[name] = values
    if not channels:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in list(left_alone.items())[:8])
        raise ValueError(f"There is no numeric column to filter ({reasons or 'only time'}).")
    names = list(dict.fromkeys(choices.columns or channels))
    readings = np.stack([channels[name] for name in names], axis=1)
    return Selection(names, readings, time_columns, times, series, left_alone)


def later_rows(
    table: pd.DataFrame, selection: Selection, rows: np.ndarray, choices: Choices, count: int
) -> pd.DataFrame:
    """Empty rows that continue one series: its group, and its time if that is one column."""
    later = pd.DataFrame("", range(count), table.columns, object)
    for name in choices.group:
        later[name] = table[name].iloc[rows[-1]]
    if selection.times is not None and len(selection.time_columns) == 1:
        (name,) = selection.time_columns
        last, step = table[name].iloc[rows[-1:]], clock.written_interval(selection.times[rows])
        later[name] = clock.continued(last, choices.time_format, step, count)
    return later


def _find_time(table: pd.DataFrame, taken: Sequence[Hashable]) -> list[Hashable]:
    free = [name for name in table.columns if name not in taken]
    dates = [name for name in free if clock.holds_dates(table[name])]
    clocks = [name for name in free if clock.holds_clock_times(table[name])]
    if dates:
        first = str(table[dates[0]].iloc[0]).removesuffix(" 00:00:00")
        return dates[:1] + ([] if ":" in first else clocks[:1])
    # Alone, "T" is as often a temperature; as a time it comes first.
    named = [n for n in free if clock.is_time_name(n) and (n != "T" or _is_rising(table[n]))]
    return clocks[:1] or named[:1]


def _is_rising(column: pd.Series) -> bool:
    return bool((np.diff(numbers.parse(column)[0]) > 0).all())


def _times(columns: pd.DataFrame, choices: Choices, groups: np.ndarray) -> np.ndarray:
    times = clock.read_times(columns, choices.time_format, groups)
    if not np.isfinite(times).all():
        row = np.isfinite(times).argmin()
        raise ValueError(
            f"Row {columns.index[row]} has no readable time in column {columns.columns[0]!r} "
            f"({' '.join(map(str, columns.iloc[row]))!r}); use --time-format, or --no-time."
        )
    return times


def _require_forwards(times: np.ndarray, series: list[np.ndarray], column: pd.Series) -> None:
    for rows in series:
        backwards = rows[1:][np.diff(times[rows]) < 0]
        if len(backwards):
            raise ValueError(
                f"Time goes backwards at row {column.index[backwards[0]]} of column "
                f"{column.name!r}; use --sort, --group for several series, or --no-time."
            )


def _channel(
    column: pd.Series, na_values: Sequence[str], asked: bool, series: list[np.ndarray]
) -> tuple[np.ndarray, str]:
    """A column's readings, and the reason to leave it alone, if there is one."""
    values, text = numbers.parse(column, na_values)
    count = np.isfinite(values).sum()
    if text.any() and (asked or count > text.sum()):
        row = text.argmax()
        raise ValueError(
            f"Column {column.name!r} is not numeric: row {column.index[row]} holds "
            f"{column.iloc[row]!r}; list it in --na-values, or leave the column out."
        )
    if asked:
        return values, ""
    if text.any() or count == 0:
        return values, "text" if text.any() else "empty"
    steps = np.concatenate([np.diff(values[rows]) for rows in series])
    counts = (steps == 1).all() or (np.diff(values) == 1).all()
    return values, "row counter" if len(steps) > 1 and counts and values[0] % 1 == 0 else ""
