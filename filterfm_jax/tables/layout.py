"""Finds the table in a text file or a sheet: its separator, its header and its first data row."""

import collections
import csv
import dataclasses
import itertools
import re
from _csv import Reader
from collections.abc import Sequence

from filterfm_jax.tables import conventions, dates, headers, limits, numbers
from filterfm_jax.tables.names import flag

SAMPLE_LINES = 400
_SAMPLE_CELLS = 200_000
_SAMPLE_WIDTH = 20_000  # Characters. Cut at the wrong separator, a wide line is one huge field.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_DATE = re.compile(r"\s*(?:\d{1,4}[-/.]\w{1,9}[-/.]\d{1,4}|\d{1,6}:\d\d)")

Cells = Sequence[str]


@dataclasses.dataclass(frozen=True)
class Spelling:
    """What the user says of a file. None leaves it to be read off the contents."""

    encoding: str = "utf-8-sig"
    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    data_line: int | None = None
    names: Sequence[str] = ()
    table: str | None = None


@dataclasses.dataclass(frozen=True)
class Layout:
    """Column names, the index of the first row of data, and the columns that hold values.

    `titles` counts the other rows above the data that hold anything.
    """

    names: list[str]
    first_row: int
    has_header: bool
    valued: list[int]
    indented: bool = False
    titles: int = 0

    def is_data(self, row: Cells) -> bool:
        return _is_data(row, self.valued)

    def is_setting(self, row: Cells, after_blank: bool = False) -> bool:
        """It starts with a word where the table has values or is indented, or after a blank row."""
        first = row[0].strip() if row else ""
        if _is_value(first) or numbers.is_missing(first) or conventions.NO_READING.fullmatch(first):
            return False
        apart = len(self.names) > 1 and (0 in self.valued or self.indented)
        return (apart or after_blank) and not self.is_data(row)

    def is_comment(self, row: Cells) -> bool:
        """A row of data may start with #, if its first column is text or it is #N/A."""
        if not row[0].startswith("#") or numbers.is_missing(row[0]):
            return False
        has_value = any(_is_value(row[i]) for i in self.valued if i < len(row))
        return 0 in self.valued or not has_value


def reader(lines: Sequence[str], separator: str) -> Reader:
    if separator == " ":
        lines = [line.strip() for line in lines]
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def split(lines: Sequence[str], separator: str) -> list[list[str]]:
    return list(reader(lines, separator))


