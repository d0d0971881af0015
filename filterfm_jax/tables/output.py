"""Writes tables as plain CSV in which text stays text when a spreadsheet opens it."""

from typing import TextIO

import pandas as pd

from filterfm_jax.tables import numbers

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_BLOCK_ROWS = 20_000


def defused(cell: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS)
    if risky and not numbers.is_number(str(cell)) and not numbers.is_missing(str(cell)):
        return f"'{cell}"
    return cell


def write_csv(table: pd.DataFrame, file: TextIO, header: bool = True) -> None:
    names = [defused(str(name)) for name in table.columns]
    for first in range(0, len(table), _BLOCK_ROWS):
        block = table[first : first + _BLOCK_ROWS]
        block = block.apply(
            lambda column: column.map(defused) if column.dtype.kind == "O" else column
        )
        block.to_csv(file, index=False, header=header and first == 0 and names, lineterminator="\n")
