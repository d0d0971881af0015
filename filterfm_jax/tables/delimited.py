"""Reads rows of text cells, from a delimited file or a sheet, into named columns."""

import io
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from filterfm_jax.tables import clock, conventions, layout, limits, numbers, preamble
from filterfm_jax.tables.layout import Spelling

_DROPPED = "#"  # Stands in for a line that is not data, so that the rest keep their numbers.


def from_cells(cells: pd.DataFrame, spelling: Spelling) -> pd.DataFrame:
    """`cells` is indexed by row, and may lack the empty ones."""
    first = min(cells.index, default=0)
    sample = cells.reindex(range(min(first + layout.SAMPLE_LINES, 2**20)), fill_value="")
    found = layout.find_layout(rows := sample.to_numpy().tolist(), spelling)
    cells = cells.loc[found.first_row :]
    marked = cells[cells[0].str.startswith("#")]
    comments = [row for row, *texts in marked.itertuples() if found.is_comment(texts)]
    return _named(cells.drop(comments), found, spelling.decimal or ".", rows)


def read(path: Path, spelling: Spelling, sample: list[str]) -> pd.DataFrame:
    separator = spelling.separator or layout.find_separator(sample)
    found = layout.find_layout(rows := layout.split(sample, separator), spelling)
    with path.open(encoding=spelling.encoding) as file:
        limits.check_size(sum(1 for _ in limits.bounded_lines(file)), len(found.names))
    above = layout.reader(sample, separator)
    list(itertools.islice(above, found.first_row))
    headers = {line.strip() for line in sample[: above.line_num]} - {""}
    with path.open(encoding=spelling.encoding, newline="") as file:
        lines = itertools.islice(file, above.line_num, None)
        text = io.BytesIO()
        kept = _without_settings(_data_lines(lines, found, separator, headers), found, separator)
        text.writelines(line.encode() for line in kept)
    text.seek(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # It warns as it drops fields.
        try:
            cells = pd.read_csv(
                text,
                sep=r"\s+" if separator == " " else separator,
                names=range(len(found.names) + 1),  # One more, for a separator that ends a line.
                index_col=False,
                dtype=object,
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
        except pd.errors.ParserWarning as warning:
            raise ValueError("its first rows have more fields than its header.") from warning
        except pd.errors.ParserError as error:
            line = re.search(r"in line (\d+)|at row (\d+)", str(error))
            if line is None:
                raise
            fault = (
                "has more fields than the header" if line[1] else "opens a quote that never ends"
            )
            number = above.line_num + (int(line[1]) if line[1] else int(line[2]) + 1)
            raise ValueError(f"line {number} {fault}.") from error
    cells.index += above.line_num
    spilled = cells.pop(len(found.names)) != ""
    if spilled.any():
        raise ValueError(f"line {spilled.idxmax() + 1} has more fields than the header.")
    cells = cells[(cells[0] != _DROPPED) | (cells.iloc[:, 1:] != "").any(axis=1)]
    return _named(cells, found, spelling.decimal or _decimal_mark(cells, separator), rows)


def _data_lines(
    lines: Iterable[str], found: layout.Layout, separator: str, headers: set[str]
) -> Iterator[str]:
    """Drops comments, and the header where a restarted logger or a second table repeats it."""
    quoted = False
    for line in lines:
        if "\0" in line:
            raise ValueError("it has zero bytes among its text, as a power cut can leave.")
        if not quoted and (line.startswith("#") or line.strip() in headers):
            cells = layout.split([line], separator)[0]
            repeated = line.strip() in headers and not found.is_data(cells)
            ends = conventions.PREAMBLE_END.fullmatch(cells[0].strip())
            if (repeated and not ends) or found.is_comment(cells):
                line = _DROPPED + "\n"
        quoted ^= line.count('"') % 2 == 1
        # pandas can read past its buffer where a bare carriage return is followed by a space.
        yield line[:-1] + "\n" if line.endswith("\r") and not quoted else line


def _without_settings(lines: Iterable[str], found: layout.Layout, separator: str) -> Iterator[str]:
    """Drops settings that follow the table, or that begin another segment of it."""
    held: list[str] = []
    for line in lines:
        cells = layout.split([line], separator)[0] if held or not line[:1].isdigit() else None
        if cells and conventions.PREAMBLE_END.fullmatch(cells[0].strip()):
            yield from [_DROPPED + "\n"] * (len(held) + 1)
            held = []
        elif cells is not None and (
            found.is_setting(cells) or (held and cells in ([_DROPPED], [""] * len(cells)))
        ):
            held.append(line)
        else:
            yield from (*held, line)
            held = []


def _decimal_mark(cells: pd.DataFrame, separator: str) -> str:
    """The mark that the numeric columns prove. 1,234 with no proof either way is refused."""
    doubtful, numeric = None, [numbers.mostly_numbers(column) for _, column in cells.items()]
    for cell in cells.loc[:, numeric].to_numpy().ravel():
        if ("," in cell or "." in cell) and numbers.is_number(cell):
            if mark := numbers.evident_mark(cell):
                return mark
            if "," in cell or (separator == ";" and cells.shape[1] > 1):
                doubtful = doubtful or cell
    if doubtful:
        raise ValueError(f"{doubtful} may be a decimal or thousands; say which with --decimal.")
    return "."


def _named(
    cells: pd.DataFrame, found: layout.Layout, mark: str, rows: list[list[str]]
) -> pd.DataFrame:
    """Names the columns, and drops blank rows and unnamed blank columns. `rows` are the first."""
    blank = cells == ""
    # In a single column, a blank line is a missing reading.
    cells = cells[~blank.all(axis=1) if cells.shape[1] > 1 else ~blank[0][::-1].cummin()[::-1]]
    empty, kept = blank.all().tolist(), dict[str, int]()
    for index, name in enumerate(found.names):
        if (name and found.has_header) or not empty[index]:
            name = name or f"column{index + 1}"
            if name in kept and not cells[index].equals(cells[kept[name]]):
                raise ValueError(f"two columns are named {name!r}; rename one.")
            kept[f"{name}_{index + 1}" if name in kept else name] = index
    table = cells[list(kept.values())].set_axis(list(kept), axis=1).set_axis(cells.index + 1)
    table.attrs[numbers.MARK] = mark
    below = rows[found.first_row - 1] if found.has_header else []
    units = {name: below[i] for name, i in kept.items() if i < len(below) and below[i] != name}
    table.attrs[numbers.UNITS] = {k: x for k, x in units.items() if clock.tick_named(x)}
    table.attrs[preamble.CLOCK] = preamble.stated_clock(rows[: found.first_row])
    return table
