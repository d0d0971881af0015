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


def _variables(group: str, name: str, value: object) -> Iterator[Variable]:
    """Cells of lone values make one array, and others a group each, so that trials stay apart."""
    inner = f"{group}/{name}".lstrip("/")
    if isinstance(value, pd.DataFrame):
        units = dict(
            zip(
                value,
                value.attrs.get("VariableUnits") or value.attrs.get("varUnits") or (),
                strict=False,
            )
        )
        units = units if len(units) == value.shape[1] else {}
        for key, column in value.reset_index(drop=value.index.dtype.kind not in "Mm").items():
            yield _array(inner, str(key), column.to_numpy(), units.get(key, ""))
    elif not isinstance(value, np.ndarray):
        # The size of an object is not known, and it may be the recording.
        shape, kind = (
            getattr(value, "shape", (2,)),
            getattr(value, "classname", type(value).__name__),
        )
        yield _array(group, name, np.zeros(2))._replace(shape=shape, fault=f"a {kind} object")
    elif _is_plain(value) or not value.size:
        yield _array(group, name, value)
    elif value.dtype.names:
        lone = all(np.size(x) <= 1 and _is_plain(x) for item in value.flat for x in item)
        for n, part in enumerate(
            [value] if lone or value.size == 1 else np.split(value.ravel(), value.size), 1
        ):
            for field in value.dtype.names:
                yield from _variables(
                    inner if part is value else f"{inner}/{n}", field, part[field]
                )
    elif value.size == 1:
        yield from _variables(group, name, value.item())
    elif all(_is_plain(x) and x.size <= 1 for x in value.flat):
        cells = [x.ravel()[0] if x.size else np.nan for x in value.flat]
        yield _array(group, name, pd.Series(cells).to_numpy().reshape(value.shape))
    else:
        vectors = {x.size if _is_plain(x) and x.size == max(x.shape) else 0 for x in value.flat}
        alike = len(vectors) == 1 and min(vectors) and not conventions.CLOCK_NAME.fullmatch(name)
        for n, cell in enumerate(value.T.flat, 1):
            place = (group, f"{name}{n}") if alike else (f"{group}/{n}".lstrip("/"), name)
            yield from _variables(*place, cell)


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
