"""Tells a file's format by its contents, and reads it into a DataFrame that keeps every cell."""

import csv
import itertools
import re
from pathlib import Path

import pandas as pd

from filterfm_jax.tables import containers, conventions, delimited, keyed, layout, limits
from filterfm_jax.tables.delimited import Spelling

_READABLE = "save it as CSV, .xlsx, Parquet, .npy, JSON lines or GPX"
_MARKUP = re.compile(r"\s*<(?:\?xml|!doctype|!--|html|gpx|kml|table)", re.IGNORECASE)
_JSON_DOCUMENT = re.compile(r"\s*(?:\[\s*[\[{]|\{\s*\n|\[\s*\n)")


def read_table(path: Path, spelling: Spelling) -> pd.DataFrame:
    """The cells of a text file stay as they are written, and the index holds line numbers."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.stat().st_size > limits.MAX_BYTES:
        raise ValueError(
            f"{path} is larger than the limit of 2 GiB; pipe it to `filterfm filter -`."
        )
    try:
        table = _read(path, spelling)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {spelling.encoding.removesuffix('-sig')} text; "
            "name its encoding with --encoding, such as cp1252 or utf-16."
        ) from error
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {str(error).strip()}") from error
    if table.empty:
        raise ValueError(f"{path} has no rows of data.")
    return table


def _read(path: Path, spelling: Spelling) -> pd.DataFrame:
    with path.open("rb") as file:
        head = file.read(8192)
    if head.startswith(b"\x93NUMPY"):
        return containers.read_array(path)
    if head.startswith(b"PAR1") and (b"\0" in head or path.suffix.lower() == ".parquet"):
        return containers.read_parquet(path)
    if head.startswith(b"PK") and path.suffix.lower() in (".xlsx", ".xlsm"):
        return delimited.from_cells(containers.read_sheet(path), spelling)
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
            return containers.read_track(path, spelling.encoding)
        raise ValueError(f"it is XML or HTML{f' ({root[1]})' if root else ''}; {_READABLE}.")
    filled = [line for line in lines if line.strip()]
    if _JSON_DOCUMENT.match(start) or (len(filled) == 1 and re.match(r"\s*\{.*\[", start)):
        raise ValueError(f"it is one JSON document, not an object on each line; {_READABLE}.")
    if keyed.is_keyed(lines):
        return keyed.read(path, spelling.encoding)
    return delimited.read(path, spelling, lines)


def _other_format(head: bytes, suffix: str) -> str | None:
    """Instruments give text files all sorts of names, so a name alone proves nothing."""
    if b"\0" not in head and not head.startswith((b"\x80", b"%PDF", b"#ROSBAG")):
        return None
    wide_text = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    formats = conventions.OTHER_FORMATS.items()
    by_name = (name for name, (_, ends) in formats if suffix in ends.split() and not wide_text)
    by_start = (name for name, (starts, _) in formats if head.startswith(tuple(starts.split())))
    return next(itertools.chain(by_name, by_start), None)
