"""Turns the flags' text into the library's settings."""

import csv
import math
import sys
from argparse import Namespace
from collections.abc import Hashable

import pandas as pd

from filterfm_jax.tables import numbers
from filterfm_jax.tables.delimited import Spelling
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.selection import Choices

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
    if options.header_line is not None and options.header_line < 1:
        raise ValueError("--header-line counts from 1.")
    try:
        "".encode(options.encoding)
    except LookupError as error:
        raise ValueError(f"--encoding names an unknown encoding, {options.encoding!r}.") from error
    return Spelling(options.encoding, separator, options.decimal, options.header_line)


def choices(options: Namespace) -> Choices:
    for name in ("time", "group"):
        if getattr(options, name) and getattr(options, f"no_{name}"):
            raise ValueError(f"--{name} and --no-{name} contradict each other.")
    return Choices(
        time=() if options.no_time else listed(options.time) or None,
        time_format=options.time_format,
        group=() if options.no_group else listed(*options.group or ()) or None,
        columns=listed(options.columns) or None,
        exclude=listed(options.exclude),
        na_values=listed(*options.na_values or ()),
        sort=options.sort,
    )


def fields(options: Namespace) -> tuple[str, ...]:
    return (
        "value",
        "lower",
        "upper",
        *(name for name in ("rate", "surprise") if getattr(options, name)),
    )


def hints(options: Namespace) -> Hints:
    angles: dict[Hashable, float] = {}
    for item in listed(options.angles):
        name, _, unit = item.rpartition(":")
        if unit not in _RADIANS:
            raise ValueError(f"--angles needs each column's unit, as in {item}:deg or {item}:rad.")
        angles[name] = _RADIANS[unit]
    items = [item.rpartition("=") for item in listed(options.noise_std)]
    try:
        noise: dict[Hashable, float] = {name: float(value) for name, _, value in items}
    except ValueError as error:
        raise ValueError("--noise-std must be a number, or NAME=NUMBER pairs.") from error
    if "" in noise and len(items) > 1:
        raise ValueError("--noise-std takes one number for all columns, or NAME=NUMBER pairs.")
    quaternions = [listed(text) for text in options.quaternion or ()]
    if any(len(names) != 4 for names in quaternions):
        raise ValueError("--quaternion takes four columns; repeat the flag for each rotation.")
    period = None if options.period is None else _period(options.period)
    return Hints(
        noise_std=noise.get("", noise), angles=angles, quaternions=quaternions, period=period
    )


def _period(text: str) -> float:
    """A number, or a duration in seconds."""
    try:
        period = float(text) if numbers.is_number(text) else pd.Timedelta(text) / pd.Timedelta("1s")
    except (OverflowError, ValueError):
        period = math.nan
    if not 0 < period < math.inf:
        raise ValueError(f"--period must be positive, as in 0.02, 20ms or 5min, but is {text!r}.")
    return period
