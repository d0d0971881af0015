"""Dates and times of day, written as text, as seconds from the earliest of them."""

import re
import shlex
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.tseries.api import guess_datetime_format

from filterfm_jax.tables import conventions

Times = Float[np.ndarray, "rows"]

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?i:{'|'.join(MONTHS)})"
_THREE_PARTS = rf"(\d{{1,4}})[-/.](\d{{1,2}}|{_MONTH})[-/.](\d{{1,4}})(?:[ T,]+(.*))?"
_FIELDS = {"%Y": r"(?:1[7-9]|2[01])\d\d", "%m": r"(?:0?[1-9]|1[0-2])", "%q": "[1-4]", "%b": _MONTH}
_FIELDS["%B"] = f"{_MONTH}[a-z]*"
_FIXED = {
    x: re.sub("%.", lambda code: _FIELDS.get(code[0], r"\d\d"), x)
    for x in (
        *("%Y-%m", "%Y/%m", "%YM%m", "%m/%Y", "%m-%Y", "%b %Y", "%B %Y", "%b-%Y", "%Y-%b", "%Y %b"),
        *("%YQ%q", "%Y-Q%q", "%Y Q%q"),
        *(f"%Y%m%d{mark}%H%M{rest}" for mark in ":T_ -" for rest in ("", "%S")),
    )
}
"""Formats of months, quarters and compact times, each with the pattern of its cells."""
DATE = "|".join(
    [_THREE_PARTS, rf"(?=.*\d.*\W\d\d)(?:.*[\W\d])?{_MONTH}[a-z]*\W.*", *_FIXED.values()]
)
CLOCK = (
    r"(?:\d+ days?,? |-)?\d{1,6}:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[APap][Mm])?"
    r"|\d{1,2}[:.]\d\d\.\d\d(?:[.,]\d+)?(?: ?[APap][Mm])?"
)
_CLOCK_PARTS = (
    r"^(?:(\d+) days?,? |(-))?(\d{1,6})[:.]([0-5]\d)(?:[:.]((?:[0-5]\d|60)(?:[.,]\d+)?))?"
    r" ?([APap][Mm])?$"
)
_ZONE = re.compile(
    r"(:\d\d(?:[.,]\d+)?(?: ?[AP]M)?) ?(?![AP]M\b)(?:(?:GMT|UTC)? ?([+-])(\d\d?):?(\d\d)?"
    r"(?: [A-Z]{2,5})?|([A-Z]{1,5}))(?: \(.*\))?(?= \d{4}$|$)"
)
_HOURS_EAST = {name: x for x, names in conventions.ZONES.items() for name in names.split()}
_ORDERS = {"day first": (2, 1, 0), "month first": (2, 0, 1), "year first": (0, 1, 2)}
DAY = 86_400


def in_numpy_types(table: pd.DataFrame) -> pd.DataFrame:
    """Arrow's dates and durations lack much of what pandas gives its own."""
    table = table.copy(deep=False)
    for index, kind in enumerate(table.dtypes):
        if isinstance(kind, pd.ArrowDtype) and kind.kind in "Mm":
            import pyarrow

            column = pyarrow.array(table.iloc[:, index]).to_pandas(date_as_object=False)
            table.isetitem(index, column.array)
    return table


def seconds(moments: pd.Series) -> Times:
    """pandas cannot subtract dates that lie over 292 years apart, so this counts their ticks."""
    zoned = getattr(moments.dt, "tz", None) is not None
    stamps = (moments.dt.tz_convert(None) if zoned else moments).to_numpy()
    known, per_second = (
        ~np.isnat(stamps),
        np.timedelta64(1, "s").astype(f"m8{stamps.dtype.str[3:]}"),
    )
    ticks = np.where(known, stamps.view(np.int64), 0)
    whole, part = np.divmod(ticks, int(per_second.astype(int)))
    first = np.flatnonzero(known)[ticks[known].argmin()] if known.any() else 0
    return np.where(
        known, whole - whole[first] + (part - part[first]) / per_second.astype(int), np.nan
    )


