"""Finds the table in a text file or a sheet: its separator, its header and its first data row."""

import collections
import csv
import dataclasses
import re
from collections.abc import Sequence

from filterfm_jax.tables import numbers

SAMPLE_LINES = 400
_SEPARATORS = ("\t", ";", "|", ",", " ")
_UNIT = re.compile(
    r"[(\[].*[)\]]|[^a-z]*|(?:[munkµ]|milli|micro)?(?:[smgvaw]|hz|pa|sec|second|volt|amp|meter|metre)s?"
    r"|deg\w*|rad|bar|ppm|rpm|min|ts|rn|smp|avg|.*[°/%²].*",
    re.IGNORECASE,
)
_DATE = re.compile(r"\s*(?:\d{1,4}[-/.]\w{1,9}[-/.]\d{1,4}|\d{1,2}:\d\d)")

Row = Sequence[str]


@dataclasses.dataclass(frozen=True)
class Layout:
    """Column names, and the index of the first row of data."""

    names: list[str]
    first_row: int
    has_header: bool


def split(lines: Sequence[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.strip() for line in lines]
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def find_separator(lines: Sequence[str]) -> str:
    """The first candidate that cuts most of the later lines into several fields, some numeric."""
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    body = filled[len(filled) // 2 :]
    lone_column = len(filled) > 1 and "," not in filled[0] and not numbers.is_number(filled[0])
    if lone_column and all(numbers.is_number(x) or numbers.is_missing(x) for x in filled[1:]):
        return ";"  # One named column: any commas in it are decimal commas.
    for separator in _SEPARATORS:
        cut = [len(row) > 1 and any(map(numbers.is_number, row)) for row in split(body, separator)]
        if sum(cut) > len(body) / 2:
            return separator
    return max(",;\t", key="".join(filled).count)


def _is_value(cell: str) -> bool:
    return numbers.is_number(cell) or bool(_DATE.match(cell))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_missing_row(row: Row) -> bool:
    """A row of NaNs is data. A row of dashes under the header says that there are no units."""
    return all(map(numbers.is_missing, row)) and any(cell.strip(" -") for cell in row)


def find_layout(rows: Sequence[Row], header_row: int | None = None) -> Layout:
    """Skips titles above the header and units below it. `header_row` settles which is which."""
    filled = [row for row in rows if _filled(row)]
    if not filled:
        raise ValueError("The table is empty.")
    body = filled[len(filled) // 2 :]
    width = collections.Counter(map(len, body)).most_common(1)[0][0]
    columns = [[row[i] for row in body if i < len(row) and row[i].strip()] for i in range(width)]
    valued = [i for i, cells in enumerate(columns) if 2 * sum(map(_is_value, cells)) > len(cells)]
    used = sum(map(bool, columns))

    def is_data(row: Row) -> bool:
        cells = [row[i] for i in valued if i < len(row) and not numbers.is_missing(row[i])]
        numbered = len(row) > 1 and [cell.strip() for cell in row if cell.strip()] == [
            str(i) for i in range(_filled(row))
        ]
        if numbered and _filled(row) > 1 and row is filled[0]:
            return False  # pandas names columns 0, 1, 2.
        # A title such as "Rate,100" has a word where the data has a value.
        return len(row) > max(valued, default=0) - 1 and bool(cells) and all(map(_is_value, cells))

    start = 0 if header_row is None else header_row + 1
    first = next((i for i in range(start, len(rows)) if is_data(rows[i])), None)
    if first is None:
        raise ValueError("No rows of numbers were found.")

    above = [i for i in range(first) if _filled(rows[i]) >= max(used - 1, min(used, 2))]
    above = above or [i for i in range(first) if 2 * _filled(rows[i]) > used]
    if header_row is None:
        # Rows just above the first clean one may be units, or data with a bad or missing cell.
        while len(above) > 1 and _is_below_header(rows[above[-1]], rows[above[-2]]):
            above.pop()
        header_row = above[-1] if above else None
    if header_row is None:
        first = next((i for i in range(first) if _is_missing_row(rows[i])), first)
        return Layout([f"column{i + 1}" for i in range(width)], first, False)
    below = range(header_row + 1, first + 1)
    first = next(i for i in below if any(map(_is_value, rows[i])) or _is_missing_row(rows[i]))
    names = [cell.strip() for cell in rows[header_row]]
    if len(names) == width + 1 and names[0] == "#" and len(rows[first]) == width:
        names = names[1:]  # numpy.savetxt comments its header out.
    names[0] = re.sub(r"^#\s+(?=\S)", "", names[0])
    return Layout(names + [""] * (width - len(names)), first, True)


def _is_below_header(row: Row, previous: Row) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    if _filled(previous) < len(cells) or any(map(numbers.is_number, previous[1:2])) > (
        len(cells) > 2
    ):
        return False
    units = sum(bool(_UNIT.fullmatch(cell)) or numbers.is_missing(cell) for cell in cells)
    return 2 * units > len(cells) or 2 * sum(map(_is_value, cells)) >= len(cells)
