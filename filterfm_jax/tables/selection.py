"""Decides which columns of a table are time, which are channels, and which are left alone."""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from filterfm_jax.tables import clock, conventions, date_parts, long_form, numbers, omissions, roles
from filterfm_jax.tables.durations import Unit
from filterfm_jax.tables.names import flag, matches, resolved

_MOST_WORDS = 12
_HEADER_ROWS = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choices:
    """What the user says of the columns. For `time` and `group`, None looks and () means none.

    `learned` are a fine-tuned or adapted model's channels, which stand in for `columns`.
    `in_seconds` counts rates per second wherever the clock's unit is known, as the command does.
    """

    time: Sequence[Hashable] | None = None
    time_format: str | None = None
    time_unit: str | None = None
    in_seconds: bool = False
    group: Sequence[Hashable] | None = None
    columns: Sequence[Hashable] | None = None
    exclude: Sequence[Hashable] = ()
    inputs: Sequence[Hashable] = ()
    na_values: Sequence[str] = ()
    sort: bool = False
    learned: Sequence[str] = ()


def _column_and_cell(mark: str) -> tuple[str, str]:
    column, equals, cell = mark.partition("=")
    return (column, cell) if equals and column else ("", mark)


def missing_marks(na_values: Sequence[str], name: Hashable) -> list[str]:
    """Those for every column, and those given for this one as NAME=CELL."""
    pairs = map(_column_and_cell, na_values)
    return [cell for column, cell in pairs if not column or matches([name], column)]


@dataclasses.dataclass(frozen=True)
class Selection:
    """`series` lists each group's row positions, in the order in which they are filtered."""

    channels: list[Hashable]
    readings: Float[np.ndarray, "rows channels"]
    time_columns: list[Hashable]
    times: Float[np.ndarray, "rows"] | None
    group_columns: list[Hashable]
    series: roles.Series
    left_alone: dict[Hashable, str]
    input_columns: list[Hashable]
    inputs: Float[np.ndarray, "rows inputs"]
    unit: Unit
    left_out: Sequence[str]

    def with_period(self, period: object) -> "Selection":
        """Where there is no clock, rows that are one `period` apart."""
        if self.times is not None or period is None:
            return self
        unit, times = self.unit.with_period(period), np.zeros(len(self.readings))
        for rows in self.series:
            times[rows] = np.arange(len(rows)) * unit.interval(period, "period")
        return dataclasses.replace(self, times=times, unit=unit)


def unit_of(columns: pd.DataFrame, choices: Choices) -> Unit:
    unit = clock.unit_of(columns, choices.time_format, choices.time_unit)
    return unit if choices.in_seconds else unit.in_ticks()


def _spelled_as_in(table: pd.DataFrame, choices: Choices) -> Choices:
    names, stated = list(table.columns), table.attrs.get(long_form.SERIES) or None
    for column, _ in map(_column_and_cell, choices.na_values):
        resolved(names, [column] * bool(column))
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
        group=stated if choices.group is None else resolved(names, choices.group),
        columns=choices.columns and resolved(names, choices.columns),
        exclude=resolved(names, choices.exclude),
        inputs=list(dict.fromkeys(resolved(names, choices.inputs))),
    )


