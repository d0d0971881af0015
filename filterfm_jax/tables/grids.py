"""New rows for a table's series, on a grid or after the last, with times spelled as the table's."""

import contextlib
import math
import re
import statistics
from collections.abc import Hashable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd

from filterfm_jax.tables import clock, date_parts, dates, numbers
from filterfm_jax.tables.durations import MONTH, months_in
from filterfm_jax.tables.selection import Selection

MAX_ROWS = 10_000_000
ELAPSED = "elapsed"
"""Stands in for a clock that cannot be spelled. It counts from each series' first row."""


class Grid(NamedTuple):
    """`points` has each series' new times, counted from its first row, and `table` their rows."""

    table: pd.DataFrame
    points: list[np.ndarray]


def _parsed(texts: Sequence[str], formats: Sequence[str]) -> pd.DatetimeIndex:
    joined = " ".join(formats)
    try:
        return pd.to_datetime(texts, format="mixed" if "%q" in joined else joined, errors="coerce")
    except (ValueError, re.error):  # A field may not come twice.
        return pd.DatetimeIndex([pd.NaT] * len(texts))


def _finer(formats: list[str]) -> Iterator[list[str]]:
    """The table's own formats, and then ones with more fields, for times between its own."""
    *first, last = formats
    endings = "", " %H:%M:%S", ":%S", ".%f", " %H:%M:%S.%f", ":%S.%f"
    fractional = last if "%f" in last else last.replace("%S", "%S.%f")
    yield from (
        [*first, x] for x in (last, fractional, *(last + x for x in endings if "%d" in last))
    )
    yield from ([f"%Y-%m-%d{x}"] for x in endings if not first)


