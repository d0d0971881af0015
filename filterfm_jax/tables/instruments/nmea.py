"""A satellite receiver's NMEA sentences, as a row for each time of fix."""

import collections
import contextlib
import datetime
import re
from pathlib import Path

import pandas as pd

from filterfm_jax.tables import limits
from filterfm_jax.tables.instruments.contents import Contents, library
from filterfm_jax.tables.names import some

_SENTENCE = re.compile(r"\$[A-Z]{2}([A-Z]{3}),[^$*\s]*(\*[0-9A-Fa-f]{2})?")
_FIELDS = {"GGA": 14, "RMC": 11, "GLL": 6, "ZDA": 6}
"""The sentences that are read, and the fields in a whole one."""
_EXTRAS = {"altitude": "altitude [m]", "spd_over_grnd": "speed [kn]"}
_DAY = pd.Timedelta(1, "D")


def _row(sentence: str, kind: str) -> dict:
    fix = library("pynmea2").parse(sentence)
    row = {"time": fix.timestamp.replace(tzinfo=None).isoformat("milliseconds")}
    valid = fix.is_valid if kind == "GGA" else True
    if kind in ("RMC", "GLL"):
        # The library voids version 4.10's last field, V, which only says that integrity is unknown.
        valid = fix.status == "A" and "N" not in fix.data[_FIELDS[kind] :]
    if valid and isinstance(day := getattr(fix, "datestamp", None), datetime.date):
        row["date"] = day.isoformat()
    if valid and kind != "ZDA" and fix.lat and fix.lon:
        row |= {"latitude": fix.latitude, "longitude": fix.longitude}
        extras = {name: getattr(fix, k, None) for k, name in _EXTRAS.items()}
        row |= {name: float(x) for name, x in extras.items() if x is not None}  # type: ignore[misc]
    return row


def _dated(table: pd.DataFrame) -> pd.Series:
    """A row with no date takes one from the dated row, before or after it, that is nearer."""
    times = pd.to_timedelta(table["time"])
    known, own = pd.to_datetime(table["date"]) + times, times.where(table["date"].notna())
    since, until = (times - own.ffill()) % _DAY, (own.bfill() - times) % _DAY
    moments = (known.ffill() + since).where((since <= until) | until.isna(), known.bfill() - until)
    return moments.dt.strftime("%Y-%m-%d")


def nmea(path: Path) -> Contents:
    """A sentence may have other text around it, such as a logger's own time."""
    rows, others, broken = list[dict](), collections.Counter[str](), []
    with path.open(encoding="ascii", errors="replace") as file:
        for number, line in enumerate(limits.bounded_lines(file), 1):
            for found in _SENTENCE.finditer(line):
                kind, row = found[1], None
                if kind not in _FIELDS:
                    others[kind] += 1
                    continue
                with contextlib.suppress(ValueError, TypeError, AttributeError):
                    if found[2] or found[0].count(",") >= _FIELDS[kind]:
                        row = _row(found[0], kind)
                if row is None:
                    broken.append(number)
                elif rows and rows[-1]["time"] == row["time"]:
                    rows[-1] |= row
                else:
                    rows.append(row)
                    limits.check_size(len(rows), 6)
    names = ["date", "time", "latitude", "longitude", *_EXTRAS.values()]
    table = pd.DataFrame(rows, columns=names).dropna(axis=1, how="all")
    if "date" in table:
        table["date"] = _dated(table)
    left_out = {"all else on the lines of the fixes": 0.0}
    if others:
        left_out[f"sentences of the kinds {some(others)}"] = 0
    if broken:
        what = f"the sentences on line(s) {some(broken)} (cut, garbled or with no time)"
        left_out[what] = len(broken)
    return Contents({"fixes": table.copy} if "latitude" in table else {}, left_out)