def find_separator(lines: Sequence[str]) -> str:
    """The first candidate that cuts most of the later lines into several fields, some numeric."""
    filled = [x[:_SAMPLE_WIDTH] for x in lines if x.strip() and not x.startswith("#")]
    body = filled[len(filled) // 2 :]
    lone_column = len(filled) > 1 and "," not in filled[0] and not numbers.is_number(filled[0])
    if lone_column and all(numbers.is_number(x) or numbers.is_missing(x) for x in filled[1:]):
        return ";"  # One named column: any commas in it are decimal commas.
    for separator in _SEPARATORS:
        rows = (split([line], separator)[0] for line in body)
        cut = [
            len(row) > 1 and any(numbers.is_number(x) or numbers.quantity(x) for x in row)
            for row in rows
        ]
        if sum(cut) > len(body) / 2:
            return separator
    return max(",;\t", key="".join(filled).count)


def _is_value(cell: str) -> bool:
    return numbers.is_number(cell) or bool(
        _DATE.match(cell) or numbers.quantity(cell) or dates.fixed_format(cell.strip())
    )


def _filled(row: Cells) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_missing_row(row: Cells) -> bool:
    """A row of NaNs is data. A row of dashes under the header says that there are no units."""
    return all(map(numbers.is_missing, row)) and any(cell.strip(" -") for cell in row)


def _is_data(row: Cells, valued: list[int]) -> bool:
    """A title such as "Rate,100" has a word where the data has a value."""
    cells = [row[i] for i in valued if i < len(row) and not numbers.is_missing(row[i])]
    words = [cell for cell in cells if not _is_value(cell)]
    doubtful = len(words) < len(cells) and all(map(conventions.NO_READING.fullmatch, words))
    return len(row) > max(valued, default=0) - 1 and bool(cells) and (not words or doubtful)


def _header_row(rows: Sequence[Cells], start: int, first: int, used: int) -> int | None:
    """The lowest row of names between `start` and the data, which has `used` columns."""
    full = [i for i in range(start, first) if _filled(rows[i]) >= max(used - 1, min(used, 2))]
    most = [i for i in range(start, first) if 2 * _filled(rows[i]) > used]
    # A row that names every marker's axes, but not the frame or the time, may follow a summary.
    apart = full and most and any(map(_filled, rows[full[-1] + 1 : most[-1]]))
    above = most if not full or (apart and any(map(_is_value, rows[full[-1]]))) else full
    # Rows just above the first clean one may be units, or data with a bad or missing cell.
    while len(above) > 1 and _is_below_header(rows[above[-1]], rows[above[-2]]):
        above.pop()
    return above[-1] if above else None


def _steps(rows: Sequence[Cells], column: int) -> list[float]:
    """A column's steps, if it holds numbers that rise about evenly."""
    cells = [row[column] for row in rows if numbers.is_number(row[column])]
    values = [float(numbers.respelled(x, numbers.evident_mark(x) or ".")) for x in cells]
    steps = [b - a for a, b in itertools.pairwise(values)]
    return steps if len(steps) > 1 and 0 < max(steps) < 2 * min(steps) else []


def _completed(names: list[str], rows: Sequence[Cells]) -> list[str]:
    """A header that is one name short lacks the first, as R's does, unless its clock says not."""
    spelled, steps = conventions.words(names[0]), _steps(rows, 0)
    if conventions.CLOCK_NAME.fullmatch(names[0]) or conventions.TIME_WORD.search(spelled):
        timed_second = _steps(rows, 1) or _DATE.match(rows[0][1])
        return ["", *names] if set(steps) == {1} and timed_second else [*names, ""]
    if steps or not any(numbers.is_number(row[0]) for row in rows):
        return ["time" if set(steps) - {1} else "", *names]
    choices = (flag("names", x) for x in (["first", *names], [*names, "last"]))
    raise ValueError(f"its header is one name short; pass {' or '.join(choices)}.")


def find_layout(rows: Sequence[Cells], spelling: Spelling) -> Layout:
    """Skips titles above the header and units below it, unless `spelling` says which is which."""
    found = _found_layout(rows, spelling)
    titles = sum(_filled(row) > 0 for row in rows[: found.first_row]) - found.has_header
    # Settings beside the table make its first rows longer.
    longer = list(itertools.takewhile(lambda x: len(x) > len(found.names), rows[found.first_row :]))
    beside = any(x.strip() and not _is_value(x) for row in longer for x in row[len(found.names) :])
    more = max(map(len, longer)) - len(found.names) if beside else 0
    blank = ["" if found.has_header else f"column{len(found.names) + n + 1}" for n in range(more)]
    found = dataclasses.replace(found, names=[*found.names, *blank], titles=titles)
    if spelling.names and len(spelling.names) < max(found.valued, default=0) + 1:
        raise ValueError(f"--names needs {max(found.valued) + 1} names, one for each column.")
    names = [*spelling.names, *[""] * (len(found.names) - len(spelling.names))]
    return dataclasses.replace(found, names=names, has_header=True) if spelling.names else found


def _found_layout(rows: Sequence[Cells], spelling: Spelling) -> Layout:
    header_row, data_row = (
        None if x is None else x - 1 for x in (spelling.header_line, spelling.data_line)
    )
    # A file has one preamble, or one of its own and one of its first segment's.
    ends = [i for i, x in enumerate(rows) if x and conventions.PREAMBLE_END.fullmatch(x[0].strip())]
    ends = [x for x in ends[:2] if not any(row and _is_value(row[0]) for row in rows[ends[0] : x])]
    start = ends[-1] + 1 if ends else 0
    filled = [row for row in rows[start:] if _filled(row)]
    if not filled:
        raise ValueError("The table is empty.")
    uncommented = [row for row in filled if not row[0].startswith("#")] or filled
    body = uncommented[(half := len(uncommented) // 2) :]
    width = collections.Counter(map(len, body)).most_common(1)[0][0]
    limits.check_size(0, width)
    body = body[: _SAMPLE_CELLS // width]
    columns = [[row[i] for row in body if i < len(row) and row[i].strip()] for i in range(width)]
    valued = [i for i, cells in enumerate(columns) if 2 * sum(map(_is_value, cells)) > len(cells)]

    def is_header(row: Cells) -> bool:
        cells = {row[i].strip() for i in valued if i < len(row)}
        odd = (_is_value, numbers.is_missing, conventions.NO_READING.fullmatch)
        words = len(cells) == len(valued) and not any(test(x) for test in odd for x in cells)
        return words and row in uncommented[:half] and rows.count(row) == 1

    def is_first(index: int) -> bool:
        """Numbers above a header or fuller rows are settings. pandas names columns 0, 1, 2."""
        row, after = rows[index], list(filter(_filled, rows[index + 1 : index + 6]))[:3]
        if not _is_data(row, valued):
            return False
        short = _filled(row) == 1 or len(row) < width
        if short and _filled(row) < len(valued) and any(_filled(x) > _filled(row) for x in after):
            return False
        titled = any(x and is_header(x) for x in rows[start:index])
        if (len(valued) > 1 or not titled) and any(map(is_header, after)):
            return False
        cells = [cell.strip() for cell in row if cell.strip()]
        numbered = row is filled[0] and len(cells) > 1 and cells == [*map(str, range(len(cells)))]
        return not numbered

    below = range(start if header_row is None else header_row + 1, len(rows))
    first = next(filter(is_first, below), None)
    if first is None or (data_row or 0) >= len(rows):
        raise ValueError("No rows of numbers were found.")
    settled = header_row is not None
    if header_row is None:
        header_row = _header_row(rows, start, first, sum(map(bool, columns)))
    first = first if data_row is None else data_row
    if header_row is None:
        above = range(start, first if data_row is None else 0)
        first = next((i for i in above if _is_missing_row(rows[i])), first)
        return Layout([f"column{i + 1}" for i in range(width)], first, False, valued)
    below = range(header_row + 1, first if data_row is None else 0)
    first = next(
        (i for i in below if any(map(_is_value, rows[i])) or _is_missing_row(rows[i])), first
    )

    names = [cell.strip() for cell in rows[header_row]] or [""]
    if len(names) == width + 1 and names[0] in ("#", "%") and len(rows[first]) == width:
        names = names[1:]  # numpy.savetxt comments its header out.
    names[0] = re.sub(r"^#\s+(?=\S)", "", names[0])
    whole = [row for row in body if len(row) == width and row[-1].strip()]
    if len(names) == width - 1 and all(names) and 2 * len(whole) > len(body) and not spelling.names:
        names = _completed(names, whole)
    size = max(width, len(names))
    top = header_row if settled and len(set(names)) == len(names) else start
    block = [[cell.strip() for cell in row[:size]] for row in (*rows[top:header_row], names)]
    padded = [row + [""] * (size - len(row)) for row in block]
    indented = 4 * len(columns[0]) < len(body)
    names = headers.joined(
        padded, {i for i, cells in enumerate(columns) if cells and (i or not indented)}
    )
    if not names[0] and first > header_row + 1 and _filled(rows[first - 1]) == 1:
        names[0] = rows[first - 1][0].strip()  # pandas gives the index's name a row of its own.
    return Layout(names, first, True, valued, indented)


def _is_below_header(row: Cells, previous: Cells) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    if _filled(previous) < len(cells) or any(map(numbers.is_number, previous[1:2])) > (
        len(cells) > 2
    ):
        return False
    units = sum(
        bool(conventions.UNIT.fullmatch(cell)) or numbers.is_missing(cell) for cell in cells
    )
    return 2 * units > len(cells) or 2 * sum(map(_is_value, cells)) >= len(cells)