@np.errstate(all="ignore")
def select(table: pd.DataFrame, choices: Choices) -> Selection:
    """Stops where the table is ambiguous, with every flag that would settle it."""
    if not table.columns.is_unique:
        raise ValueError(f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}.")
    choices = _spelled_as_in(table, choices)
    group, asked = list(choices.group or ()), set(choices.columns or ())
    codes = _codes(table, group)
    named = {*group, *asked, *choices.exclude, *choices.inputs}
    free = [name for name in table.columns if name not in named]
    time_columns = roles.find_clock(table, free) if choices.time is None else list(choices.time)
    times = _times(table[time_columns], choices, codes) if time_columns else None
    if times is not None and np.bincount(codes).max() > 2 and np.ptp(times) == 0:
        raise ValueError(
            f"Column {time_columns[0]!r} never advances; name another with --time, or --no-time."
        )
    series = _series(codes, times, choices.sort)
    if clash := asked.intersection([*time_columns, *group]):
        raise ValueError(f"Column {clash.pop()!r} cannot be filtered: it is the time or the group.")
    if clash := {*asked, *time_columns, *group}.intersection(choices.inputs):
        raise ValueError(f"Column {clash.pop()!r} cannot be an input: it has another role.")

    channels: dict[Hashable, np.ndarray] = {}
    inputs: dict[Hashable, np.ndarray] = {}
    left_alone: dict[Hashable, str] = {}
    labels: dict[Hashable, pd.Series] = {}
    words: dict[Hashable, pd.Series] = {}
    parts, skipped = set(date_parts.find(table, free).values()), {*time_columns, *group}
    for name, column in table.items():
        if name in skipped:
            continue
        values, text = numbers.parse(column, missing_marks(choices.na_values, name))
        if name in choices.inputs:
            inputs[name] = values
            words |= {name: column[text]} if text.any() else {}
            continue
        wanted = name in asked if asked else name not in named
        if wanted and text.any() and (name in asked or _is_numeric(column, values, text)):
            words[name], text = column[text], np.zeros_like(text)
        if text.any():
            labels[name] = column
        elif name not in asked and (values % 1 == 0).all():
            labels[name] = pd.Series(values)
        reason = "" if wanted else "not chosen"
        if wanted and name not in asked:
            again = (x for x in time_columns if str(name).startswith(f"{x}_"))  # As LabVIEW's X.
            timed = name in parts or any(column.equals(table[x]) for x in again)
            reason = "times" if timed else _reason(column, values, text, series)
        if reason:
            left_alone[name] = reason
        else:
            channels[name] = values

    doubts = [_about_words(words, choices.na_values, int(table.index[0]))] if words else []
    if choices.group is None or choices.group:
        signal = next((x for name, x in channels.items() if name not in labels), None)
        signal = next(reversed(channels.values()), codes * 1.0) if signal is None else signal
        if more := long_form.series_columns(labels, codes, times, signal):
            doubts.insert(
                0,
                f"The table holds several series, told apart by {' and '.join(map(repr, more))}: "
                f"pass {flag('group', [*group, *more])} (or --no-group, if it is one series).",
            )
    if times is not None and not (doubts and "--group" in doubts[0]):
        doubts += _about_order(times, series, table[time_columns[0]])
    if doubts:
        raise ValueError(" ".join(doubts))
    if not channels:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in list(left_alone.items())[:8])
        raise ValueError(f"There is no numeric column to filter ({reasons or 'only time'}).")
    names = list(dict.fromkeys(choices.columns or channels))
    readings = np.stack([channels[name] for name in names], axis=1)
    known = np.reshape([inputs[name] for name in choices.inputs], (len(inputs), len(table))).T
    rest = left_alone, [*choices.inputs], known, unit_of(table[time_columns], choices)
    return Selection(
        names, readings, time_columns, times, group, series, *rest, [*omissions.of(table)]
    )


def by_schema(empty: pd.DataFrame, choices: Choices) -> Choices:
    """Names every role from the columns' names and types alone, for `settled`."""
    choices = _spelled_as_in(empty, choices)
    named = {*(choices.group or ()), *(choices.columns or ()), *choices.inputs}
    free = {k: x.kind for k, x in empty.dtypes.items() if k not in named}
    clocks = [k for k, kind in free.items() if kind in "Mm"]
    clocks = clocks or [k for k in free if roles.is_clock_name(k) and k != "T"]
    if choices.time is None and len(clocks) > 1:
        raise ValueError(f"The time could be any of {clocks}; name it with time=.")
    time = clocks if choices.time is None else choices.time
    numeric = [k for k, kind in free.items() if kind in "fiu" and k not in time]
    signals = [k for k in numeric if not roles.is_named_as_no_signal(k, free[k] != "f")]
    if not (columns := choices.columns or signals):
        raise ValueError("There is no numeric column to filter.")
    return dataclasses.replace(choices, time=time, group=choices.group or (), columns=columns)


@np.errstate(all="ignore")
def settled(table: pd.DataFrame, choices: Choices) -> Selection:
    """`select` for a part of a table, where `choices` name every role and nothing is guessed."""
    time, group, channels = (list(x or ()) for x in (choices.time, choices.group, choices.columns))
    codes = _codes(table, group)
    times = _times(table[time], choices, codes) if time else None
    series, values = _series(codes, times, choices.sort), []
    for name in (*channels, *choices.inputs):
        found, text = numbers.parse(table[name], missing_marks(choices.na_values, name))
        if text.any():
            raise ValueError(_about_words({name: table[name][text]}, choices.na_values, 0))
        values.append(found)
    if (
        times is not None
        and not choices.sort
        and (doubts := _about_order(times, series, table[time[0]]))
    ):
        raise ValueError(doubts[0])
    readings, inputs = np.split(np.stack(values, axis=1), [len(channels)], axis=1)
    rest = [*choices.inputs], inputs, unit_of(table[time], choices)
    return Selection(
        channels, readings, time, times, group, series, {}, *rest, [*omissions.of(table)]
    )