def day_numbers(year: Times, month: Times, day: Times) -> Times:
    """Days since 1970, or NaN for a date that does not exist. Two-digit years start at 1969."""
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)
    valid = (year >= 100) & (year < 10_000) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, 12 * (year - 1970) + month - 1, 0).astype(int).astype("M8[M]")
    start, end = (x.astype("M8[D]").astype(int) for x in (months, months + np.timedelta64(1, "M")))
    return np.where(valid & (day <= end - start), start + day - 1, np.nan)


def without_zone(cell: str) -> tuple[str, str | float]:
    """The local time, and its offset in seconds, or the zone's name if that is not known.

    dateutil would read GMT+0200 as two hours west, and drop CET.
    """
    zone = _ZONE.search(cell)
    if zone is None:
        return cell, 0.0
    before, sign, hours, minutes, name = zone.groups()
    local = cell[: zone.start()] + before + cell[zone.end() :]
    if name:
        return local, 3600.0 * _HOURS_EAST[name] if name in _HOURS_EAST else name
    return local, float(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes or 0))


def time_of_day(cells: pd.Series) -> Times:
    """It may be a duration of any length. An empty cell is midnight."""
    codes, distinct = pd.factorize(cells.fillna(""))
    texts = pd.Series(distinct, dtype=object)
    parts = texts.str.extract(_CLOCK_PARTS).fillna("")
    days, hours, minutes, rest = (
        np.array([float(x.replace(",", ".") or blank) for x in parts[index]])
        for index, blank in ((0, 0), (2, "nan"), (3, 0), (4, 0))
    )
    half = parts[5].str.lower().to_numpy()
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
    found = np.where(parts[1] == "-", -1, 1) * (days * DAY + hours * 3600 + minutes * 60 + rest)
    if (other := np.isnan(found)).any():
        moments = _parsed("2000-01-01 " + texts[other], "mixed")
        found[other] = (moments - pd.Timestamp("2000-01-01", tz="UTC")).dt.total_seconds()
    return found[codes]


def _parsed(cells: pd.Series, time_format: str) -> pd.Series:
    return pd.to_datetime(cells, format=time_format, errors="coerce", utc=True)


def fixed_format(cell: str) -> str | None:
    """What pandas needs to read a month, a quarter or a compact time."""
    found = next((x for x, pattern in _FIXED.items() if re.fullmatch(pattern, cell)), None)
    return "mixed" if found and re.search("%[qbB]", found) else found


def iso_format(cell: str) -> str | None:
    return guess_datetime_format(cell) if re.match(r"\d{4}-\d\d-\d\d", cell) else None


def formats(cell: str) -> list[str]:
    """Those that may spell a date, to be tried on its column."""
    found = [x for x, pattern in _FIXED.items() if re.fullmatch(pattern, cell)]
    if re.fullmatch(_THREE_PARTS, cell):
        return [_format_of(cell, order) for order in _ORDERS]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns where the day comes first.
        guess = guess_datetime_format(cell) if re.fullmatch(DATE, cell) else None
    return found or ([guess] if guess else [])


def without_zone_code(time_format: str) -> str:
    return re.sub(" ?%[Zz]", "", time_format)


def with_format(cells: pd.Series, time_format: str) -> Times:
    """A zone after the time is applied, whether or not the format has a %Z for it."""
    try:
        found = seconds(_parsed(cells, time_format))
        if not np.isnan(found).any():
            return found
        local, offsets = _local(cells)
        zoneless = _from_earliest(seconds(_parsed(local, without_zone_code(time_format))) - offsets)
        return zoneless if np.isnan(zoneless).sum() < np.isnan(found).sum() else found
    except (re.error, ValueError) as error:
        raise ValueError(f"--time-format {time_format!r} is not valid: {error}") from error


