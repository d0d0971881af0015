"""A clock that a file states apart from its table, as a rate or as a start and a step."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from filterfm_jax.tables import clock, conventions, numbers, omissions, roles

TIME = "time [s]"
CLOCK = "stated clock"
"""The key under which a table keeps a `Stated`, in `attrs`."""
_VALUE = re.compile(r"\s*([-+]?[\d.,]*\d(?:[eE][-+]?\d{1,3})?)\s*([^\W\d]*|\w+/s)\s*")
_HERTZ = {"": 1, "hz": 1, "khz": 1e3, "mhz": 1e6, "fps": 1, "sps": 1, "1/s": 1, "s/s": 1}


class Stated(NamedTuple):
    """In seconds, and from the moment `began` if there is one. A step of zero is in doubt."""

    start: float
    step: float
    began: pd.Timestamp | None = None


def settings_in(rows: Sequence[Sequence[str]]) -> dict[str, str]:
    """A value may follow its label in the same cell, in the next one or in the one below."""
    found: dict[str, str] = {}
    for row, below in itertools.zip_longest(rows, rows[1:], fillvalue=()):
        for index, cell in enumerate(row):
            label, *own = re.split("[=:]", cell[:200], maxsplit=1)
            texts = (*own, *row[index + 1 : index + 2], *below[index : index + 1])
            if text := next(filter(_VALUE.fullmatch, texts), None):
                found[label] = text
    return found


def may_state_a_clock(name: str) -> bool:
    patterns = conventions.RATE_NAME, conventions.STEP_NAME, conventions.START_NAME
    return any(x.search(conventions.words(name)) for x in patterns)


def stated(settings: Mapping[str, str]) -> Stated | None:
    """The order of the settings does not matter, and a bare `rate` counts only if it is alone."""
    start, steps = 0.0, {}
    for label, text in settings.items():
        name, own = re.fullmatch(
            r"(.*?)(?: ([km]?hz|[mun]?s|sec))?", conventions.words(label)
        ).groups()  # type: ignore[union-attr]
        if not (found := _VALUE.fullmatch(text)) or not numbers.is_number(found[1]):
            continue
        mark = numbers.evident_mark(found[1]) or "." * ("," not in found[1])
        value = float(numbers.respelled(found[1], mark)) if mark else math.nan
        unit = found[2] or own or "".join(re.findall(r"[(\[]([\w/]+)[)\]]", label)[:1])
        tick = clock.tick_named(unit or "s")
        if tick and conventions.START_NAME.fullmatch(name):
            start = value * tick
        elif tick and value > 0 and conventions.STEP_NAME.fullmatch(name):
            steps[name] = value * tick
        elif unit.lower() in _HERTZ and value > 0 and conventions.RATE_NAME.fullmatch(name):
            steps[name] = 1 / (value * _HERTZ[unit.lower()])
    if len(steps) > 1:
        steps.pop("rate", None)
    if not steps:
        return None
    by_rate = [x for name, x in steps.items() if conventions.RATE_NAME.fullmatch(name)]
    agree = max(steps.values()) < 1.02 * min(steps.values())
    return Stated(start, min(by_rate or steps.values()) * agree)


def without_start(table: pd.DataFrame, has_header: bool) -> pd.DataFrame:
    """Takes off the Unix time and the rate that wristbands write above each column of readings.

    Other first numbers that look like settings are refused.
    """
    if len(table) < 4:
        return table
    top = table.iloc[:1000, :8]
    values = np.stack([numbers.parse(column)[0] for _, column in top.items()], axis=1)
    first, least, most = values[0], np.fmin.reduce(values[2:]), np.fmax.reduce(values[2:])
    starts = [
        clock.unix_tick(x) and x > 1e3 * y > 0
        for x, y in zip(first[:, None], np.fmax(most, -least), strict=True)
    ]
    alike = len({str(x).strip().partition(".")[2] for x in top.iloc[:2].to_numpy().ravel()}) == 1
    if all(starts) and alike and "." in top.iloc[1, 0] and values[1].min() == values[1].max() > 0:
        what = f"lines {table.index[0]} and {table.index[1]} (a start time, and a rate in Hz)"
        table = omissions.added(table[2:].copy(), {what: 0})
        table.attrs[CLOCK] = Stated(first[0] * (clock.unix_tick(first) or 1), 1 / values[1, 0])
        return table
    with np.errstate(invalid="ignore", over="ignore"):  # A cell may hold an infinity.
        apart = (first % 1 == 0) & (first > 0) & (first > most + 5 * (most - least))
    apart &= most > least
    if any(starts) or (apart.all() and len(top) > 20 and not has_header):
        lines = " or ".join(f"--data-line {x}" for x in table.index[[1, 2, 0]])
        raise ValueError(
            f"line {table.index[0]} is far from the rows below it, as a start time or a rate is; "
            f"to say where the readings begin, pass {lines}."
        )
    return table


def with_clock(table: pd.DataFrame) -> pd.DataFrame:
    """Adds the stated clock if the table has none. A frame number that skips shows lost rows."""
    if not table.attrs.get(CLOCK) or TIME in table:
        return table
    (start, step, began), counts = table.attrs[CLOCK], np.arange(len(table), dtype=float)
    if own := roles.find_clock(table, list(table)):
        # The rate shows what a bare clock counts in, unless it is 1, as programs have by default.
        usual = clock.usual_interval(numbers.parse(table[own[0]])[0]) or math.inf
        for unit in ("s", "ms", "us", "ns") if step != 1 else ():
            if math.isclose(usual * (clock.tick_named(unit) or 0), step, rel_tol=0.05):
                table.attrs[numbers.UNITS] = {own[0]: unit} | table.attrs.get(numbers.UNITS, {})
        return table
    if not step:
        return omissions.added(table, {"the stated rates (they disagree; pass --period)": 0})
    first, firsts = table.columns[0], numbers.parse(table.iloc[:, 0])[0]
    if re.fullmatch(r"column\d+", first) and np.allclose(np.diff(firsts), step, 0.1, 0):
        return table.rename(columns={first: TIME})
    if conventions.COUNTER_NAME.fullmatch(conventions.words(first)) and (np.diff(firsts) > 0).all():
        counts = firsts - firsts[0]
    seconds = start + counts / float(f"{1 / step:.15g}")
    if began is not None:
        table.insert(0, "time", began + pd.to_timedelta(np.round(1e9 * seconds), "ns"))
    elif mark := table.attrs.get(numbers.MARK):
        table.insert(0, TIME, np.array([f"{x:.15g}".replace(".", mark) for x in seconds], object))
    else:
        table.insert(0, TIME, seconds)
    return table
