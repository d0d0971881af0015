"""Time columns as seconds, or in their own unit where they are plain numbers."""

import re
import statistics
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd

from filterfm_jax.tables import conventions, date_parts, dates, numbers
from filterfm_jax.tables.dates import Times
from filterfm_jax.tables.durations import MONTH, ROWS, Unit
from filterfm_jax.tables.intervals import rhythm

_LONGEST_STAMP = 100
_PACKED_DATES = {8: ("%Y%m%d", 86_400), 12: ("%Y%m%d%H%M", 60), 14: ("%Y%m%d%H%M%S", 1)}
"""By their digits: the format, and the seconds in its last field, which stays the clock's unit."""
_EPOCH = (9e8, 2.3e9)  # Seconds, from 1998 to 2042.


def _mostly(column: pd.Series, pattern: str) -> bool:
    if column.dtype.kind != "O":
        return False
    cells = (str(cell).strip()[:_LONGEST_STAMP] for cell in column.iloc[:50].dropna())
    fitting = [bool(re.fullmatch(pattern, cell)) for cell in cells if cell]
    return 2 * sum(fitting) > len(fitting)


def holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind in "Mm":
        return True
    return _mostly(column, dates.DATE) and not holds_clock_times(column)


def holds_clock_times(column: pd.Series) -> bool:
    """18.00.00 is a time of day, and 18.03.04 a date, unless its column is named as a time."""
    dotted_date = _mostly(column, r"\d\d?\.(?:0[1-9]|1[0-2])\.\d\d")
    return _mostly(column, dates.CLOCK) and (not dotted_date or str(column.name).lower() == "time")


def is_hour(column: pd.Series) -> bool:
    return bool(re.fullmatch(conventions.DATE_PARTS["hour"], conventions.words(column.name)))


def _texts(column: pd.Series) -> pd.Series:
    cells = [str(cell).strip()[:_LONGEST_STAMP] for cell in column.to_numpy(object)]
    return pd.Series(cells, dtype=object, name=column.name)


def packed_date(column: pd.Series) -> tuple[str, int] | None:
    """20240131 is a date, and the next day is not 70 later."""
    first = str(column.iloc[0]).strip()
    if len(first) not in _PACKED_DATES or not re.fullmatch(r"(?:1[89]|20)\d+", first):
        return None
    cells, (time_format, unit) = _texts(column), _PACKED_DATES[len(first)]
    alike = (cells.str.len() == len(first)).all()
    valid = alike and not np.isnan(dates.with_format(cells, time_format)).any()
    return (time_format, unit) if valid else None


def read_times(columns: pd.DataFrame, time_format: str | None, groups: np.ndarray) -> Times:
    """Reads one column, or several that make up a time. NaN marks a row with no valid time."""
    column = columns.iloc[:, 0]
    if time_format is None and columns.shape[1] == 1:
        if column.dtype.kind in "Mm":
            return dates.seconds(column)
        if packed := packed_date(column):
            return dates.with_format(_texts(column), packed[0]) / packed[1]
        values, text = numbers.parse(column)
        if 2 * text.sum() <= len(text):
            return _from_numbers(column, values)
    if time_format is None:
        parts = date_parts.find(columns, list(columns))
        if len(parts) == columns.shape[1]:
            whole, rest = date_parts.joined(columns, parts)
            return whole - np.fmin.reduce(whole) + rest
    cells, *others = (_texts(each) for _, each in columns.items())
    if others:
        if time_format is None and is_hour(others[0]) and not holds_clock_times(others[0]):
            others[0] += ":00"
        cells = cells.str.removesuffix(" 00:00:00").str.cat(others, sep=" ")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns of each cell that it cannot quite read.
        if time_format is not None:
            return dates.with_format(cells, time_format)
        if not holds_clock_times(cells):
            return dates.read(cells, groups)
        if _mostly(cells, r"\d+:\d\d\.\d+"):
            cells = "0:" + cells  # Stopwatches write minutes, seconds and a fraction.
        found = np.where(cells == "", np.nan, dates.time_of_day(cells))
    found = pd.Series(found).groupby(groups).transform(_past_midnight).to_numpy()
    return found - np.fmin.reduce(found)


