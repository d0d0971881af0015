"""Reads a table one line at a time, for streams that cannot be looked through first."""

import csv
import dataclasses
import decimal
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float

from filterfm_jax.tables import clock, layout, numbers
from filterfm_jax.tables.files import Spelling
from filterfm_jax.tables.selection import Choices, Selection, select

Line = tuple[int, str]

_MOST_GARBLED_AT_START = 20


@dataclasses.dataclass(frozen=True)
class Row:
    """One line. It is not `placed` if it should have a time and has no usable one.

    `time` is an exact decimal, so that a restart finds the same interval as an unbroken run.
    """

    cells: list[str]
    values: Float[np.ndarray, "channels"]
    time: str | None
    dt: float | None
    placed: bool
    fault: str


def _fields(line: str, separator: str, width: int = 0) -> list[str]:
    """A separator that ends the line adds no field beyond `width`."""
    try:
        cells = layout.split([line], separator)[0]
    except csv.Error:
        return []
    return cells[:-1] if len(cells) > width and not cells[-1].strip() else cells


def _up_to_whole_row(lines: Iterator[Line], separator: str, width: int) -> list[Line]:
    """A sensor's first lines may be cut short, or hold units, and so cannot show the channels."""
    taken: list[Line] = []
    for line in itertools.islice(lines, _MOST_GARBLED_AT_START + 1):
        taken.append(line)
        cells = _fields(line[1], separator, width)
        valued = any(map(numbers.is_number, cells)) or any(map(numbers.is_missing, cells))
        if len(cells) == width and valued:
            return taken
    if not taken:
        raise ValueError("Standard input has a header but no rows.")
    raise ValueError(
        f"No line up to {taken[-1][0]} has a number among {width} field(s), as the first line "
        "leads one to expect; a live stream must start with its header or a row."
    )


def _up_to_second_row(lines: Iterator[Line], separator: str, width: int) -> Iterator[Line]:
    """Without a header the first row is answered at once, though it may have been cut short."""
    for count, line in enumerate(lines):
        found = len(_fields(line[1], separator, width))
        if found != width and count == _MOST_GARBLED_AT_START:
            raise ValueError(
                f"The first line has {width} field(s), but no line since has; line {line[0]} has "
                f"{found}. If the stream starts in mid-line, pipe it through `tail -n +2`."
            )
        yield line
        if found == width:
            return


@dataclasses.dataclass(frozen=True)
class RowReader:
    names: list[str]
    separator: str
    mark: str
    choices: Choices
    selection: Selection

    @classmethod
    def from_start(
        cls, lines: Iterator[Line], spelling: Spelling, choices: Choices
    ) -> tuple["RowReader", Iterator[Line]]:
        """Reads the header, if there is one, and up to the first whole row. Returns all rows."""
        first = next(lines, None)
        if first is None:
            raise ValueError("Standard input is empty.")
        separator = spelling.separator or next((s for s in "\t;|," if s in first[1]), None)
        separator = separator or (" " if all(map(numbers.is_number, first[1].split())) else ",")
        names = [name.strip() for name in _fields(first[1], separator)]
        if any(map(numbers.is_number, names)):
            width = len(layout.split([first[1]], separator)[0])
            names, taken = [f"column{index + 1}" for index in range(width)], [first]
            lines = itertools.chain(_up_to_second_row(lines, separator, width), lines)
        else:
            taken = _up_to_whole_row(lines, separator, len(names))
        cells = _fields(taken[-1][1], separator, len(names))
        mark = spelling.decimal or next(filter(None, map(numbers.evident_mark, cells)), ".")
        # A reading that is missing from the first row, or was asked for, may still come later.
        asked = choices.columns or choices.learned
        cells = [
            "0" if name in asked or numbers.is_missing(x) or x in choices.na_values else x
            for name, x in zip(names, cells, strict=True)
        ]
        cells = [numbers.respelled(cell, mark) for cell in cells]
        sample = pd.DataFrame([cells], columns=names, index=[taken[-1][0]], dtype=object)
        selection = select(sample, choices)
        stamp = sample[selection.time_columns[0]] if selection.time_columns else None
        if stamp is not None and choices.time_format is None:
            is_plain = numbers.is_number(stamp.iloc[0]) or re.match(r"\d{4}-", stamp.iloc[0])
            if not is_plain and not clock.holds_clock_times(stamp):
                raise ValueError(
                    f"A live stream needs --time-format for times like {stamp.iloc[0]!r}."
                )
        return cls(names, separator, mark, choices, selection), itertools.chain(taken, lines)

    def read(self, line: str, last_time: str | None) -> Row | None:
        """None for a repeated header, as a restarted sensor sends."""
        width = len(self.names)
        cells = _fields(line, self.separator, width)
        if [cell.strip() for cell in cells] == self.names:
            return None
        miscounted = len(cells) != width
        fault = f"has {len(cells)} fields, not {width}" if miscounted else ""
        cells = [numbers.respelled(cell, self.mark) for cell in (cells + [""] * width)[:width]]
        by_name = dict(zip(self.names, cells, strict=True))
        chosen = [by_name[str(name)] for name in self.selection.channels]
        values, text = numbers.parse(pd.Series(chosen, dtype=object), self.choices.na_values)
        if fault:
            values[:] = np.nan
        elif text.any():
            fault = f"holds {chosen[text.argmax()]!r}"
        if not self.selection.time_columns:
            return Row(cells, values, None, None, True, fault)

        now = self._time(
            " ".join(by_name[str(name)].strip() for name in self.selection.time_columns)
        )
        dt = None if now is None or last_time is None else float(now - decimal.Decimal(last_time))
        if now is None or miscounted:
            return Row(cells, values, last_time, None, False, fault or "has no readable time")
        if dt is not None and dt < 0:
            # The clock goes on from here, so that one wild time or a reset cannot end the stream.
            return Row(cells, values, str(now), None, False, "goes back in time")
        return Row(cells, values, str(now), dt, True, fault)

    def _time(self, text: str) -> decimal.Decimal | None:
        time_format = self.choices.time_format
        if time_format is None and numbers.is_number(text):
            number = decimal.Decimal(text) if numbers.evident_mark(text) != "," else None
            return number if number is not None and number.is_finite() else None
        if time_format is None and re.match(r"\d\d?:", text):
            text = f"2000-01-01 {text}"
        moment = pd.to_datetime(text, format=time_format or "ISO8601", errors="coerce", utc=True)
        return None if pd.isna(moment) else decimal.Decimal(moment.value).scaleb(-9)
