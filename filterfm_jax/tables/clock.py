"""Time columns as seconds, or in their own unit where they are plain numbers."""

import contextlib
import re
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from filterfm_jax.intervals import rhythm
from filterfm_jax.tables import conventions, date_parts, dates, numbers
from filterfm_jax.tables.dates import Times

_LONGEST_STAMP = 100
_PACKED_DATES = {8: ("%Y%m%d", 86_400), 12: ("%Y%m%d%H%M", 60), 14: ("%Y%m%d%H%M%S", 1)}
"""By their digits: the format, and the seconds in its last field, which stays the clock's unit."""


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


def _spelling(
    column: pd.Series, row: int, time_format: str | None
) -> tuple[object, str | None, int]:
    """The cell at `row`, its format if it is a date in text, and the clock's unit in seconds."""
    cell = numbers.plain(column.iloc[[row]]).iloc[0]
    if column.dtype.kind in "Mm":
        return cell, None, 1
    if time_format is None and (packed := packed_date(column)):
        return str(cell).strip(), *packed
    if time_format is None and re.match(r"\d{4}-\d\d-\d\d", str(cell).strip()):
        time_format = guess_datetime_format(str(cell).strip())
    return str(cell).strip(), time_format, 1


def absolute(column: pd.Series, row: int, time_format: str | None) -> Decimal:
    """The cell at `row` in the clock's unit: a date from 1970, in its own zone. In doubt, zero."""
    cell, time_format, unit = _spelling(column, row, time_format)
    if time_format is not None:
        cell = pd.to_datetime(cell, format=time_format, errors="coerce")
    if isinstance(cell, pd.Timestamp):
        ticks = cell.tz_localize(None).to_datetime64().astype("M8[us]").astype(int)
        return Decimal(int(ticks)).scaleb(-6) / unit
    if isinstance(cell, pd.Timedelta):
        return Decimal(cell // pd.Timedelta(1, "us")).scaleb(-6)
    return Decimal(str(cell)) if numbers.is_number(str(cell)) else Decimal(0)


def shifted(
    column: pd.Series, row: int, time_format: str | None, offsets: list[Decimal]
) -> list[object]:
    """The cell at `row`, moved on by each offset. Blank if its spelling or range is in doubt."""
    cell, time_format, unit = _spelling(column, row, time_format)
    if isinstance(cell, str) and time_format is None and numbers.is_number(cell):
        # A clock may have more digits than float64.
        whole = cell.isdigit() and all(offset == int(offset) for offset in offsets)
        return [(int if whole else float)(Decimal(cell) + offset) for offset in offsets]
    try:
        later = pd.to_timedelta(np.array([round(x * unit * 10**9) for x in offsets], int), "ns")
        if column.dtype.kind in "Mm":
            return list(cell + later)
        if time_format is not None:
            moments = pd.to_datetime(cell, format=time_format) + later
            finer = (time_format + x for x in ("", " %H:%M:%S", ":%S", " %H:%M:%S.%f", ":%S.%f"))
            exact = time_format.replace("%S", "%S.%f") if "%f" not in time_format else time_format
            for each in (next(finer), exact, *finer):
                with contextlib.suppress(ValueError, re.error):  # A field may not come twice.
                    texts = moments.strftime(each)
                    if (
                        abs(pd.to_datetime(texts, format=each) - moments) < pd.Timedelta(1, "us")
                    ).all():
                        return list(texts)
    except (OverflowError, ValueError):
        pass
    return [""] * len(offsets)
