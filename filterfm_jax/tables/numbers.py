"""Numbers as instruments and spreadsheets spell them."""

import itertools
import re
import statistics
from collections.abc import Collection

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from filterfm_jax.tables.conventions import PREFIXES, QUANTITY

MISSING = frozenset(
    {"", "-", "--", "---", "?", "na", "n/a", "nan", "-nan", "nat", "none", "null", "<na>", "ovf"}
    | {"#n/a", "#value!", "#div/0!", "#num!", "#ref!", "#name?", "#null!", "#spill!", "#calc!"}
)
MARK = "decimal mark"
"""The key under which a table read from text keeps its decimal mark, in `attrs`."""
UNITS = "units"
"""Likewise for its row of units, by column."""
_GROUPING = " '\u00a0\u202f\u2019"


def _spelling(point: str, group: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group}{_GROUPING}]\d{{3}})+"
    digits = rf"(?:(?:{whole})(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d+)?"
    return re.compile(rf"[+\-\u2212]?(?:{digits}|[iI]nf(?:inity)?|INF)")


SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
"""What a number looks like, by its decimal mark."""


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell.strip()) for pattern in SPELLINGS.values())


def evident_mark(cell: str) -> str | None:
    """The decimal mark that `cell` proves: "1,5" proves the comma, "1,500" and "7" nothing."""
    marks = [mark for mark, pattern in SPELLINGS.items() if pattern.fullmatch(cell.strip())]
    return marks[0] if len(marks) == 1 else None


def respelled(cell: str, mark: str) -> str:
    """A number with a decimal point and no grouping; any other cell as it is."""
    text = cell.strip()
    if not SPELLINGS[mark].fullmatch(text):
        return cell
    dropped = _GROUPING + ("," if mark == "." else ".")
    return text.translate(str.maketrans(mark + "\u2212", ".-", dropped))


def quantity(cell: str) -> tuple[float, str] | None:
    """A number and the unit after it. 1,234 W could be either of two, and is none."""
    found = QUANTITY.fullmatch(cell.strip()[:100])
    if not found or not is_number(found[1]):
        return None
    mark = evident_mark(found[1]) or "." * ("," not in found[1])
    return (float(respelled(found[1], mark)), found[2]) if mark else None


def _in_one_unit(cells: np.ndarray) -> list[float] | None:
    """In the commonest of their units, if those differ by no more than a prefix."""
    found = list(itertools.takewhile(bool, (quantity(str(cell)) for cell in cells)))
    if not found or len(found) < len(cells):
        return None
    units = [x[1] for x in found if x]
    kinds = {
        x: (x[1:], PREFIXES[x[0]]) if x[0] in PREFIXES and x[1:] else (x, 1.0) for x in set(units)
    }
    if len({base for base, _ in kinds.values()}) > 1:
        return None
    usual = kinds[statistics.mode(units)][1]
    return [x[0] * (kinds[x[1]][1] / usual) for x in found if x]


def mostly_numbers(column: pd.Series) -> bool:
    """Judged on a sample of its distinct cells, so that one frequent word does not outvote them."""
    cells = [x for x in pd.unique(column.to_numpy())[:200] if not is_missing(x)]
    return 2 * sum(map(is_number, cells)) >= len(cells)


def plain(column: pd.Series) -> pd.Series:
    """A column with its numbers respelled, if it came from a text file."""
    mark = column.attrs.get(MARK)
    if mark is None or set("".join(column.to_numpy())) <= set(
        "0123456789+-eE" + "." * (mark == ".")
    ):
        return column
    found = column.map(lambda cell: respelled(cell, mark))
    found.attrs = {}
    return found


def parse(
    column: pd.Series, na_values: Collection[str] = ()
) -> tuple[Float[np.ndarray, "rows"], Bool[np.ndarray, "rows"]]:
    """A column's numbers, NaN where it has none, and which cells hold something else."""
    text = np.zeros(len(column), bool)
    sentinels = [float(respelled(x, evident_mark(x) or ".")) for x in na_values if is_number(x)]
    if column.dtype.kind in "fiu":
        values = column.to_numpy(np.float64, na_value=np.nan, copy=True)
        if column.dtype.kind == "f":  # In float32, -999.9 is another number.
            with np.errstate(over="ignore"):
                sentinels += np.array(sentinels, f"f{column.dtype.itemsize}").tolist()
    elif column.dtype.kind in "bmMc":
        return np.full(len(column), np.nan), ~text
    else:
        cells = plain(column).astype(object).to_numpy(object, na_value="")
        values = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells):
            spelled = str(cell)
            try:
                values[row] = float(spelled.replace("_", "x"))  # Python alone reads 1_0 as 10.
            except ValueError:
                text[row] = not is_missing(spelled) and spelled.strip() not in na_values
        if 2 * text.sum() > np.isfinite(values).sum() and (found := _in_one_unit(cells[text])):
            values[text], text = found, np.zeros_like(text)
    values[np.isin(values, sentinels)] = np.nan
    return values, text
