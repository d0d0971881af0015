"""A live stream's output file. It may be the readings' only copy, so it is only appended to."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path

from filterfm_jax.store.atomic import sync
from filterfm_jax.tables.output import csv_line

_BLOCK = 2**16


class Journal:
    """Every row is one line, written by one call. The file may be emptied or renamed meanwhile."""

    def __init__(self, path: Path, header: list[str]) -> None:
        self.path, self._header, self._width = (
            path.resolve(),
            csv_line(header).encode(),
            len(header),
        )
        self._file = self.path.open("a+b", buffering=0)
        try:
            self._begin()
        except ValueError:
            self._file.close()
            raise

    def _begin(self) -> None:
        self._file.seek(0)
        if not self._header.startswith(start := self._file.read(len(self._header))):
            raise ValueError(
                f"{self.path} has other columns than this stream; choose another name."
            )
        self._write(self._header[len(start) :])
        self._end_torn_row()
        sync(self.path.parent)

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self._file.write(data) :]
        self.size = self._file.seek(0, os.SEEK_END)

    def _end_torn_row(self) -> None:
        """A last row with all its cells is kept, as when an editor left out the line's end."""
        start = self.size
        while True:
            start = self._file.seek(max(start - _BLOCK, 0))
            if (last := self._file.read(_BLOCK).rfind(b"\n")) >= 0:
                break
        whole = len(next(self.rows(start + last + 1), [])) == self._width
        self._file.truncate(self.size if whole else start + last + 1)
        self._write(b"\n" * whole)

    def append(self, line: str) -> None:
        if not (
            self.path.exists() and os.path.samestat(self.path.stat(), os.fstat(self._file.fileno()))
        ):
            with self.path.open("a+b") as new:  # Another thread may be syncing the descriptor.
                os.dup2(new.fileno(), self._file.fileno())
            self._begin()
        self._write(data := line.encode())
        if self.size <= len(data):  # It has just been emptied.
            self._file.truncate(0)
            self._write(self._header + data)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def rows(self, offset: int = 0) -> Iterator[list[str]]:
        """The cells of the rows that begin at byte `offset` or later."""
        with self.path.open("rb") as file:
            file.seek(max(offset, len(self._header)) - 1)
            file.readline()
            yield from csv.reader(line.decode(errors="replace") for line in file)
