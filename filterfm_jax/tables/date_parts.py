"""A time that is spread over numeric columns: year, month and so on, or seconds and nanoseconds."""

import itertools
import re
from collections.abc import Hashable, Sequence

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


def _fits(column: pd.Series, part: str) -> bool:
    values = numbers.parse(column)[0]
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
    spelled = {name: conventions.words(name) for name in free}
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


def joined(table: pd.DataFrame, parts: dict[str, Hashable]) -> tuple[Times, Times]:
    """Whole seconds since 1970 or since midnight, and the rest, which float64 could not add."""
    values = {part: numbers.parse(table[name])[0] for part, name in parts.items()}
    total, ones = np.zeros(len(table)), np.ones(len(table))
    if "year" in values:
        days = dates.day_numbers(values["year"], values.get("month", ones), values.get("day", ones))
        total = 86_400 * days
    hours, minutes = np.divmod(values.get("hour and minute", 0 * ones), 100)
    total = total + 86_400 * (values.get("day of year", ones) - 1) + 3600 * hours + 60 * minutes
    for part, size in _SECONDS.items():
        total = total + size * values.get(part, 0)
    return np.floor(total), total % 1 + values.get("nanosecond", 0) / 1e9