def _past_midnight(times: pd.Series) -> Times:
    """A step of over half a day, against the way that the others go, is one to the next day."""
    steps = np.diff(times, prepend=times.iloc[:1])
    way = 1 if (steps > 0).sum() >= (steps < 0).sum() else -1
    passed = (way * steps < -dates.DAY / 2) & (times.max() < dates.DAY)
    return times.to_numpy() + way * dates.DAY * np.cumsum(passed)


def _from_numbers(column: pd.Series, values: Times) -> Times:
    """Nanosecond clocks have more digits than float64, so they are made relative exactly."""
    if np.isfinite(values).all() and np.abs(values).max() > 2**53:
        exact = np.array([Decimal(cell) for cell in _texts(numbers.plain(column))])
        return (exact - exact.min()).astype(float)
    return values


def unix_tick(values: Times) -> float | None:
    """The seconds in a unit of Unix time, if these are as large as that is in s, ms, us or ns."""
    known = values[np.isfinite(values)]
    typical = np.median(known) if len(known) else 0
    return next((x for x in (1, 1e-3, 1e-6, 1e-9) if _EPOCH[0] < typical * x < _EPOCH[1]), None)


def tick_named(text: object) -> float | None:
    """The seconds in the unit of time that a name such as `Time (ms)` or `t_us` ends with."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(text)[:200]).lower().replace("_", " ")
    *first, last = re.findall(r"[^\W\d]+", re.sub(r" (?:of|since|from) [^(\[]*", " ", spaced)) or [
        ""
    ]
    for word in (last, *(x for x in first if len(x) > 1)):
        for pattern, tick in conventions.TIME_UNITS.items():
            if re.fullmatch(pattern, word):
                return tick
    return None


def _first_numbers(columns: pd.DataFrame) -> Times | None:
    """None unless the clock is one column of plain numbers."""
    if columns.shape[1] != 1 or columns.empty or packed_date(columns.iloc[:, 0]):
        return None
    values, text = numbers.parse(columns.iloc[:200, 0])
    return values if 2 * text.sum() <= len(text) else None


def holds_numbers(columns: pd.DataFrame) -> bool:
    return _first_numbers(columns) is not None


def is_unix(columns: pd.DataFrame, unit: Unit) -> bool:
    values = _first_numbers(columns)
    return values is not None and unix_tick(values) == unit.tick


def unit_of(columns: pd.DataFrame, time_format: str | None, given: str | None) -> Unit:
    """The nearest statement wins: the caller's, the cells', the name's, and a row of units'."""
    if not columns.shape[1]:
        return ROWS
    column, values = columns.iloc[:, 0], _first_numbers(columns)
    if columns.empty and columns.shape[1] == 1 and column.dtype.kind in "fiu":
        values = np.zeros(0)
    if time_format is not None or values is None:
        packed = (
            not (time_format or columns.empty) and columns.shape[1] == 1 and packed_date(column)
        )
        step = packed[1] if packed else 1
        return Unit("day", step) if step == dates.DAY else Unit("second", step, 1 / step, 1 / step)
    cells = _texts(column) if len(column) and numbers.quantity(str(column.iloc[0])) else ()
    units = [x[1] for x in map(numbers.quantity, cells) if x]
    below = column.attrs.get(numbers.UNITS, {}).get(column.name)
    stated = given, units and statistics.mode(units), column.name, below
    tick = next(filter(None, map(tick_named, stated)), None) or unix_tick(values)
    if tick is None:
        return Unit()
    if tick >= MONTH:
        return Unit("month" if tick == MONTH else "year", tick)
    unit = Unit.of_seconds(tick)
    return unit._replace(plain=unit.per) if unix_tick(values) == tick else unit


def usual_interval(times: Times | None) -> float | None:
    """The median of the positive intervals, if there are any; or the mean, if they are bursts."""
    if times is None or len(times) < 2:
        return None
    found = rhythm(np.diff(times))
    return (
        None if np.isnan(found.median) else float(found.mean if found.in_bursts else found.median)
    )


def in_bursts(times: Times | None) -> bool:
    return times is not None and len(times) > 1 and bool(rhythm(np.diff(times)).in_bursts)


def written_interval(times: Times) -> Decimal:
    """The usual interval, or 1, without the digits that subtracting two times has spoilt."""
    if (interval := usual_interval(times)) is None:
        return Decimal(1)
    places = int(-np.log10(4 * np.spacing(np.abs(times).max())))
    return Decimal(str(round(interval, max(places, 0)) or interval))
