"""Lines that name their own cells: JSON objects, and a serial plotter's `a:1.5,b:2`."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from filterfm_jax.tables import limits, numbers, omissions
from filterfm_jax.tables.conventions import NO_READING
from filterfm_jax.tables.names import some

_PAIR = re.compile(r"[\s,;]*([^\W\d][^:=,;\t]{0,80}?) ?[:=] *([^\s,;:=]+)(?=[\s,;]|$)")


def _flattened(value: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(part, f"{name}.{key}" if name else str(key))
    else:
        text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
        yield name, text


def cells_of(line: str) -> dict[str, str] | None:
    """None if the line is not of either kind. Numbers keep the digits that they were given."""
    if line.lstrip().startswith("{"):
        try:
            found = json.loads(line, parse_float=str, parse_int=str, parse_constant=str)
            return dict(_flattened(found, ""))
        except (json.JSONDecodeError, RecursionError):
            return None
    cells, end, line = {}, 0, line.rstrip(" \t\r\n,;")
    while end < len(line) and (pair := _PAIR.match(line, end)):
        cells[pair[1]], end = pair[2], pair.end()
    read = (
        numbers.is_number(x) or numbers.is_missing(x) or NO_READING.fullmatch(x)
        for x in cells.values()
    )
    return cells if end == len(line) and any(read) else None


def is_keyed(lines: Sequence[str]) -> bool:
    filled = [line for line in lines if line.strip()]
    later = filled[len(filled) // 2 :]
    return 2 * sum(cells_of(line) is not None for line in later) > len(later)


def read(path: Path, encoding: str) -> pd.DataFrame:
    """A capture may start with a greeting or in mid-line, and its last line may be cut short."""
    rows: dict[int, dict[str, str]] = {}
    names: dict[str, None] = {}
    skipped = []
    with path.open(encoding=encoding) as file:
        for number, line in enumerate(limits.bounded_lines(file), 1):
            if (cells := cells_of(line)) is not None:
                rows[number] = cells
                names.update(dict.fromkeys(cells))
                limits.check_size(len(rows), len(names))
            elif rows and line.strip() and line.endswith("\n") and not line.startswith("#"):
                raise ValueError(
                    f"line {number} is not a JSON object or NAME:VALUE pairs, like those above it."
                )
            elif line.strip():
                skipped.append(number)
    table = [[row.get(name, "") for name in names] for row in rows.values()]
    left_out = (
        {f"line(s) {some(skipped)} (greetings, comments or cut lines)": 0.0} if skipped else {}
    )
    return omissions.added(pd.DataFrame(table, list(rows), list(names), dtype=object), left_out)
