"""Turns the flags' text into the library's settings."""

import csv
import math
import sys
from argparse import Namespace
from collections.abc import Hashable

from filterfm_jax.model.frames import BASIC_FIELDS, Hints
from filterfm_jax.tables.files import Spelling
from filterfm_jax.tables.selection import Choices

_RADIANS = {"rad": 1.0, "deg": math.pi / 180}


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def listed(text: str | None) -> list[str]:
    """A comma-separated list. A name with commas in it may be quoted, or given alone."""
    if not text:
        return []
    return next(csv.reader([text], skipinitialspace=True))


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
    if options.time and options.no_time:
        raise ValueError("--time and --no-time contradict each other.")
    return Choices(
        time=() if options.no_time else listed(options.time) or None,
        time_format=options.time_format,
        group=listed(options.group),
        columns=listed(options.columns) or None,
        exclude=listed(options.exclude),
        na_values=listed(options.na_values),
        sort=options.sort,
    )


def fields(options: Namespace) -> tuple[str, ...]:
    return BASIC_FIELDS + tuple(name for name in ("rate", "surprise") if getattr(options, name))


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
    return Hints(noise_std=noise.get("", noise), angles=angles)
