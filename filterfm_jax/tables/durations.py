"""Intervals and frequencies as people give them, such as "7D" or "50Hz", in a clock's own unit."""

import datetime
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from filterfm_jax.interface.arrays import is_traced

MONTH = 2_629_746
"""The seconds in a mean month of the calendar."""
_MONTHS = {"M|MS|mo|months?": 1, "Q|quarters?": 3, "[Yy]|years?": 12}
_HERTZ = {"Hz": 1.0, "kHz": 1e3, "MHz": 1e6}
_MOST_ALIASED = 20  # Cycles a row. A tone may drift by 5%, which is then a whole cycle.


def months_in(given: object) -> int | None:
    """The calendar months in a duration such as "3M" or "1Y". None for any other kind."""
    for names, size in _MONTHS.items():
        if found := re.fullmatch(rf"(\d{{0,6}}) ?(?:{names})", str(given).strip()):
            return int(found[1] or 1) * size
    return None


def seconds_in(given: object) -> float | None:
    """None for a plain number, and NaN for text that is no duration."""
    if isinstance(given, datetime.timedelta):
        given = np.timedelta64(getattr(given, "asm8", given))  # pandas also counts nanoseconds.
    if isinstance(given, np.timedelta64):
        return float(given / np.timedelta64(1, "s"))
    if hasattr(type(given), "nanos"):  # A pandas offset, such as an index's `freq`.
        given = given.freqstr  # type: ignore[attr-defined]
    if not isinstance(given, str) or not math.isnan(_number(given)):
        return None
    if (months := months_in(given)) is not None:
        return float(months * MONTH)
    import pandas as pd  # It is slow to import, and plain numbers do not need it.

    try:
        return pd.Timedelta(re.sub("^(?=[A-Za-z]+$)", "1", given)) / pd.Timedelta(1, "s")
    except (OverflowError, ValueError):
        return math.nan


def _number(given: object) -> float:
    try:
        return float(given)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return math.nan


def _tidy(number: float) -> float:
    """Without the error of a change of unit, since stored streams compare their options."""
    return float(f"{number:.14g}")


class Unit(NamedTuple):
    """How a clock counts. A tick is a difference of one between two of its times.

    Attributes:
        name: What rates and frequencies are per.
        tick: The seconds in a tick. One is assumed where nothing states it, and rows have NaN.
        per: The ticks in one `name`.
        plain: The ticks in an interval that is given as the plain number 1.
    """

    name: str = "unit of the clock"
    tick: float = 1.0
    per: float = 1.0
    plain: float = 1.0

    @classmethod
    def of_seconds(cls, tick: float = 1.0) -> "Unit":
        return cls("second", tick, _tidy(1 / tick))

    def in_ticks(self) -> "Unit":
        """With plain numbers and rates in the clock's own unit, as arrays have them."""
        return self if self.per == 1 else Unit(tick=self.tick)

    def with_period(self, period: object) -> "Unit":
        """A period gives rows that have no clock the unit of that period."""
        if period is None or not math.isnan(self.tick):
            return self
        return Unit("unit of the period") if seconds_in(period) is None else SECONDS

    def _ticks(self, seconds: float, given: object, name: str) -> float:
        if math.isnan(self.tick) and seconds > 0:
            raise ValueError(
                f"{name} is {given}, but there is no clock, so time counts in rows; "
                "give the time between rows as the period, such as 20ms."
            )
        return seconds / self.tick

    def interval(self, given: object, name: str) -> float:
        """A number or a duration, in ticks."""
        seconds = seconds_in(given)
        ticks = (
            _number(given) * self.plain if seconds is None else self._ticks(seconds, given, name)
        )
        if not 0 < ticks < math.inf:
            raise ValueError(
                f"{name} must be positive, as in 0.02, 20ms, 7D or 1M, but is {given!r}."
            )
        return ticks if seconds is None and self.plain == 1 else _tidy(ticks)

    def frequencies(self, given: object, name: str) -> object:
        """In cycles per tick. A duration is the length of one cycle."""
        if isinstance(given, Mapping):
            return {key: self.frequencies(x, name) for key, x in given.items()}
        if given is None or is_traced(given):
            return given
        if isinstance(given, list | tuple) or np.ndim(given):  # type: ignore[arg-type]
            return [self.frequencies(x, name) for x in given]  # type: ignore[attr-defined]
        hertz = re.fullmatch(r"([\d.eE+-]+) ?([kM]?Hz)", str(given))
        if hertz and _number(hertz[1]) > 0:
            seconds: float | None = 1 / (_number(hertz[1]) * _HERTZ[hertz[2]])
        elif (seconds := seconds_in(given)) is None:
            return self.per_tick(_number(given))
        if not (ticks := self._ticks(seconds or 0, given, name)) > 0:
            raise ValueError(f"{name} must be like 50, 50Hz or 7D, but is {given!r}.")
        return _tidy(1 / ticks)

    def per_tick(self, rate: float) -> float:
        return rate if self.per == 1 else _tidy(rate / self.per)

    def told(self, options: Mapping[str, object], interval: float = math.nan) -> dict:
        """The options with their frequencies per tick. One that can have no effect is refused.

        `interval` is the ticks between rows that are close together, where that is known.
        """
        rows = math.isnan(self.tick)
        found, interval = dict(options), 1 if rows else interval
        for name, most in (("bandwidth", 0.5), ("tones", 1 if rows else _MOST_ALIASED)):
            if name not in found:
                continue
            found[name] = given = self.frequencies(found[name], name)
            values = given.values() if isinstance(given, Mapping) else [given]
            numbers = () if is_traced(given) else np.ravel(np.array(list(values), float))
            for x in (x for x in numbers if 1.0001 * most < x * interval < math.inf):
                advice = (
                    "There is no clock: give the time between rows as the period, such as 20ms."
                    if rows
                    else "For a slower one, give the length of a cycle, such as 7D."
                )
                raise ValueError(
                    f"{name} is {x * self.per:.3g} cycles per {self.name}, which can have no "
                    f"effect, since the rows show at most {0.5 * self.per / interval:.3g}. {advice}"
                )
        return found


SECONDS = Unit.of_seconds()
ROWS = Unit("row", math.nan)


def short_interval(intervals: np.ndarray) -> float:
    """The interval that a tenth of the positive ones fall below. A few rows show none."""
    positive = intervals[intervals > 0]
    return float(np.quantile(positive, 0.1)) if positive.size >= 8 else math.nan
