"""Tells a file's format by its contents, and reads it into a DataFrame that keeps every cell."""

import contextlib
import csv
import functools
import itertools
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from filterfm_jax.tables import containers, conventions, delimited, keyed, layout, limits, preamble
from filterfm_jax.tables.instruments import messages, variables, waveforms
from filterfm_jax.tables.instruments.columns import TIME, Tables
from filterfm_jax.tables.layout import Spelling
from filterfm_jax.tables.names import flag, matches

TABLES = "tables"
"""The key under which a table keeps the names of all in its file, in `attrs`."""
_READABLE = "save it as CSV, or another format that `filterfm filter --help` names"
_MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|!--|html|gpx|kml|table)", re.IGNORECASE)
_JSON_DOCUMENT = re.compile(r"\s*(?:\[\s*[\[{]|\{\s*\n|\[\s*\n)")

# Each format's name, the pattern of its first bytes, and its reader.
_INSTRUMENTS: list[tuple[str, bytes, Callable[[Path], Tables]]] = [
    ("HDF5 file", rb"(?:.{512})?\x89HDF\r\n", variables.hdf5),
    ("MAT file", rb"MATLAB 5\.0 MAT", variables.matlab),
    ("WAV file", rb"(?:RIF[FX]|RF64)....WAVE", waveforms.wav),
    ("EDF file", rb"(?:0 {7}|\xffBIOSEMI).{160}\d\d\.\d\d\.\w\w\d\d\.", waveforms.edf),
    ("TDMS file", rb"TDSm.{6}\0\0", waveforms.tdms),
    ("ROS bag", rb"#ROSBAG V|SQLite format 3\0.*CREATE TABLE topics", messages.bag),
    ("MCAP file", rb"\x89MCAP", messages.mcap),
    ("ULog file", rb"ULog\x01", messages.ulog),
    ("C3D file", rb"[\x02-\x1f]P.*\0", waveforms.c3d),
    ("NMEA log", rb"(?:[^\n]*\n){0,20}?(?:\$[A-Z]{4,6},[^\n]*\*\w\w\s+){2}", messages.nmea),
]


class SeveralTablesError(ValueError):
    def __init__(self, path: Path, names: list[str]) -> None:
        self.names = names
        choices = " or ".join(flag("table", [name]) for name in names[:12])
        more = ", or one that `filterfm inspect` lists" * (len(names) > 12)
        super().__init__(f"{path} holds {len(names)} tables; pass {choices}{more}.")


@contextlib.contextmanager
def _parsing(kind: str) -> Iterator[None]:
    """Libraries raise errors of any type on a damaged file, and print. Ours are ValueErrors."""
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        if type(error) in (ValueError, SeveralTablesError) or isinstance(error, ImportError):
            raise
        raise ValueError(f"it is a damaged {kind} ({type(error).__name__}: {error}).") from error


def _picked(path: Path, tables: Tables, name: str | None, first: bool = False) -> pd.DataFrame:
    """With `first`, that one is the default."""
    names = list(tables)
    if not names:
        raise ValueError("it holds no columns of numbers.")
    if name is None and len(names) > 1 and not first:
        raise SeveralTablesError(path, names)
    chosen = names if name is None else matches(names, name)
    if not chosen:
        raise ValueError(f"it has no table {name!r}, but {', '.join(map(repr, names[:24]))}.")
    table = tables[str(chosen[0])]()
    table.attrs[TABLES] = [chosen[0], *(x for x in names if x != chosen[0])]
    return table


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


def is_parquet(path: Path) -> bool:
    """A file of that name, or a folder with any."""
    if path.is_dir():
        return any(path.rglob("*.parquet"))
    return path.is_file() and path.suffix.lower() == ".parquet"


def read_table(path: Path, spelling: Spelling) -> pd.DataFrame:
    """The cells of a text file stay as they are written, and the index holds line numbers."""
    if path.is_dir() and is_parquet(path):
        return _numbered(containers.read_parquet_folder(path))
    if not (path.is_file() or (path / "metadata.yaml").is_file()):
        raise FileNotFoundError(f"There is no file {path}.")
    if path.stat().st_size > limits.MAX_BYTES:
        raise ValueError(
            f"{path} is larger than the limit of 2 GiB; pipe it to `filterfm filter -`."
        )
    try:
        table = _read(path, spelling)
    except SeveralTablesError:
        raise
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {spelling.encoding.removesuffix('-sig')} text; "
            "name its encoding with --encoding, such as cp1252 or utf-16."
        ) from error
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {str(error).strip()}") from error
    if table.empty:
        raise ValueError(f"{path} has no rows of data.")
    if spelling.table is not None and TABLES not in table.attrs:
        raise ValueError(f"{path} holds only one table, so leave out --table.")
    return preamble.with_clock(table, TIME)


def _read(path: Path, spelling: Spelling) -> pd.DataFrame:
    head = b"#ROSBAG V"  # A ROS 2 bag is a folder.
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(8192)
    for kind, magic, reader in _INSTRUMENTS:
        if re.match(magic, head, re.DOTALL):
            with _parsing(kind):
                return _numbered(_picked(path, reader(path), spelling.table))
    if head.startswith(b"\x93NUMPY"):
        with _parsing(".npy file"):
            return _numbered(containers.read_array(path))
    if head.startswith(b"PAR1") and (b"\0" in head or path.suffix.lower() == ".parquet"):
        with _parsing("Parquet file"):
            return _numbered(containers.read_parquet(path))
    if head.startswith(b"PK") and path.suffix.lower() in (".xlsx", ".xlsm"):
        with _parsing("workbook"):
            sheets = {
                x: functools.partial(containers.read_sheet, path, x)
                for x in containers.sheet_names(path)
            }
            cells = _picked(path, sheets, spelling.table, first=True)
        table = delimited.from_cells(cells, spelling)
        table.attrs[TABLES] = cells.attrs[TABLES]
        return table
    if other := _other_format(head, path.suffix.lower()):
        raise ValueError(f"it is {other}; {_READABLE}.")
    with path.open(encoding=spelling.encoding) as text:
        lines = list(itertools.islice(limits.bounded_lines(text), layout.SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise UnicodeError
    start = "".join(lines[:50])[:8192]
    if _MARKUP.match(start):
        root = re.search(r"<(?:\w+:)?(\w+)", start)
        if root and root[1] == "gpx":
            with _parsing("GPX file"):
                return _numbered(containers.read_track(path, spelling.encoding))
        raise ValueError(f"it is XML or HTML{f' ({root[1]})' if root else ''}; {_READABLE}.")
    filled = [line for line in lines if line.strip()]
    if _JSON_DOCUMENT.match(start) or (len(filled) == 1 and re.match(r"\s*\{.*\[", start)):
        raise ValueError(f"it is one JSON document, not an object on each line; {_READABLE}.")
    if keyed.is_keyed(lines):
        return keyed.read(path, spelling.encoding)
    return delimited.read(path, spelling, lines)


def _other_format(head: bytes, suffix: str) -> str | None:
    """Instruments give text files all sorts of names, so a name alone proves nothing."""
    if b"\0" not in head and not head.startswith((b"\x80", b"%PDF")):
        return None
    wide_text = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    formats = conventions.OTHER_FORMATS.items()
    by_name = (name for name, (_, ends) in formats if suffix in ends.split() and not wide_text)
    by_start = (name for name, (starts, _) in formats if head.startswith(tuple(starts.split())))
    return next(itertools.chain(by_name, by_start), None)