def read(cells: pd.Series, groups: np.ndarray) -> Times:
    """NaN marks a cell with no valid date. `groups` numbers each row's series."""
    if cells.str.match(r"\d{4}-\d\d-\d\d").all():
        found = seconds(_parsed(cells, "ISO8601"))
        if not np.isnan(found).any():
            return found
    if fixed := fixed_format(cells.iloc[0]):
        return seconds(_parsed(cells, fixed))
    cells, offsets = _local(cells)
    fields = cells.str.extract(f"^{_THREE_PARTS}$")
    if 2 * fields[0].notna().sum() <= len(cells):
        return _from_earliest(seconds(_parsed(cells, "mixed")) - offsets)
    within = time_of_day(fields[3]) - offsets
    readings = {
        order: _from_earliest(_from_earliest(days) * DAY + within) for order, days in _days(fields)
    }
    return _settle(readings, fields, groups, cells.iloc[0])


def _local(cells: pd.Series) -> tuple[pd.Series, Times | int]:
    """The cells without their zones, and those in seconds."""
    local, zones = zip(*map(without_zone, cells), strict=True)
    if (unknown := {x for x in zones if isinstance(x, str)}) and len(set(zones)) > 1:
        raise ValueError(
            f"The time zone changes, and {min(unknown)} is not one that is known; "
            "write offsets such as +02:00 in its place, or use --no-time."
        )
    return pd.Series(local, dtype=object), 0 if unknown else np.array(zones)


def _format_of(example: str, order: str) -> str:
    """The example's own marks, with a code for each of its fields."""
    pieces = re.split(r"(\d+|(?i:[ap]m$)|[A-Za-z]{3})", example)
    half, codes = pieces[-2].lower() in ("am", "pm"), ["", "", ""]
    year, month, day = _ORDERS[order]
    codes[year] = "%Y" if len(pieces[2 * year + 1]) > 2 else "%y"
    codes[month], codes[day] = "%m" if pieces[2 * month + 1].isdigit() else "%b", "%d"
    codes += ["%I" if half else "%H", "%M", "%S", "%f"][: max(len(pieces) // 2 - 3 - half, 0)]
    pieces[1 : 2 * (len(codes) + half) : 2] = codes + ["%p"] * half
    return "".join(pieces)


def _from_earliest(times: Times) -> Times:
    return times - np.fmin.reduce(times)


def _days(fields: pd.DataFrame) -> Iterator[tuple[str, Times]]:
    """The days under each order of day, month and year."""
    middle = fields[1].fillna("nan").astype(str).str.lower()
    months = middle.map(lambda x: MONTHS.index(x) + 1 if x in MONTHS else x)
    parts = np.array([fields[0], months, fields[2]], float)
    for label, order in _ORDERS.items():
        if label != "month first" or not middle.isin(MONTHS).any():
            yield label, day_numbers(*parts[list(order)])


def _settle(
    readings: dict[str, Times], fields: pd.DataFrame, groups: np.ndarray, example: str
) -> Times:
    """The only reading that is valid and runs one way, or the one that all such readings share."""

    def faults(times: Times) -> tuple[int, bool]:
        steps = pd.Series(times).groupby(groups).diff()
        return int(np.isnan(times).sum()), bool((steps < 0).any() and (steps > 0).any())

    fewest = min(map(faults, readings.values()))
    best = {label: times for label, times in readings.items() if faults(times) == fewest}
    first, *others = best.values()
    named = "month first" not in readings
    if named and others:
        # 01-Jan-24 is the usual order. It is doubted if it stretches the record, unless yearly.
        yearly = set(fields[0].dropna().astype(int)) <= {1, 30, 31} and fields[2].is_unique
        if yearly or np.fmax.reduce(first) <= np.fmax.reduce(others[0]):
            return first
    if any(not np.array_equal(first, other, equal_nan=True) for other in others):
        choices = (f"--time-format {shlex.quote(_format_of(example, x))} for {x}" for x in best)
        raise ValueError(
            f"Dates such as {example!r} could be {' or '.join(best)}; pass {', or '.join(choices)}."
        )
    return first
