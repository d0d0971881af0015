"""Where the command writes: standard output, or a file that appears whole."""

import contextlib
import io
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

import filelock
import pandas as pd
import pyarrow as pa

from filterfm_jax.store.atomic import require_writable, staged
from filterfm_jax.tables.output import write_csv
from filterfm_jax.tables.selection import Selection


def _lock_of(path: Path) -> Path:
    return Path(f"{path.resolve()}.lock")


@contextlib.contextmanager
def alone_with(path: Path) -> Iterator[None]:
    """The system releases the lock however the process ends."""
    try:
        lock = filelock.FileLock(_lock_of(path)).acquire(blocking=False)
    except filelock.Timeout as error:
        raise ValueError(f"{path} is in use by another process.") from error
    with lock:
        yield


def check_outputs(source: Path | None, parquet: bool = False, **outputs: Path | None) -> None:
    """Refuses, before any work, outputs that cannot be written or would destroy something."""
    taken = [] if source is None else [source]
    for flag, path in outputs.items():
        if path is None:
            continue
        for other in taken:
            if path.resolve() == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(f"--{flag} would overwrite {other}; choose another name.")
        if source and path.suffix == ".parquet" and source.resolve() in path.resolve().parents:
            raise ValueError(f"--{flag} lies in {source}, and would be read with it next time.")
        if path.exists() and not path.is_file():
            raise ValueError(f"Cannot write {path}: it is not a regular file.")
        require_writable(path)
        if _lock_of(path).exists():  # A live stream may be writing it.
            with alone_with(path):
                pass
        taken.append(path)
    if (plot := outputs.get("plot")) and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot must end in .png, .svg or .pdf, but is {plot}.")
    output = outputs.get("output")
    if output and output.suffix.lower() in (".xlsx", ".xls", ".npy", *[".parquet"] * (not parquet)):
        raise ValueError(f"The output is CSV text, so it should not be named {output.name}.")


def check_new_folder(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise ValueError(f"{folder} already exists; choose another name.")
    require_writable(folder)


@contextlib.contextmanager
def text_output(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        yield sys.stdout
        sys.stdout.flush()
    else:
        with staged(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            yield file


@contextlib.contextmanager
def table_output(
    path: Path | None, selection: Selection
) -> Iterator[Callable[[pd.DataFrame | pa.Table], None]]:
    """Takes the parts of one table, and writes Parquet or CSV, as the name says."""
    if path and path.suffix.lower() == ".parquet":
        from filterfm_jax.tables import parquet  # Arrow's datasets are slow to import.

        numeric = {*selection.channels, *selection.input_columns, *selection.time_columns}
        with staged(path) as scratch, parquet.writing(scratch) as write:
            yield lambda x: write(x if isinstance(x, pa.Table) else parquet.from_pandas(x, numeric))
        return
    headers = itertools.chain([True], itertools.repeat(False))
    with text_output(path) as file:
        yield lambda x: write_csv(
            x.to_pandas(integer_object_nulls=True) if isinstance(x, pa.Table) else x,
            file,
            next(headers),
        )
