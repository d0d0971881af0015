"""Reads CSV, TSV, Excel, Parquet and .npy files into a DataFrame that keeps every cell."""

import csv
import dataclasses
import itertools
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from filterfm_jax.tables import layout, numbers

MAX_BYTES = 2**31
MAX_COLUMNS = 20_000


@dataclasses.dataclass(frozen=True)
class Spelling:
    """What the user says of a file. None leaves it to be read off the contents."""

    encoding: str = "utf-8-sig"
    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None

    @property
    def header_row(self) -> int | None:
        return None if self.header_line is None else self.header_line - 1


def read_table(path: Path, spelling: Spelling) -> pd.DataFrame:
    """Cells of a text file stay text, with numbers respelled; the index holds line numbers."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(
            f"{path} is larger than the limit of 2 GiB; pipe it to `filterfm filter -`."
        )
    readers = {".npy": _read_array, ".parquet": _read_parquet, ".xlsx": _read_sheet}
    try:
        table = readers.get(path.suffix.lower(), _read_text)(path, spelling)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {spelling.encoding.removesuffix('-sig')} text; "
            "name its encoding with --encoding, such as cp1252 or utf-16."
        ) from error
    except (ValueError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {path}: {str(error).strip()}") from error
    if table.empty:
        raise ValueError(f"{path} has no rows of data.")
    return table


def _read_array(path: Path, spelling: Spelling) -> pd.DataFrame:
    array = np.load(path, allow_pickle=False)
    if array.ndim not in (1, 2):
        raise ValueError(f"it has shape {array.shape}, but [T] or [T, M] is needed.")
    table = pd.DataFrame(array, index=pd.RangeIndex(1, len(array) + 1))
    return table if array.dtype.names else table.rename(columns=lambda i: f"column{i + 1}")


def _read_parquet(path: Path, spelling: Spelling) -> pd.DataFrame:
    table = pd.read_parquet(path)
    labelled = any(table.index.names) or isinstance(table.index, pd.DatetimeIndex)
    table = table.reset_index(drop=not labelled).rename(columns=str)
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


def _read_sheet(path: Path, spelling: Spelling) -> pd.DataFrame:
    cells = pd.read_excel(path, header=None, dtype=str, na_filter=False, engine="openpyxl")
    found = layout.find_layout(
        cells[: layout.SAMPLE_LINES].to_numpy().tolist(), spelling.header_row
    )
    return _tidy(cells[found.first_row :], found, spelling.decimal or ".")


def _read_text(path: Path, spelling: Spelling) -> pd.DataFrame:
    with path.open(encoding=spelling.encoding) as file:
        lines = list(itertools.islice(file, layout.SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise UnicodeError
    separator = spelling.separator or layout.find_separator(lines)
    found = layout.find_layout(layout.split(lines, separator), spelling.header_row)
    if len(found.names) > MAX_COLUMNS:
        raise ValueError(f"it has more than the limit of {MAX_COLUMNS:,} columns.")
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # It warns as it drops fields.
        try:
            cells = pd.read_csv(
                path,
                sep=r"\s+" if separator == " " else separator,
                encoding=spelling.encoding,
                skiprows=found.first_row,
                names=range(len(found.names) + 1),  # One more, for a separator that ends a line.
                index_col=False,
                dtype=object,
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,
            )
        except pd.errors.ParserWarning as warning:
            raise ValueError("its first rows have more fields than its header.") from warning
    cells.index += found.first_row
    spilled = cells.pop(len(found.names)) != ""
    if spilled.any():
        raise ValueError(f"line {spilled.idxmax() + 1} has more fields than the header.")
    return _tidy(cells, found, spelling.decimal or _decimal_mark(cells, separator))


def _decimal_mark(cells: pd.DataFrame, separator: str) -> str:
    """The mark that the file proves. 1,234 with no proof either way is refused."""
    doubtful = None
    for cell in cells.to_numpy().ravel():
        if ("," in cell or "." in cell) and numbers.is_number(cell):
            if mark := numbers.evident_mark(cell):
                return mark
            if "," in cell or separator == ";":
                doubtful = doubtful or cell
    if doubtful:
        raise ValueError(f"{doubtful} may be a decimal or thousands; say which with --decimal.")
    return "."


def _tidy(cells: pd.DataFrame, found: layout.Layout, mark: str) -> pd.DataFrame:
    """Names the columns, respells numbers, and drops blank rows, comments and unnamed blanks."""
    blank = cells == ""
    kept = ~cells[0].str.startswith("# ")
    if cells.shape[1] > 1:  # In a single column, a blank line is a missing reading.
        kept &= ~blank.all(axis=1)
    else:
        kept &= ~blank[0][::-1].cummin()[::-1]
    columns: dict[str, pd.Series] = {}
    for index, name in enumerate(found.names):
        if (name and found.has_header) or not blank[index].all():
            name = name or f"column{index + 1}"
            if name in columns:
                raise ValueError(f"two columns are named {name!r}; rename one.")
            columns[name] = _respelled(cells[index][kept], mark)
    table = pd.DataFrame(columns)
    return table.set_axis(table.index + 1)


def _respelled(column: pd.Series, mark: str) -> pd.Series:
    plain = set("".join(column)) <= set("0123456789+-eE" + "." * (mark == "."))
    return column if plain else column.map(lambda cell: numbers.respelled(cell, mark))
