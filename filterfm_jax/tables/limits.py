"""The sizes past which any table is refused, before it is loaded."""

import io
import itertools
from collections.abc import Iterator

MAX_BYTES = 2**31
MAX_CELLS = 100_000_000
MAX_COLUMNS = 20_000
MAX_LINE = 4_000_000


def check_size(rows: int, columns: int, unpacked_bytes: int = 0) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"it has more than the limit of {MAX_COLUMNS:,} columns.")
    if rows * max(columns, 1) > MAX_CELLS:
        raise ValueError(
            f"its {rows:,} rows of {columns:,} column(s) exceed the limit of {MAX_CELLS:,} cells."
        )
    if unpacked_bytes > MAX_BYTES:
        raise ValueError("it unpacks to more than the limit of 2 GiB.")


def bounded_lines(file: io.TextIOBase) -> Iterator[str]:
    for number in itertools.count(1):
        line = file.readline(MAX_LINE + 1)
        if len(line) > MAX_LINE:
            raise ValueError(f"line {number} is longer than the limit of {MAX_LINE:,} characters.")
        if not line:
            return
        yield line
