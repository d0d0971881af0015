"""Tells from its name and its values what a column is: the clock, other times, or a label."""

import re
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from filterfm_jax.tables import clock, conventions, date_parts, numbers

Values = Float[np.ndarray, "rows"]
Series = list[Int[np.ndarray, "_"]]

_ONE_WAY = 0.9


def is_clock_name(name: Hashable) -> bool:
    return bool(conventions.CLOCK_NAME.fullmatch(str(name)[:200].strip().lstrip("%#_ ")))


def _runs_one_way(values: Values) -> bool:
    """Nearly every change is in one direction, which allows for late rows and restarts."""
    steps = np.diff(values[np.isfinite(values)])
    up, down = (steps > 0).sum(), (steps < 0).sum()
    return bool(len(values) == 1 or max(up, down) >= _ONE_WAY * (up + down) > 0)


def is_epoch(values: Values, finest_only: bool = False) -> bool:
    """Unix time in seconds, or in ms, us or ns, which hardly anything else is as large as."""
    tick = clock.unix_tick(values)
    return tick is not None and not (finest_only and tick == 1) and _runs_one_way(values)


def holds_times(name: Hashable, values: Values) -> bool:
    spelled = conventions.words(name)
    if len(values) == 1:  # A live stream's first row cannot show a direction.
        return bool(conventions.STAMP_PART.fullmatch(spelled)) or is_epoch(values, True)
    named = bool(conventions.TIME_WORD.search(spelled)) or (
        is_clock_name(name) and spelled not in ("t", "ts")
    )
    stamp = bool(conventions.STAMP_PART.fullmatch(spelled))
    stuck = named and is_clock_name(name) and bool((values == values[0]).all())
    return stamp or stuck or (named and _runs_one_way(values)) or is_epoch(values, True)


def _candidates(table: pd.DataFrame, free: Sequence[Hashable]) -> Iterator[list[Hashable]]:
    """Every clock that the table might have, the likeliest first."""
    spelled = {name: conventions.words(name) for name in free}
    clocks = [name for name in free if clock.holds_clock_times(table[name])]
    zones = [name for name in free if conventions.ZONE_NAME.fullmatch(spelled[name])]
    zones = [n for n in zones if table[n].astype(str).str.fullmatch("[A-Z]{1,5}").all()][:1]
    dated = [name for name in free if clock.holds_dates(table[name])]
    for name in sorted(dated, key=lambda n: bool(conventions.RANGE_END.fullmatch(spelled[n]))):
        if ":" in str(table[name].iloc[0]).removesuffix(" 00:00:00") or not clocks:
            timed = table[name].iloc[:50].astype(str).str.contains(":").any()
            yield [name, *(zones if timed and table[name].dtype.kind == "O" else ())]
            yield from ([name, n] for n in free if not timed and clock.is_hour(table[n]))
        else:
            yield [name, clocks[0], *zones]
    yield from ([name] for name in clocks)
    parts = list(date_parts.find(table, free).values())
    for name in free:
        # Alone, "T" is as often a temperature; as a time it only rises.
        rising = name != "T" or (np.diff(numbers.parse(table[name])[0]) > 0).all()
        if is_clock_name(name) and rising and name not in parts:
            yield [name]
    if parts:
        yield parts
    for index, name in enumerate(free):
        if name not in (*dated, *clocks, *parts):
            values = numbers.parse(table[name].iloc[:1000])[0]
            unnamed = index == 0 and str(name) == "column1" and is_epoch(values)
            timed = unnamed or holds_times(name, values)
            if timed and np.isfinite(values).all() and _runs_one_way(values):
                yield [name]
    years = (n for n in free if re.fullmatch(conventions.DATE_PARTS["year"], spelled[n]))
    yield from ([name] for name in years if _counts_years(table, name))


def _counts_years(table: pd.DataFrame, name: Hashable) -> bool:
    """A row a year, in the whole table or in each series. A car's year of make is no clock."""
    years = pd.Series(numbers.parse(table[name])[0], table.index)
    labels = [
        column
        for label, column in table.items()
        if conventions.SERIES_HINT.fullmatch(conventions.words(label))
        or (label != name and numbers.parse(column.iloc[:50])[1].all())
    ]
    orders = years.diff(), *([years.groupby(labels, observed=True).diff()] if labels else ())
    return any(
        2 * max((x > 0).sum(), (x < 0).sum()) >= len(table) > 1 and np.sign(x).nunique() == 1
        for x in orders
    )


def _distinct(columns: pd.DataFrame) -> int:
    return (
        len(columns.astype(str).drop_duplicates())
        if columns.shape[1] > 1
        else (columns.iloc[:, 0].astype(str).nunique())
    )


def find_clock(table: pd.DataFrame, free: Sequence[Hashable]) -> list[Hashable]:
    """The likeliest clock that advances, unless another has over twice as many distinct times."""
    best: list[Hashable] = []
    most = int(len(table) > 1)
    for names in _candidates(table, free):
        count = _distinct(table[names])
        if best and count > 2 * most and len(names) == 1 and not clock.holds_dates(table[names[0]]):
            count *= _runs_one_way(numbers.parse(table[names[0]])[0])
        if count > (2 * most if best else most):
            best, most = names, count
        if 2 * most >= len(table) and best:
            break
    return best


def reason_to_leave(column: pd.Series, values: Values, series: Series) -> str:
    """Why a numeric column is no signal, or nothing if it is one."""
    spelled, known = conventions.words(column.name), values[np.isfinite(values)]
    whole = bool((known % 1 == 0).all())
    steps = np.concatenate([np.diff(values[rows]) for rows in series])
    counts = (steps == 1).all() or (np.diff(values) == 1).all()
    wraps = steps[steps != 1]  # A counter of a few bits starts again.
    counts |= 0 < 30 * len(wraps) < len(steps) and bool(
        np.isin(1 - wraps, 2 ** np.arange(6, 33)).all()
    )
    if whole and ((len(steps) > 1 and counts) or conventions.COUNTER_NAME.fullmatch(spelled)):
        return "row counter"
    if holds_times(column.name, values):
        return "times"
    if whole and len(steps) > 0 and (steps == 0).all():
        padded = str(column.iloc[0]).startswith("0") and known[0] > 0
        several = len(series) > 1 and len(steps) >= 2 * len(series) and np.ptp(known) > 0
        if padded or several or conventions.IDENTIFIER_NAME.fullmatch(spelled):
            return "a label"
    return ""


def is_named_as_no_signal(name: Hashable, whole: bool) -> bool:
    """For a numeric column whose values are not known yet."""
    spelled = conventions.words(name)
    patterns = (
        conventions.STAMP_PART,
        *(conventions.COUNTER_NAME, conventions.IDENTIFIER_NAME) * whole,
    )
    clocked = is_clock_name(name) and spelled not in ("t", "ts")
    return clocked or any(x.fullmatch(spelled) for x in patterns)
