"""Writes tables as plain CSV in which text stays text when a spreadsheet opens it."""

import csv
import io
from collections.abc import Iterable
from typing import TextIO

import pandas as pd

from filterfm_jax.tables import numbers

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_BLOCK_CELLS = 2_000_000


def defused(cell: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS)
    if risky and not numbers.is_number(str(cell)) and not numbers.is_missing(str(cell)):
        return f"'{cell}"
    return cell


class _UnixLines(io.TextIOBase):
    """`csv` quotes a carriage return only if its line terminator has one, so that goes here."""

    def __init__(self, file: TextIO | io.TextIOBase) -> None:
        self._file = file

    def write(self, row: str) -> int:
        return self._file.write(row.removesuffix("\r\n") + "\n")


def csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(_UnixLines(line), lineterminator="\r\n").writerow(map(defused, cells))
    return line.getvalue()


def write_csv(table: pd.DataFrame, file: TextIO | io.TextIOBase, header: bool = True) -> None:
    if header:
        file.write(csv_line(map(str, table.columns)))
    rows = max(_BLOCK_CELLS // table.shape[1], 1)
    for first in range(0, len(table), rows):
        block = table[first : first + rows].copy()
        for index in [i for i, dtype in enumerate(block.dtypes) if dtype.kind == "O"]:
            cells = [defused(cell) for cell in block.iloc[:, index].to_numpy(object)]
            block.isetitem(index, pd.Series(cells, block.index, object))
        block.to_csv(_UnixLines(file), index=False, header=False, lineterminator="\r\n")