class _Spelling:
    """Reads a table's times as dates or exact numbers, and writes others in the same way."""

    def __init__(self, table: pd.DataFrame, selection: Selection, time_format: str | None) -> None:
        self._columns, self._tick = table[selection.time_columns], selection.unit.tick
        self._is_unix = clock.is_unix(self._columns, selection.unit)
        self._formats: list[str] = []
        kinds = [x.kind for x in self._columns.dtypes]
        self._is_native = kinds in (["M"], ["m"])
        if selection.times is not None and not self._is_native:
            self._formats = self._found_formats(selection.times, time_format)

    def _text(self, row: int) -> str:
        return " ".join(str(x).strip() for x in self._columns.iloc[[row]].astype(object).iloc[0])

    def _found_formats(self, times: np.ndarray, time_format: str | None) -> list[str]:
        """One for each column: the only ones that give the table's own intervals."""
        rows = np.unique(np.linspace(0, len(times) - 1, 50).astype(int)).tolist()
        texts, width = [self._text(x) for x in rows], self._columns.shape[1]
        packed = width == 1 and clock.packed_date(self._columns.iloc[:, 0])
        known = time_format or (packed[0] if packed else dates.iso_format(texts[0]))
        options = [x.split(" ", width - 1) for x in ([known] if known else dates.formats(texts[0]))]
        agreeing: dict[pd.Timestamp, list[str]] = {}
        for formats in (*options, *date_parts.formats(self._columns)):
            if len(formats) == width and not (moments := _parsed(texts, formats)).isna()[0]:
                if known:
                    return formats
                since = dates.seconds(pd.Series(pd.to_datetime(moments, utc=True)))
                if np.ptp(since - times[rows] * self._tick) < 1e-3:
                    agreeing.setdefault(moments[0], formats)
        return agreeing.popitem()[1] if len(agreeing) == 1 else []

    def number(self, row: int) -> Decimal | None:
        """A clock of plain numbers may have more digits than float64."""
        if self._formats or self._is_native or self._columns.shape[1] != 1:
            return None
        cell = str(numbers.plain(self._columns.iloc[[row], 0]).iloc[0]).strip()
        return Decimal(cell) if numbers.is_number(cell) else None

    def moment(self, row: int) -> pd.Timestamp | pd.Timedelta | None:
        """None where the clock holds no dates, or their spelling is in doubt."""
        if self._is_native:
            return self._columns.iloc[row, 0]
        if self._is_unix and (number := self.number(row)) is not None:
            return pd.Timestamp(int(number * round(self._tick * 1e9)), unit="ns")
        text = self._text(row)
        options = _finer(self._formats) if self._formats else ()
        return next((x for each in options if pd.notna(x := _parsed([text], each)[0])), None)

    def absolute(self, row: int) -> Decimal:
        """In ticks, with a date counted from 1970 in its own zone. In doubt, zero."""
        if (number := self.number(row)) is not None or (moment := self.moment(row)) is None:
            return number or Decimal(0)
        exact = moment.tz_localize(None) if isinstance(moment, pd.Timestamp) else moment
        return Decimal(int(exact.as_unit("us").asm8.astype(int))).scaleb(-6) / Decimal(self._tick)

    def offsets(self, row: int, moments: Sequence[pd.Timestamp]) -> list[Decimal]:
        start, tick = self.moment(row), Decimal(str(self._tick))
        return [Decimal((x - start) // pd.Timedelta(1, "us")).scaleb(-6) / tick for x in moments]

    def cells(self, row: int, offsets: Sequence[Decimal]) -> dict[Hashable, Sequence] | None:
        """The time at `row`, moved on by each offset in ticks. None if that cannot be spelled."""
        names = list(self._columns)
        if (number := self.number(row)) is not None:
            whole = number.as_tuple().exponent == 0 and all(x == int(x) for x in offsets)
            return {names[0]: [(int if whole else float)(number + x) for x in offsets]}
        if (start := self.moment(row)) is None:
            return None
        with contextlib.suppress(OverflowError, ValueError):
            steps = np.array([round(x * Decimal(self._tick) * 10**9) for x in offsets], int)
            moments = start + pd.to_timedelta(steps, "ns")
            if self._is_native:
                return {names[0]: list(moments)}
            for formats in _finer(self._formats):
                source = moments.to_period("Q") if "%q" in formats[0] else moments
                texts = [source.strftime(x) for x in formats]
                again = _parsed(list(map(" ".join, zip(*texts, strict=True))), formats)
                if (abs(again - moments) < pd.Timedelta(1, "us")).all():
                    plain = (len(names) > 1 and x.str.isdigit().all() for x in texts)
                    typed = (x.astype(int) if y else x for x, y in zip(texts, plain, strict=True))
                    return dict(zip(names, map(list, typed), strict=True))
        return None


def _keys(table: pd.DataFrame, selection: Selection, points: list[np.ndarray]) -> pd.DataFrame:
    firsts = np.repeat([rows[0] for rows in selection.series], [len(x) for x in points])
    return table[selection.group_columns].iloc[firsts].reset_index(drop=True)


def _month_starts(first: pd.Timestamp, months: int, count: int) -> list[pd.Timestamp]:
    """From `first` on, with multiples counted from January, so that 3 months give quarters."""
    back = (12 * first.year + first.month - 1) % months
    start = first.normalize().replace(day=1) - pd.DateOffset(months=back)
    return [start + pd.DateOffset(months=months * k) for k in range(count + 2)]


def regular(
    table: pd.DataFrame, selection: Selection, every: object, name: str, time_format: str | None
) -> Grid:
    """The multiples of `every` that lie within each series. `name` is the option's."""
    spelling, months = _Spelling(table, selection, time_format), months_in(every)
    step = Decimal(str(selection.unit.interval(every, name)))
    points, parts, total = list[np.ndarray](), list[dict | None](), 0
    for rows in selection.series:
        row = int(rows[0])
        span = len(rows) - 1 if selection.times is None else np.ptp(selection.times[rows])
        first = math.ceil((start := spelling.absolute(row)) / step) * step - start
        count = math.floor((span - float(first)) / float(step) + 1e-6) + 1
        if (total := total + count) > MAX_ROWS:
            raise ValueError(f"A row every {every} would make more than {MAX_ROWS:,} rows.")
        offsets = [first + step * k for k in range(count)]
        if months and isinstance(moment := spelling.moment(row), pd.Timestamp):
            starts = spelling.offsets(row, _month_starts(moment, months, count + 1))
            offsets = [x for x in starts if 0 <= x <= span]
        elif months and selection.unit.tick < MONTH:
            raise ValueError(
                f"{name} {every} needs dates; --time-format says how they are written."
            )
        points.append(np.array(offsets, float))
        parts += [spelling.cells(row, offsets)] if offsets else []
    if not parts:
        raise ValueError(f"No multiple of {every} lies within the table's times.")
    keys = _keys(table, selection, points)
    if None not in parts:
        spelled = pd.concat(map(pd.DataFrame, parts), ignore_index=True)
        if not (spelled := pd.concat([keys, spelled], axis=1)).duplicated().any():
            return Grid(spelled, points)
    return Grid(keys.assign(**{ELAPSED: np.concatenate(points)}), points)


def chosen(table: pd.DataFrame, selection: Selection, at: object) -> Grid:
    """The same times for every series."""
    names, times = selection.time_columns, pd.Series(at).reset_index(drop=True)
    if len(names) != 1 or table[name := names[0]].dtype.kind not in "iufMm":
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


def _months_apart(moments: list[pd.Timestamp]) -> int | None:
    """Where the dates keep about one day of the month, and are not merely so many days apart."""
    steps = np.diff([12 * x.year + x.month for x in moments]).tolist()
    spread, even = np.ptp([x.day for x in moments]), len(set(np.diff(np.array(moments)))) == 1
    keeps_day = not spread or all(x.is_month_end for x in moments) or (spread <= 4 and not even)
    return statistics.median_low(steps) if steps and min(steps) > 0 and keeps_day else None


def continued(
    table: pd.DataFrame, selection: Selection, count: int, period: object, time_format: str | None
) -> Iterator[tuple[pd.DataFrame, float]]:
    """For each series, `count` empty rows that follow it, and the ticks between them."""
    spelling = _Spelling(table, selection, time_format)
    for rows in selection.series:
        later, last = pd.DataFrame("", range(count), table.columns, object), int(rows[-1])
        for name in selection.group_columns:
            later[name] = table[name].iloc[last]
        if selection.times is None:
            yield later, math.nan
            continue
        step = clock.written_interval(selection.times[rows])
        step = step if period is None else Decimal(str(selection.unit.interval(period, "period")))
        offsets, steps = [step * k for k in range(1, count + 1)], range(1, count + 1)
        days = round(float(step) * selection.unit.tick / dates.DAY, 6)
        if days >= 1 and isinstance(end := spelling.moment(last), pd.Timestamp):
            earlier = map(spelling.moment, rows[-12:-1].tolist() if days >= 28 else ())
            recent = [*(x for x in earlier if x is not None), end]
            with contextlib.suppress(OverflowError, ValueError):  # pandas' dates end in 2262.
                if months := months_in(period) if period else _months_apart(recent):
                    ends = all(x.is_month_end for x in recent)
                    day = {"day": 31} if ends else {}
                    moments = [end + pd.DateOffset(months=months * k, **day) for k in steps]
                    offsets = spelling.offsets(last, moments)
                    step = Decimal(months * MONTH / selection.unit.tick)
                elif days % 1 == 0:  # The same hour on the wall, across a change to summer time.
                    moments = [end + pd.DateOffset(days=int(days) * k) for k in steps]
                    offsets = spelling.offsets(last, moments)
        for name, cells in (spelling.cells(last, offsets) or {}).items():
            later[name] = cells
        yield later, float(step)
