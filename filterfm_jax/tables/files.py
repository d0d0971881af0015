"""Tells a file's format by its contents, and reads it into a DataFrame that keeps every cell."""

import contextlib
import csv
import itertools
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from filterfm_jax.tables import (
    containers,
    conventions,
    delimited,
    keyed,
    layout,
    limits,
    omissions,
    preamble,
)
from filterfm_jax.tables.instruments import hdf5, matlab, messages, nmea, waveforms
from filterfm_jax.tables.instruments.contents import Contents
from filterfm_jax.tables.layout import Spelling
from filterfm_jax.tables.names import flag, matches, some

TABLES = "tables"
"""The key under which a table keeps the names of all in its file, in `attrs`."""
_READABLE = "save it as CSV, or another format that `filterfm filter --help` names"
_MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|!--|html|gpx|kml|table)", re.IGNORECASE)
_JSON_DOCUMENT = re.compile(r"\s*(?:\[\s*[\[{]|\{\s*\n|\[\s*\n)")

_WIDE_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|\0?(?:[\t-~]\0){4}")
_NOT_TEXT = re.compile(rb"[\0-\x08\x0e-\x19]")

# Each format's name, the pattern of its first bytes, and its reader.
_FORMATS: list[tuple[str, bytes, Callable[[Path], Contents]]] = [
    ("MAT file", rb"MATLAB .{117}(?:\0[\1\2]IM|[\1\2]\0MI)", matlab.matlab),
    (
        "MAT file",
        rb"(?:[\0-4]\0{3}.{8}[\0\1]\0{3}.\0{3}|\0\0[\3\4].{9}\0{3}[\0\1]\0{3}.)[A-Za-z]",
        matlab.matlab,
    ),
    ("HDF5 file", rb"(?:.{512}|.{1024}|.{2048}|.{4096})?\x89HDF\r\n", hdf5.hdf5),
    ("NetCDF file", rb"CDF[\1\2]", hdf5.netcdf),
    ("WAV file", rb"(?:RIF[FX]|RF64)....WAVE", waveforms.wav),
    ("EDF file", rb"(?:0 {7}|\xffBIOSEMI)[^\n]{160}[ \d]\d[^\d\n][ \d]\d[^\n]{75}", waveforms.edf),
    ("TDMS file", rb"TDSm.\0\0\0", waveforms.tdms),
    ("ROS bag", rb"#ROSBAG V|SQLite format 3\0.*CREATE TABLE topics", messages.bag),
    ("MCAP file", rb"\x89MCAP", messages.mcap),
    ("ULog file", rb"ULog\x01", messages.ulog),
    (".npy file", rb"\x93NUMPY", containers.array),
    ("Parquet file", rb"PAR1.*\0", containers.parquet_file),
    ("NMEA log", rb"(?>.*?\$(?:G[A-Z]{4},|[A-Z]{4,6},[^\n$]*\*\w\w)){2}", nmea.nmea),
    ("C3D file", rb"[\x02-\x1f]P.*\0", waveforms.c3d),
]


class SeveralTablesError(ValueError):
    def __init__(self, path: Path, names: list[str], left_out: omissions.Omissions) -> None:
        self.names, self.left_out = names, left_out
        choices = " or ".join(flag("table", [name]) for name in names[:12])
        more = ", or one that `filterfm inspect` lists" * (len(names) > 12)
        super().__init__(
            f"{path} holds {len(names)} tables; pass {choices}{more}.{_also(left_out)}"
        )


def _also(left_out: omissions.Omissions) -> str:
    return f" Left out: {'; '.join(left_out)}." if left_out else ""


@contextlib.contextmanager
def _parsing(kind: str) -> Iterator[None]:
    """Libraries raise errors of any type on a file that they cannot read, and print."""
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        ours = isinstance(error, ValueError) and raised_in.is_relative_to(Path(__file__).parent)
        if ours or isinstance(error, ImportError):
            raise
        raise ValueError(
            f"this {kind} is damaged, cut short or of a kind that its library does not know "
            f"({type(error).__name__}: {str(error)[:300]})."
        ) from error


