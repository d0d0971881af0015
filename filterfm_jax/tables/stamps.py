"""Times that mean the same in every piece of a log, and whose differences are exact."""

import math
import re
from collections.abc import Hashable, Mapping
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from filterfm_jax.tables import clock, date_parts, dates, numbers

_LARGEST_TIME = Decimal("1e30")
_LARGEST_WHOLE = 2**62


class Stamps(NamedTuple):
    """Each time is `whole + part`, in seconds or the clock's own unit."""

    whole: Int[np.ndarray, "rows"]
    part: Float[np.ndarray, "rows"]

    def text(self, row: int | np.integer) -> str:
        return str(int(self.whole[row]) + Decimal(repr(float(self.part[row]))))

    def intervals(self, rows: np.ndarray, last: str | None) -> Float[np.ndarray, "_"]:
        """Before each of those rows. The first is counted from the time `last`, or is NaN."""
        whole, part = self.whole[rows], self.part[rows]
        found = np.full(len(rows), np.nan)
        found[1:] = (whole[1:] - whole[:-1]) + (part[1:] - part[:-1])
        if last is not None:
            found[:1] = self.since(rows[:1], last)
        return found

    def since(self, rows: np.ndarray, last: str) -> Float[np.ndarray, "_"]:
        whole, part = divmod(Decimal(last), 1)
        return (self.whole[rows] - int(whole)) + (self.part[rows] - float(part))


def of_cells(cells: Mapping[Hashable, str], first: str, time_format: str | None) -> Decimal | None:
    """One row's time, or None if it is in doubt. `first` is an earlier row's first cell."""
    text = " ".join(cells.values())[:100]
    unit, offset = 1, Decimal(0)
    if time_format is None and numbers.is_number(text) and len(cells) == 1:
        dated = clock.packed_date(pd.Series([first]))
        if dated is None:
            number = Decimal(text) if re.fullmatch(r"[-+\d.]+(?:[eE].{1,4})?", text) else None
            return number if number is not None and abs(number) < _LARGEST_TIME else None
        time_format, unit = dated
    if time_format is None and all(map(numbers.is_number, cells.values())):
        table = pd.DataFrame([cells])
        if len(parts := date_parts.find(table, list(cells))) < len(cells):
            return None
        whole, rest = (float(x[0]) for x in date_parts.joined(table, parts))
        return Decimal(whole) + Decimal(f"{rest:.9f}") if abs(whole + rest) < 1e30 else None
    if time_format is None and re.fullmatch(dates.CLOCK, text):
        stopwatch = re.fullmatch(r"\d+:\d\d\.\d+", text)
        found = dates.time_of_day(pd.Series(["0:" + text if stopwatch else text]))[0]
        # Stored streams count a time of day from the first midnight of 2000.
        return Decimal(f"{found:.9f}") + 946_684_800 if np.isfinite(found) else None
    time_format = time_format or dates.fixed_format(text)
    if time_format is None or "%z" not in time_format:
        text, zone = dates.without_zone(text)
        offset = Decimal(0 if isinstance(zone, str) else zone)
        time_format = time_format and dates.without_zone_code(time_format)
    if time_format is None:
        # Only a month's name beside a whole year leaves no doubt about the order.
        named = re.search("[a-z]{2}", text) and re.search(r"\b\d{4}\b", text)
        time_format = "mixed" if named and re.fullmatch(dates.DATE, text) else "ISO8601"
    moment = pd.to_datetime(text, format=time_format, errors="coerce", utc=True)
    if pd.isna(moment) or not 1678 <= moment.year < 2262:
        return None
    return (Decimal(moment.value).scaleb(-9) - offset) / unit


def of_table(columns: pd.DataFrame, times: dates.Times, time_format: str | None) -> Stamps:
    """`times` are those columns as `clock.read_times` has them, from some origin of their own."""
    column = columns.iloc[:, 0]
    alone = columns.shape[1] == 1 and time_format is None
    if alone and column.dtype.kind in "Mm":
        zoned = getattr(column.dt, "tz", None) is not None
        moments = (column.dt.tz_convert(None) if zoned else column).to_numpy()
        second = int(np.timedelta64(1, "s").astype(f"m8{moments.dtype.str[3:]}").astype(int))
        whole = (ticks := moments.view(np.int64)) // second
        whole += (ticks < 0) & (ticks % second > 0)  # Towards zero, as `Decimal` divides.
        return Stamps(whole, (ticks - whole * second) / second)
    plain = alone and numbers.is_number(str(column.iloc[0])) and not clock.packed_date(column)
    if plain and column.dtype.kind in "iu":
        return Stamps(column.to_numpy(np.int64), np.zeros(len(column)))
    cells = {k: str(numbers.plain(x.iloc[:1]).iloc[0]).strip() for k, x in columns.items()}
    first = of_cells(cells, cells[column.name], time_format)
    if first is None or abs(first) > _LARGEST_WHOLE or np.abs(times).max() > _LARGEST_WHOLE:
        raise ValueError(
            f"A log in pieces needs --time-format for times like {' '.join(cells.values())!r}."
        )
    if alone and clock.holds_clock_times(column):
        raise ValueError(f"Column {column.name!r} has no dates, so pieces cannot be put in order.")
    if plain and float(first) == times[0]:
        part, whole = np.modf(times)
        return Stamps(whole.astype(np.int64), part)
    # Rounding undoes the error that came with this piece's own origin.
    per_unit = 10 ** (9 if np.abs(times).max() < 1e6 else 6)
    ticks = np.round(((since := times - times[0]) % 1 + float(first % 1)) * per_unit)
    carried, part = np.divmod(ticks.astype(np.int64), per_unit)
    whole = math.trunc(first) + np.floor(since).astype(np.int64) + carried
    below = (whole < 0) & (part > 0)
    return Stamps(whole + below, (part - below * per_unit) / per_unit)