def _codes(table: pd.DataFrame, group: Sequence[Hashable]) -> np.ndarray:
    if not group:
        return np.zeros(len(table), int)
    return table.groupby(list(group), sort=False, dropna=False, observed=True).ngroup().to_numpy()


def _times(columns: pd.DataFrame, choices: Choices, codes: np.ndarray) -> np.ndarray:
    times, name = clock.read_times(columns, choices.time_format, codes), columns.columns[0]
    if not np.isfinite(times).all():
        row = np.isfinite(times).argmin()
        raise ValueError(
            f"Row {columns.index[row]} has no readable time in column {name!r} "
            f"({' '.join(map(str, columns.iloc[row]))[:100]!r}); use --time-format, or --no-time."
        )
    return times


def _series(codes: np.ndarray, times: np.ndarray | None, sort: bool) -> roles.Series:
    order = np.argsort(codes, kind="stable")
    series = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    if times is None:
        return series

    def oldest_first(rows: np.ndarray) -> np.ndarray:
        if sort:
            return rows[np.argsort(times[rows], kind="stable")]
        steps = np.diff(times[rows])
        # One step back between two runs of equal stamps is a clock that was reset.
        newest_first = (steps <= 0).all() and (steps < 0).sum() > (len(steps) > 1)
        return rows[::-1] if newest_first else rows

    return [oldest_first(rows) for rows in series]


def _is_numeric(column: pd.Series, values: np.ndarray, text: Bool[np.ndarray, "rows"]) -> bool:
    count = np.isfinite(values).sum()
    if count == 0 or count > text.sum():
        return bool(count)
    return all(
        conventions.NO_READING.fullmatch(str(x).strip()) for x in set(map(str, column[text]))
    )


def _reason(column: pd.Series, values: np.ndarray, text: np.ndarray, series: roles.Series) -> str:
    if text.any():
        return "times" if clock.holds_dates(column) else "text"
    return roles.reason_to_leave(column, values, series) if np.isfinite(values).any() else "empty"


def _about_words(words: dict[Hashable, pd.Series], known: Sequence[str], first_row: int) -> str:
    name, cells = next(iter(words.items()))
    found = dict.fromkeys(str(cell).strip() for each in words.values() for cell in each)
    start = (
        f"Column {name!r} is not numeric: row {cells.index[0]} holds {str(cells.iloc[0])[:80]!r}"
    )
    row = cells.index[0]
    across = {str(x[row]).strip() for x in words.values() if row in x.index}
    if len(across) > 1 and not any(map(conventions.NO_READING.fullmatch, across)):
        last = max(x.index[-1] for x in words.values())
        advice = (
            f"pass --data-line {last + 1}"
            if last < first_row + _HEADER_ROWS
            else "split the file there"
        )
        return f"{start}, among other words, as a header does; {advice}."
    if len(found) > _MOST_WORDS or max(map(len, found)) > 80:
        return f"{start}, among many other words; list them in --na-values, or leave it out."
    marks = [f"{name}={word}" if "=" in word[1:] else word for word in found]
    return f"{start}; if that means no reading, pass {flag('na-values', [*known, *marks])}."


def _about_order(times: np.ndarray, series: roles.Series, column: pd.Series) -> list[str]:
    for rows in series:
        if len(backwards := rows[1:][np.diff(times[rows]) < 0]):
            return [
                f"Time goes backwards at row {column.index[backwards[0]]} of column "
                f"{column.name!r}; use --sort, --group for several series, or --no-time."
            ]
    return []


def as_written_out(table: pd.DataFrame, selection: Selection) -> pd.DataFrame:
    """Numbers that were used, or have a decimal comma, get a point. Other cells are untouched."""
    if numbers.MARK not in table.attrs:
        return table
    used = {*selection.channels, *selection.input_columns, *selection.time_columns}
    comma = table.attrs[numbers.MARK] == ","

    def written(name: Hashable, column: pd.Series) -> np.ndarray:
        numeric = name in used or (comma and not numbers.parse(column)[1].any())
        return (numbers.plain(column) if numeric else column).to_numpy()

    cells = np.stack([written(*item) for item in table.items()], axis=1)
    return pd.DataFrame(cells, table.index, table.columns, object)