def _picked(path: Path, found: Contents, name: str | None, first: bool = False) -> pd.DataFrame:
    """With `first`, that table is the default. One that is not named must be most of the file."""
    names = list(found.tables)
    if not names:
        raise ValueError(f"it holds no columns of numbers.{_also(found.left_out)}")
    if name is None and len(names) > 1 and not first:
        raise SeveralTablesError(path, names, found.left_out)
    within = [x for x in names if x.startswith(f"{name}/")]
    chosen = names if name is None else matches(names, name) or within * (len(within) == 1)
    if not chosen:
        raise ValueError(f"it has no table {name!r}, but {some(names)}.{_also(found.left_out)}")
    table = omissions.added(found.tables[str(chosen[0])](), found.left_out)
    if name is None and sum(omissions.of(table).values()) > table.size > 0:
        raise ValueError(
            f"more of it would be left out than read.{_also(omissions.of(table))} To read the "
            f"{len(table):,} rows that remain, pass {flag('table', chosen[:1])}."
        )
    others = [x for x in names if x != chosen[0]]
    table.attrs[TABLES] = [chosen[0], *others]
    unread = f"{some(others)} (other tables, which --table picks)"
    return omissions.added(table, {unread: 0} if others else {})


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


def is_parquet(path: Path) -> bool:
    """By its first bytes, or for a folder by those of any file in it."""
    if path.is_dir():
        return any(map(containers.is_parquet_file, path.rglob("*")))
    return containers.is_parquet_file(path)


def read_table(path: Path, spelling: Spelling) -> pd.DataFrame:
    """The cells of a text file stay as they are written, and the index holds line numbers."""
    if not path.exists():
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
    return preamble.with_clock(table)


def _read(path: Path, spelling: Spelling) -> pd.DataFrame:
    def picked(kind: str, reader: Callable[[Path], Contents]) -> pd.DataFrame:
        with _parsing(kind):
            return _numbered(_picked(path, reader(path), spelling.table))

    if (path / "metadata.yaml").is_file() and not is_parquet(path):
        return picked("ROS bag", messages.bag)
    if path.is_dir():
        return picked("folder of Parquet files", containers.parquet_folder)
    if not path.is_file():
        raise ValueError("it is not a regular file; pipe it to `filterfm filter -`.")
    with path.open("rb") as file:
        head = file.read(8192)
    for kind, magic, reader in _FORMATS:
        if re.match(magic, head, re.DOTALL):
            return picked(kind, reader)
    if head.startswith(b"PK") and path.suffix.lower() in (".xlsx", ".xlsm"):
        with _parsing("workbook"):
            cells = _picked(
                path, containers.workbook(path, spelling.table), spelling.table, first=True
            )
        table = omissions.added(delimited.from_cells(cells, spelling), omissions.of(cells))
        table.attrs[TABLES] = cells.attrs[TABLES]
        return table
    if other := _other_format(head, path.suffix.lower()):
        raise ValueError(f"it is {other}; {_READABLE}.")
    with path.open(encoding=spelling.encoding) as text:
        lines = list(itertools.islice(limits.bounded_lines(text), layout.SAMPLE_LINES))
    if _WIDE_TEXT.match(head) and "\0" in "".join(lines[:2]):
        raise UnicodeError
    start = "".join(lines[:50])[:8192]
    if _MARKUP.match(start):
        root = re.search(r"<(?:\w+:)?(\w+)", start)
        if root and root[1] == "gpx":
            return picked("GPX file", lambda x: containers.track(x, spelling.encoding))
        raise ValueError(f"it is XML or HTML{f' ({root[1]})' if root else ''}; {_READABLE}.")
    filled = [line for line in lines if line.strip()]
    if _JSON_DOCUMENT.match(start) or (len(filled) == 1 and re.match(r"\s*\{.*\[", start)):
        raise ValueError(f"it is one JSON document, not an object on each line; {_READABLE}.")
    if keyed.is_keyed(lines):
        return keyed.read(path, spelling.encoding)
    return delimited.read(path, spelling, lines)


def _other_format(head: bytes, suffix: str) -> str | None:
    """Instruments give text files all sorts of names, so a name alone proves nothing."""
    odd = len(_NOT_TEXT.findall(head))
    if _WIDE_TEXT.match(head) or not (odd or head.startswith((b"\x80", b"%PDF"))):
        return None
    formats = conventions.OTHER_FORMATS.items()
    by_name = (name for name, (_, ends) in formats if suffix in ends.split())
    by_start = (name for name, (starts, _) in formats if head.startswith(tuple(starts.split())))
    # A power cut can leave zeros after lines of text.
    binary = odd > len(head) / 50 and not re.match(
        rb"(?:[^\0-\x08\x0e-\x19]*?\n){2}\0*[^\1-\x08\x0e-\x19]*\Z", head
    )
    unknown = ["a binary file of no format that is known here"] * binary
    return next(itertools.chain(by_name, by_start, unknown), None)
