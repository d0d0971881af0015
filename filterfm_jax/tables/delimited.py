"""Reads rows of text cells, from a delimited file or a sheet, into named columns."""

import io
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from filterfm_jax.tables import (
    clock,
    conventions,
    date_parts,
    layout,
    limits,
    numbers,
    omissions,
    preamble,
)
from filterfm_jax.tables.layout import Spelling
from filterfm_jax.tables.names import some

_DROPPED = "#"  # Stands in for a line that is not data, so that the rest keep their numbers.
_MOST_SETTINGS = 60  # Rows of them, beside a table.


def from_cells(cells: pd.DataFrame, spelling: Spelling) -> pd.DataFrame:
    """`cells` is indexed by row, and may lack the empty ones."""
    first = min(cells.index, default=0)
    sample = cells.reindex(range(min(first + layout.SAMPLE_LINES, 2**20)), fill_value="")
    found = layout.find_layout(rows := sample.to_numpy().tolist(), spelling)
    cells = cells.loc[found.first_row :]
    marked = cells[cells[0].str.startswith("#")]
    dropped = [row for row, *texts in marked.itertuples() if found.is_comment(texts)]
    for row in cells.index[::-1]:
        after_blank = row - 1 not in cells.index or not any(cells.loc[row - 1])
        if row not in dropped and not found.is_setting(cells.loc[row].tolist(), after_blank):
            break
        dropped.append(row)
    return _named(cells.drop(dropped), found, spelling, ".", rows, sorted(set(dropped)))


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
    dropped = (cells[0] == _DROPPED) & (cells.iloc[:, 1:] == "").all(axis=1)
    mark = spelling.decimal or _decimal_mark(cells[~dropped], separator)
    return _named(cells[~dropped], found, spelling, mark, rows, cells.index[dropped].tolist())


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
    """Drops settings and legends that follow the table, or that begin another segment of it."""
    held: list[str] = []

    def dropped() -> Iterator[str]:
        return (_DROPPED + "\n" if line.strip(f"{separator} \r\n") else line for line in held)

    for line in lines:
        if not held and line[:1].isdigit():
            yield line
            continue
        cells, after_blank = layout.split([line], separator)[0], bool(held and not held[0].strip())
        held.append(line)
        if cells and conventions.PREAMBLE_END.fullmatch(cells[0].strip()):
            yield from dropped()
            held = []
        elif any(cells) and cells != [_DROPPED] and not found.is_setting(cells, after_blank):
            yield from held
            held = []
    yield from dropped()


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
        raise ValueError(
            f"the mark in {doubtful} may be a decimal mark or may group thousands; "
            "give the decimal mark with --decimal."
        )
    return "."


def _beside(cells: pd.DataFrame, blank: pd.DataFrame) -> list[int]:
    """The columns of a block of settings: labels, and then values, in only the first few rows."""
    few = min(_MOST_SETTINGS, len(cells) // 2)
    top = cells[:few]
    ended = ~blank[:few].all() & blank[few:].all()
    for short, run in itertools.groupby(cells.columns, ended.get):
        if short and len(block := list(run)) > 1:
            labels = top[block[0]][top[block[0]] != ""]
            if (
                top[block[0]].iloc[0]
                and labels.is_unique
                and not any(map(numbers.is_number, labels))
            ):
                return block
    return []


def _named(
    cells: pd.DataFrame,
    found: layout.Layout,
    spelling: Spelling,
    mark: str,
    rows: list[list[str]],
    dropped: list[int],
) -> pd.DataFrame:
    """Names the columns, and drops blank rows and unnamed blank columns.

    `rows` are the file's first, and `dropped` the numbers of those that were left out below them.
    """
    beside = _beside(cells, blank := cells == "")
    # In a single column, a blank line is a missing reading.
    cells = cells[~blank.all(axis=1) if cells.shape[1] > 1 else ~blank[0][::-1].cummin()[::-1]]
    empty, kept = blank.all().tolist(), dict[str, int]()
    for index, name in enumerate(found.names):
        if index not in beside and ((name and found.has_header) or not empty[index]):
            name = name or f"column{index + 1}"
            if name in kept and not cells[index].equals(cells[kept[name]]):
                raise ValueError(f"two columns are named {name!r}; rename one.")
            kept[f"{name}_{index + 1}" if name in kept else name] = index
    table = cells[list(kept.values())].set_axis(list(kept), axis=1).set_axis(cells.index + 1)
    table.attrs[numbers.MARK] = spelling.decimal or mark
    below = rows[found.first_row - 1] if found.has_header else []
    units = {name: below[i] for name, i in kept.items() if i < len(below) and below[i] != name}
    table.attrs[numbers.UNITS] = {k: x for k, x in units.items() if clock.tick_named(x)}
    aside = cells[beside][:_MOST_SETTINGS].to_numpy().tolist()
    settings = preamble.settings_in(rows[: found.first_row]) | preamble.settings_in(aside)
    table.attrs[preamble.CLOCK] = preamble.stated(settings)
    left_out = {
        f"{found.titles} line(s) above the first row, such as titles and units": found.titles,
        f"line(s) {some(x + 1 for x in dropped)} (comments, headers or a legend)": dropped,
        f"columns {some(x + 1 for x in beside)} (settings beside the table)": beside,
    }
    omissions.added(table, {what: 0 for what, any_lost in left_out.items() if any_lost})
    table = preamble.without_start(table, found.has_header) if spelling.data_line is None else table
    return table if found.has_header else table.rename(columns=date_parts.unnamed(table))
