"""Reads a table one line at a time, for streams that cannot be looked through first."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Hashable, Iterator
from decimal import Decimal

import numpy as np
import pandas as pd
from jaxtyping import Float

from filterfm_jax.tables import (
    conventions,
    keyed,
    layout,
    limits,
    numbers,
    stamps,
)
from filterfm_jax.tables.layout import Spelling
from filterfm_jax.tables.names import flag, matches
from filterfm_jax.tables.selection import Choices, Selection, missing_marks, select

Line = tuple[int, str]

_MOST_GARBLED_AT_START = 20


@dataclasses.dataclass(frozen=True)
class Row:
    """One line. `time` is None if the stream has no clock, or the line no usable time.

    `values` are the readings, and then the inputs.
    """

    cells: list[str]
    values: Float[np.ndarray, "values"]
    time: Decimal | None
    fault: str


def _fields(line: str, separator: str, width: int = 0) -> list[str]:
    """A separator that ends the line adds no field beyond `width`."""
    try:
        cells = layout.split([line.rstrip("\r\n")], separator)[0]
    except csv.Error:
        return []
    return cells[:-1] if len(cells) > max(width, 1) and not cells[-1].strip() else cells


def _up_to_whole_row(lines: Iterator[Line], separator: str, width: int) -> list[Line]:
    """A sensor's first lines may be cut short, or hold units, and so cannot show the channels."""
    taken: list[Line] = []
    for line in itertools.islice(lines, _MOST_GARBLED_AT_START + 1):
        taken.append(line)
        cells = _fields(line[1], separator, width)
        valued = any(
            numbers.is_number(x) or numbers.is_missing(x) or numbers.quantity(x) for x in cells
        )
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


def _delimited_start(
    first: Line, lines: Iterator[Line], spelling: Spelling
) -> tuple[str, list[str], list[Line], Iterator[Line]]:
    """The separator, the names, the rows up to the first whole one, and the rest."""
    separator = spelling.separator or next((s for s in "\t;|," if s in first[1]), None)
    separator = separator or (" " if all(map(numbers.is_number, first[1].split())) else ",")
    names = [name.strip() for name in _fields(first[1], separator)]
    limits.check_size(0, len(names))
    if not any(map(numbers.is_number, names)):
        names = list(spelling.names or names)
        return separator, names, _up_to_whole_row(lines, separator, len(names)), lines
    width = len(layout.split([first[1]], separator)[0])
    rest = itertools.chain(_up_to_second_row(lines, separator, width), lines)
    return (
        separator,
        [*spelling.names, *(f"column{n + 1}" for n in range(len(spelling.names), width))][:width],
        [first],
        rest,
    )


