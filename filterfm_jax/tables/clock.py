"""Time columns as seconds, or in their own unit where they are plain numbers."""

import re
from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.tseries.api import guess_datetime_format

from filterfm_jax.tables import numbers

Times = Float[np.ndarray, "rows"]

_NAME = re.compile(
    r"(?:t|ts|x-axis|secs?|seconds|millis|epoch|zeit|datum"
    r"|(?:elapsed[ _]?|unix[ _]?)?time(?:[ _]?stamp)?"
    r"|date(?:[ _/]?time)?)(?:[ _]?[(\[,].*|[ _](?:[mun]?s|secs?|seconds|min|h|utc))?",
    re.IGNORECASE,
)
_NUMERIC_DATE = r"(\d{1,4})[-/.](\d{1,2})[-/.](\d{1,4})(?:[ T,]+(.*))?"
_CLOCK = (
    r"\d{1,2}[:.]\d\d[:.]\d\d(?:[.,]\d+)?(?: ?[APap][Mm])?|\d{1,2}:\d\d(?:\.\d+)?(?: ?[APap][Mm])?"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_NAMED_DATE = rf"(?=.*\d.*\W\d\d)(?:.*[\W\d])?{_MONTH}[a-z]*\W.*"
_ORDERS = {"day first": (2, 1, 0), "month first": (2, 0, 1), "year first": (0, 1, 2)}


def is_time_name(name: object) -> bool:
    return bool(_NAME.fullmatch(str(name).strip()))


def _mostly(column: pd.Series, pattern: str) -> bool:
    if column.dtype.kind != "O":
        return False
    sample = [str(cell).strip() for cell in column[:50].dropna() if str(cell).strip()]
    return 2 * sum(bool(re.fullmatch(pattern, cell)) for cell in sample) > len(sample)


def holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind in "Mm":
        return True
    return _mostly(column, f"{_NUMERIC_DATE}|{_NAMED_DATE}") and not holds_clock_times(column)


def holds_clock_times(column: pd.Series) -> bool:
    """18.00.00 is a time of day, and 18.03.04 a date, unless its column is named as a time."""
    dotted_date = _mostly(column, r"\d\d?\.(?:0[1-9]|1[0-2])\.\d\d")
    return _mostly(column, _CLOCK) and (not dotted_date or str(column.name).lower() == "time")


def read_times(columns: pd.DataFrame, time_format: str | None, groups: np.ndarray) -> Times:
    """Reads one column, or a date beside a time of day. NaN marks a cell with no valid time."""
    column = columns.iloc[:, 0]
    if columns.shape[1] == 1 and time_format is None:
        if column.dtype.kind in "Mm":
            return _seconds(column)
        values, text = numbers.parse(column)
        if 2 * text.sum() <= len(text):
            return _from_numbers(column, values)
    parts = [columns[name].astype(str).str.strip() for name in columns]
    cells = (
        parts[0].str.removesuffix(" 00:00:00").str.cat(parts[1:], sep=" ")
        if parts[1:]
        else parts[0]
    )
    if time_format is not None:
        return _seconds(pd.to_datetime(cells, format=time_format, errors="coerce", utc=True))
    if holds_clock_times(cells):
        if _mostly(cells, r"\d+:\d\d\.\d+"):
            cells = "0:" + cells  # Stopwatches write minutes, seconds and a fraction.
        return _seconds(_with_clock(pd.Series("2000-01-01", cells.index), cells))
    if not _mostly(cells, _NUMERIC_DATE):
        return _seconds(pd.to_datetime(cells, format="mixed", errors="coerce", utc=True))
    return _settle(dict(_readings(cells)), cells, groups)


def usual_interval(times: Times | None) -> float | None:
    """The median of the positive intervals, if there are any."""
    intervals = np.diff([] if times is None else times)
    return float(np.median(intervals[intervals > 0])) if (intervals > 0).any() else None


def written_interval(times: Times) -> Decimal:
    """The usual interval, or 1, without the digits that subtracting two times has spoilt."""
    if (interval := usual_interval(times)) is None:
        return Decimal(1)
    places = int(-np.log10(4 * np.spacing(np.abs(times).max())))
    return Decimal(str(round(interval, max(places, 0)) or interval))


def continued(last: pd.Series, time_format: str | None, step: Decimal, count: int) -> list[object]:
    """The one cell of `last`, moved on `count` times. Blank if its spelling is in doubt."""
    ahead = [step * k for k in range(1, count + 1)]
    if last.dtype.kind in "Mm":
        return list(last.iloc[0] + pd.to_timedelta(np.array(ahead, float), "s"))
    cell = str(last.iloc[0]).strip()
    if time_format is None and numbers.is_number(cell):
        # A clock may have more digits than float64.
        start, kind = Decimal(cell), int if cell.isdigit() and step == int(step) else float
        return [kind(start + offset) for offset in ahead]
    if time_format is None and re.match(r"\d{4}-\d\d-\d\d", cell):
        time_format = guess_datetime_format(cell)
    if time_format is None:
        return [""] * count
    moments = pd.to_datetime(cell, format=time_format) + pd.to_timedelta(
        np.array(ahead, float), "s"
    )
    return list(moments.strftime(time_format))


def _from_numbers(column: pd.Series, values: Times) -> Times:
    """Nanosecond clocks have more digits than float64, so they are made relative as integers."""
    if np.isfinite(values).all() and np.abs(values).max() > 2**53:
        exact = pd.to_numeric(column).to_numpy()
        return (exact - exact.min()).astype(float)
    return values


def _seconds(moments: pd.Series) -> Times:
    return (moments - moments.min()).dt.total_seconds().to_numpy(float, na_value=np.nan)


def _with_clock(dates: pd.Series, clock: pd.Series) -> pd.Series:
    clock = clock.fillna("").str.replace(r"^(\d\d?)\.(\d\d)\.", r"\1:\2:", regex=True)
    text = (dates + " " + clock.str.replace(",", ".")).str.strip()
    moments = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if (moments.isna() & dates.notna()).any():
        moments = pd.to_datetime(text, format="mixed", errors="coerce", utc=True)
    return moments


def _readings(cells: pd.Series) -> Iterator[tuple[str, Times]]:
    """The times under each order of day, month and year."""
    fields = cells.str.extract(f"^{_NUMERIC_DATE}$")
    parts = fields[[0, 1, 2]].astype(float).to_numpy().T
    for label, order in _ORDERS.items():
        year, month, day = parts[list(order)]
        year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)
        calendar = pd.DataFrame({"year": year, "month": month, "day": day}, index=cells.index)
        dates = pd.to_datetime(calendar.where(calendar["day"] <= 31), errors="coerce")
        if dates.notna().any():
            yield label, _seconds(_with_clock(dates.dt.strftime("%Y-%m-%d"), fields[3]))


def _settle(readings: dict[str, Times], cells: pd.Series, groups: np.ndarray) -> Times:
    """The only reading that is valid and runs one way, or the one that all such readings share."""
    if not readings:
        return np.full(len(cells), np.nan)

    def faults(times: Times) -> tuple[int, bool]:
        steps = pd.Series(times).groupby(groups).diff()
        return np.isnan(times).sum(), bool((steps < 0).any() and (steps > 0).any())

    fewest = min(map(faults, readings.values()))
    best = {label: times for label, times in readings.items() if faults(times) == fewest}
    first, *others = best.values()
    if any(not np.array_equal(first, other, equal_nan=True) for other in others):
        raise ValueError(
            f"Dates such as {cells.iloc[0]!r} could be {' or '.join(best)}; "
            "say which with --time-format, for example '%d/%m/%Y %H:%M'."
        )
    return first
