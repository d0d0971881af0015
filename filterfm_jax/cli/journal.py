"""A live stream's output file. Each row is appended as it is answered, so a kill loses none."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path

from filterfm_jax.atomic import staged
from filterfm_jax.tables.output import csv_line

_BLOCK = 2**16


class Journal:
    """Every row is one line, written by one call."""

    def __init__(self, path: Path, header: list[str], resume: bool) -> None:
        """With `resume`, an existing file is continued. Otherwise it is replaced."""
        self.path, self._header = path.resolve(), csv_line(header).encode()
        if not (resume and path.exists() and path.stat().st_size):
            with staged(path) as scratch:
                scratch.write_bytes(self._header)
        with path.open("rb") as file:
            if file.read(len(self._header)) != self._header:
                raise ValueError(f"{path} has other columns than this stream; choose another name.")
        self._file = path.open("r+b")
        self.size = self._cut_torn_row()

    def _cut_torn_row(self) -> int:
        end = self._file.seek(0, os.SEEK_END)
        while True:
            start = self._file.seek(max(end - _BLOCK, 0))
            if (last := self._file.read(end - start).rfind(b"\n")) >= 0:
                return self._file.truncate(self._file.seek(start + last + 1))
            end = start

    def append(self, line: str) -> None:
        self.size += self._file.write(line.encode())
        self._file.flush()

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def rows(self, offset: int = 0) -> Iterator[list[str]]:
        """The cells of the rows from byte `offset` on."""
        with self.path.open("rb") as file:
            file.seek(max(offset, len(self._header)))
            yield from csv.reader(line.decode(errors="replace") for line in file)
