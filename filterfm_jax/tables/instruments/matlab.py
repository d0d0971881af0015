"""MAT files of every version, with their structs, cells, tables and dates."""

import collections
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from filterfm_jax.tables import conventions, limits
from filterfm_jax.tables.instruments import hdf5
from filterfm_jax.tables.instruments.contents import Contents, library
from filterfm_jax.tables.instruments.variables import Variable, contents

_OBJECT_SIZE = 100
_COMPRESSED = 15  # The type of such an element of a MAT file.


def _unpacked_bytes(path: Path, order: str) -> int:
    """A compressed element begins with the size of what it holds."""
    with path.open("rb") as file:
        tag, total = struct.Struct(f"{order}II"), file.seek(128)
        while len(start := file.read(tag.size)) == tag.size:
            (kind, size), place = tag.unpack(start), file.tell()
            if kind == _COMPRESSED:
                start = zlib.decompressobj().decompress(file.read(1024), 8)
            total += tag.unpack(start)[1]
            file.seek(place + size)
    return total


def _array(group: str, name: str, values: np.ndarray, unit: str = "") -> Variable:
    return Variable(group, name, values.shape, values.dtype.kind, lambda: (values, unit))


def _is_plain(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OV"


def _of_table(path: str, table: pd.DataFrame) -> Iterator[Variable]:
    stated = table.attrs.get("VariableUnits") or table.attrs.get("varUnits") or ()
    units = dict(zip(table, stated, strict=True)) if len(stated) == table.shape[1] else {}
    for key, column in table.reset_index(drop=table.index.dtype.kind not in "Mm").items():
        yield _array(path, str(key), column.to_numpy(), units.get(key, ""))


def _of_structs(path: str, structs: np.ndarray) -> Iterator[Variable]:
    """Many small structs are the rows of a log. Others, such as trials, are a group each."""
    small = (_is_plain(x) and x.size < structs.size for item in structs.flat for x in item)
    whole = structs.size == 1 or all(small)
    for n, part in enumerate([structs] if whole else np.split(structs.ravel(), structs.size), 1):
        for field in structs.dtype.names or ():
            yield from _variables(path if whole else f"{path}/{n}", field, part[field])


def _of_cells(group: str, name: str, cells: np.ndarray) -> Iterator[Variable]:
    """Many small cells are rows, a few long vectors are channels, and others are a group each."""
    sizes = {x.size if _is_plain(x) and x.size in (*x.shape, 1) else -1 for x in cells.flat}
    if sizes <= {0, 1}:
        lone = pd.Series([x.ravel()[0] if x.size else np.nan for x in cells.flat])
        yield _array(group, name, lone.to_numpy().reshape(cells.shape))
    elif len(sizes) == 1 and 0 < min(sizes) < cells.size:
        yield _array(group, name, np.stack([x.ravel() for x in cells.flat]))
    else:
        alike = len(sizes) == 1 and min(sizes) > 0 and not conventions.CLOCK_NAME.fullmatch(name)
        for n, cell in enumerate(cells.T.flat, 1):
            place = (group, f"{name}{n}") if alike else (f"{group}/{n}".lstrip("/"), name)
            yield from _variables(*place, cell)


def _variables(group: str, name: str, value: object) -> Iterator[Variable]:
    path = f"{group}/{name}".lstrip("/")
    if isinstance(value, pd.DataFrame):
        yield from _of_table(path, value)
    elif not isinstance(value, np.ndarray):
        # An object is not looked into, and may be the recording, so it outweighs a few numbers.
        kind = getattr(value, "classname", type(value).__name__)
        yield Variable(
            group, name, (_OBJECT_SIZE,), "V", lambda: (np.zeros(0), ""), fault=f"a {kind}"
        )
    elif _is_plain(value) or not value.size:
        yield _array(group, name, value)
    elif value.dtype.names:
        yield from _of_structs(path, value)
    elif value.size == 1:
        yield from _variables(group, name, value.item())
    else:
        yield from _of_cells(group, name, value)


def matlab(path: Path) -> Contents:
    with path.open("rb") as file:
        version = file.read(128)[124:]
    if version in (b"\0\2IM", b"\2\0MI") and not hdf5.measured(path):
        return hdf5.hdf5(path)
    if version in (b"\0\1IM", b"\1\0MI"):
        limits.check_size(0, 0, _unpacked_bytes(path, "<" if version.endswith(b"IM") else ">"))
    # Importing the library changes this option of pandas for the whole program.
    with pd.option_context("future.infer_string", pd.get_option("future.infer_string")):
        saved = library("matio").load_from_mat(path, add_table_attrs=True)
    found = [
        x for k, each in saved.items() if not k.startswith("__") for x in _variables("", k, each)
    ]
    settings: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for x in found:
        if x.size == 1 and not x.fault:
            settings[x.group][x.name] = str(x.load()[0].ravel()[0])
    return contents(found, settings, {})
