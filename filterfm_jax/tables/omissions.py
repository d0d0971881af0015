"""What a reader leaves out of a file. It travels with the table, and the command names it."""

import pandas as pd

LEFT_OUT = "left out"
"""The key under which a table keeps its omissions, in `attrs`."""
Omissions = dict[str, float]
"""The words for each omission, and how many values it holds. Zero is for what holds no readings."""


def of(table: pd.DataFrame) -> Omissions:
    return table.attrs.get(LEFT_OUT, {})


def added(table: pd.DataFrame, more: Omissions) -> pd.DataFrame:
    table.attrs[LEFT_OUT] = of(table) | more
    return table


def cut_short(read: int, promised: int, columns: int) -> Omissions:
    what = f"the last {promised - read:,} of {promised:,} rows (the file is cut short)"
    return {what: (promised - read) * columns} if read < promised else {}