@dataclasses.dataclass(frozen=True)
class RowReader:
    """`separator` is None where each line names its own cells. `first` is the first whole row."""

    names: list[str]
    separator: str | None
    mark: str
    choices: Choices
    selection: Selection
    first: dict[str, str]

    @classmethod
    def from_start(
        cls, lines: Iterator[Line], spelling: Spelling, choices: Choices
    ) -> tuple["RowReader", Iterator[Line]]:
        """Reads the header, if there is one, and up to the first whole row. Returns all rows."""
        line = next(lines, None)
        if line is None:
            raise ValueError("Standard input is empty.")
        separator, taken = None, [line]
        if not (first := keyed.cells_of(line[1])):
            separator, names, taken, lines = _delimited_start(line, lines, spelling)
            cells = _fields(taken[-1][1], separator, len(names))
            if len(first := dict(zip(names, cells, strict=True))) < len(names):
                raise ValueError("Two columns of the stream have the same name.")
        names = list(first)
        mark = spelling.decimal or next(
            filter(None, map(numbers.evident_mark, first.values())), "."
        )
        # A reading that is missing from the first row, or was asked for, may still come later.
        named = *(choices.columns or choices.learned), *choices.inputs
        asked = [x for name in named for x in matches(names, name)]

        def stand_in(name: str, cell: str) -> str:
            # M alone is as often a label.
            word = cell.strip() != "M" and conventions.NO_READING.fullmatch(cell.strip())
            absent = word or numbers.is_missing(cell)
            return (
                "0"
                if name in asked or absent or cell in missing_marks(choices.na_values, name)
                else cell
            )

        cells = [numbers.respelled(stand_in(*item), mark) for item in first.items()]
        sample = pd.DataFrame([cells], columns=names, index=[taken[-1][0]], dtype=object)
        reader = cls(names, separator, mark, choices, select(sample, choices), first)
        columns = reader.selection.time_columns
        if columns and reader._time(dict(zip(names, cells, strict=True))) is None:
            stamp = sample[columns[0]].iloc[0]
            raise ValueError(f"A live stream needs --time-format for times like {stamp!r}.")
        return reader, itertools.chain(taken, lines)

    def read(self, line: str) -> Row | None:
        """None for a repeated header, as a restarted sensor sends."""
        width = len(self.names)
        if self.separator is None:
            found = keyed.cells_of(line)
            cells = [(found or {}).get(name, "") for name in self.names]
            # A row of the output is one line, so that a torn one can be cut off.
            cells = [cell.replace("\r", "\\r").replace("\n", "\\n") for cell in cells]
            new = [name for name in found or () if name not in self.first]
            row = self.parse(cells, "" if found else "is garbled")
            fault = f"has {new[0]!r}, which the first line lacked" if new else row.fault
            return dataclasses.replace(row, fault=fault)
        cells = _fields(line, self.separator, width)
        if [cell.strip() for cell in cells] == self.names:
            return None
        fault = f"has {len(cells)} fields, not {width}" if len(cells) != width else ""
        return self.parse((cells + [""] * width)[:width], fault, self.mark)

    def parse(self, cells: list[str], fault: str = "", mark: str = ".") -> Row:
        """A row with a `fault` has neither readings nor a time."""
        by_name, selection = dict(zip(self.names, cells, strict=True)), self.selection
        valued = [*selection.channels, *selection.input_columns]
        used = {*valued, *selection.time_columns}
        for name in self.names if mark == "," else map(str, used):
            by_name[name] = numbers.respelled(by_name[name], mark)
        chosen = [by_name[str(name)] for name in valued]
        values, text = self._values(valued, chosen)
        cells = list(by_name.values())
        if fault:
            return Row(cells, values * np.nan, None, fault)
        self._require_one_series(by_name)
        if text.any():
            word = chosen[text.argmax()].strip()[:80]
            fault = f"holds {word!r} ({flag('na-values', [word])} would accept it)"
        now = self._time(by_name) if selection.time_columns else None
        if selection.time_columns and now is None:
            fault = fault or "has no readable time"
        return Row(cells, values, now, fault)

    def _values(self, names: list[Hashable], cells: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """A cell with a unit is read beside the first row's, which sets the column's unit."""
        marks = self.choices.na_values
        firsts = [self.first[str(name)] for name in names]
        if not any("=" in x for x in marks) and not any(map(numbers.quantity, (*firsts, *cells))):
            return numbers.parse(pd.Series(cells, dtype=object), marks)
        found = [
            numbers.parse(pd.Series([first, cell], dtype=object), missing_marks(marks, name))
            for name, first, cell in zip(names, firsts, cells, strict=True)
        ]
        return np.array([x[0][1] for x in found]), np.array([x[1][1] for x in found])

    @property
    def tells_time_of_day(self) -> bool:
        stamp = " ".join(self.first[str(name)].strip() for name in self.selection.time_columns)
        return bool(re.fullmatch(r"(?:[01]?\d|2[0-3]):\d\d:\d\d\S*(?: [APap][Mm])?", stamp))

    def _require_one_series(self, by_name: dict[str, str]) -> None:
        for name in map(str, self.selection.left_alone if self.choices.group is None else ()):
            changed = by_name[name] not in ("", self.first[name])
            if changed and conventions.SERIES_NAME.fullmatch(conventions.words(name)):
                raise ValueError(
                    f"The stream holds several series, told apart by {name!r}: pass "
                    f"{flag('group', [name])} (or --no-group, if it is one series)."
                )

    def _time(self, by_name: dict[str, str]) -> Decimal | None:
        columns = self.selection.time_columns
        cells = {name: by_name[str(name)].strip() for name in columns}
        return stamps.of_cells(cells, self.first[str(columns[0])], self.choices.time_format)
