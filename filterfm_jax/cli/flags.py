"""Turns the flags' text into the library's settings."""

import csv
import math
import sys
from argparse import Namespace
from collections.abc import Callable, Hashable
from typing import TypeVar

from filterfm_jax.model import frames
from filterfm_jax.model.options import OPTIONS
from filterfm_jax.tables import clock
from filterfm_jax.tables.durations import SECONDS
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.layout import Spelling
from filterfm_jax.tables.selection import Choices

Value = TypeVar("Value")
_RADIANS = {"rad": 1.0, "deg": math.pi / 180}


def say(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr, flush=True)


def listed(*texts: str | None) -> list[str]:
    """Comma-separated lists, joined. A name with commas in it may be quoted, or given alone."""
    rows = csv.reader(filter(None, texts), skipinitialspace=True)
    return [item for row in rows for item in row]


def spelling(options: Namespace) -> Spelling:
    separator = "\t" if options.separator in ("tab", "\\t") else options.separator
    if separator is not None and len(separator) != 1:
        raise ValueError(f"--separator must be one character or 'tab', but is {separator!r}.")
    lines = options.header_line, options.data_line
    if any(x is not None and x < 1 for x in lines) or (all(lines) and lines[0] >= lines[1]):
        raise ValueError("--header-line and --data-line count from 1, and the header comes first.")
    try:
        "".encode(options.encoding)
    except LookupError as error:
        raise ValueError(f"--encoding names an unknown encoding, {options.encoding!r}.") from error
    return Spelling(
        options.encoding,
        separator,
        options.decimal,
        *lines,
        listed(options.names),
        ",".join(listed(options.table)) or None,
    )


def choices(options: Namespace) -> Choices:
    for name in ("time", "group"):
        if getattr(options, name) and getattr(options, f"no_{name}"):
            raise ValueError(f"--{name} and --no-{name} contradict each other.")
    if options.time_unit and not clock.tick_named(options.time_unit):
        raise ValueError(f"--time-unit must be like s, ms, min or h, but is {options.time_unit!r}.")
    return Choices(
        time=() if options.no_time else listed(options.time) or None,
        time_format=options.time_format,
        time_unit=options.time_unit,
        in_seconds=True,
        group=() if options.no_group else listed(*options.group or ()) or None,
        columns=listed(options.columns) or None,
        exclude=listed(options.exclude),
        inputs=listed(getattr(options, "inputs", None)),
        na_values=listed(*options.na_values or ()),
        sort=options.sort,
    )


def fields(options: Namespace) -> tuple[str, ...]:
    extras = (name for name in ("rate", "acceleration", "surprise") if getattr(options, name))
    return frames.fields_of(extras, hints(options))


def hints(options: Namespace) -> Hints:
    angles: dict[Hashable, float] = {}
    for item in listed(options.angles):
        name, _, unit = item.rpartition(":")
        if unit not in _RADIANS:
            raise ValueError(f"--angles needs each column's unit, as in {item}:deg or {item}:rad.")
        angles[name] = _RADIANS[unit]
    told = {
        name: _READERS[about["kind"]](given, f"--{name.replace('_', '-')}")
        for name, about in OPTIONS.items()
        if name != "angles" and (given := getattr(options, name, None))
    }
    if options.period is not None:
        SECONDS.interval(options.period, "--period")
    return Hints(
        noise_std=_by_name(options.noise_std, "--noise-std", float),
        angles=angles,
        period=options.period,
        rounded=True,
        told=told,
    )


def _groups(texts: list[str], flag: str) -> list[list[str]]:
    groups = [listed(text) for text in texts]
    if flag == "--quaternions" and any(len(names) != 4 for names in groups):
        raise ValueError("--quaternion takes four columns; repeat the flag for each rotation.")
    if any(len(names) < 2 for names in groups):
        raise ValueError(f"{flag} takes two or more columns; repeat the flag for each quantity.")
    return groups


def _by_name(text: str | None, flag: str, read: Callable[[str], Value]) -> Value | dict:
    """One value for all the columns, or a value by name."""
    items = [item.rpartition("=") for item in listed(text)]
    try:
        found = {name: read(value) for name, _, value in items}
    except ValueError as error:
        raise ValueError(f"{flag} must be a number, or NAME=NUMBER pairs.") from error
    if "" in found and len(items) > 1:
        raise ValueError(f"{flag} takes one number for all columns, or NAME=NUMBER pairs.")
    return found.get("", found)


def _bounds(text: str, flag: str) -> object:
    """One pair for all the columns, or a pair by name."""
    pairs = {}
    try:
        for name, _, limits in (item.rpartition("=") for item in listed(text)):
            least, most = (float(x) if x.strip() else None for x in limits.split(":"))
            pairs[name] = least, most
        if "" in pairs and len(pairs) > 1:
            raise ValueError("a pair with no name, among others")
    except ValueError as error:
        raise ValueError(f"{flag} must be like A=0:,B=0:100 or 0:1, but is {text!r}.") from error
    return pairs.get("", pairs)


_READERS: dict[str, Callable[..., object]] = {
    "switch": lambda given, flag: given,
    "share": lambda given, flag: given,
    "channels": lambda text, flag: listed(text),
    "groups": _groups,
    "bounds": _bounds,
    "speeds": lambda text, flag: _by_name(text, flag, float),
    "frequencies": lambda text, flag: _by_name(text, flag, str),
    "lines": lambda text, flag: listed(text),
}
