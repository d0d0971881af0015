"""A time that is spread over numeric columns: year, month and so on, or seconds and nanoseconds."""

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pandas as pd

from filterfm_jax.tables import conventions, dates, numbers
from filterfm_jax.tables.dates import Times

_LARGEST = {"year": 9999, "month": 12, "day": 31, "day of year": 366, "hour": 24, "minute": 59}
_SECONDS = {"hour": 3600, "minute": 60, "second": 1}
_CHAINS = (
    ("year", "month", "day", *_SECONDS),
    ("year", "day of year", *_SECONDS),
    ("year", "month", "day", "hour and minute", "second"),
    ("year", "day of year", "hour and minute", "second"),
    ("day of year", *_SECONDS),
    ("day of year", "hour and minute", "second"),
    tuple(_SECONDS),
)
_CODES = {"year": "%Y", "month": "%m", "day": "%d", "day of year": "%j", "hour": "%H"}
_CODES |= {"hour and minute": "%H%M", "minute": "%M", "second": "%S"}


def _values(column: pd.Series, part: str) -> Times:
    """A month may go by its name."""
    values, text = numbers.parse(column)
    if part == "month" and text.any():
        months = {name: n for n, name in enumerate(dates.MONTHS, 1)}
        return column.astype(str).str.strip().str[:3].str.lower().map(months).to_numpy(float)
    return values


def _fits(column: pd.Series, part: str) -> bool:
    values = _values(column, part)
    known = values[np.isfinite(values)]
    if part == "hour and minute":  # As in 1330.
        hours, minutes = np.divmod(known, 100)
        return len(known) > 0 and bool(
            ((hours >= 0) & (hours <= 24) & np.isin(minutes, range(60))).all()
        )
    whole = part in ("hour", "second", "day of year") or (known % 1 == 0).all()
    within = ((known >= 0) & (known <= _LARGEST.get(part, 61))).all()
    return bool(2 * len(known) > len(values) and whole and within)


def find(table: pd.DataFrame, free: Sequence[Hashable]) -> dict[str, Hashable]:
    """The longest run of parts, from the coarsest down, that the names and the values bear out."""
    spelled = {name: conventions.words(name).removesuffix(" rtm") for name in free}
    if "max" in spelled.values():
        spelled = {name: text for name, text in spelled.items() if text != "min"}
    best: dict[str, Hashable] = {}
    for chain in _CHAINS:
        found: dict[str, Hashable] = {}
        for part in chain:
            named = (n for n, x in spelled.items() if re.fullmatch(conventions.DATE_PARTS[part], x))
            fitting = [n for n in named if n not in found.values() and _fits(table[n], part)]
            if not fitting:
                break
            found[part] = fitting[0]
        best = max(best, found, key=len)
    if len(best) > 1:
        return best
    for first, second in itertools.pairwise(spelled):
        whole, fine = (
            pattern.fullmatch(spelled[name])
            for pattern, name in zip(conventions.EPOCH_PARTS, (first, second), strict=True)
        )
        if whole and fine and whole[1] == fine[1]:
            return {"second": first, "nanosecond": second}
    return {}


def unnamed(table: pd.DataFrame) -> dict[Hashable, str]:
    """Names for the fewest adjacent columns, starting with years, whose time rises evenly."""
    for first in range(min(table.shape[1], 4) if len(table) > 2 else 0):
        years = numbers.parse(table.iloc[:50, first])[0]
        for size in range(2, 7) if ((years >= 1900) & (years <= 2100)).all() else ():
            for chain in _CHAINS[:4]:
                parts = dict(zip(chain[:size], table.columns[first:], strict=False))
                if len(parts) == size and all(_fits(table[n], x) for x, n in parts.items()):
                    steps = np.diff(np.add(*joined(table, parts)))
                    if (steps > 0).all() and np.quantile(steps, 0.75) < 1.2 * steps.min():
                        return {n: x.replace(" and ", " ") for x, n in parts.items()}
    return {}


def formats(columns: pd.DataFrame) -> Iterator[list[str]]:
    """Those that may spell these columns, if each is a part of a date."""
    parts = {name: part for part, name in find(columns, list(columns)).items()}
    if "year" in parts.values() and len(parts) == columns.shape[1]:
        for month in ("%m", "%b", "%B"):
            yield [_CODES[parts[name]].replace("%m", month) for name in columns]


def joined(table: pd.DataFrame, parts: dict[str, Hashable]) -> tuple[Times, Times]:
    """Whole seconds since 1970 or since midnight, and the rest, which float64 could not add."""
    values = {part: _values(table[name], part) for part, name in parts.items()}
    total, ones = np.zeros(len(table)), np.ones(len(table))
    if "year" in values:
        days = dates.day_numbers(values["year"], values.get("month", ones), values.get("day", ones))
        total = 86_400 * days
    hours, minutes = np.divmod(values.get("hour and minute", 0 * ones), 100)
    total = total + 86_400 * (values.get("day of year", ones) - 1) + 3600 * hours + 60 * minutes
    for part, size in _SECONDS.items():
        total = total + size * values.get(part, 0)
    return np.floor(total), total % 1 + values.get("nanosecond", 0) / 1e9
