"""MAT and HDF5 files. The numeric arrays of one group that have one length make a table."""

import functools
import math
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from filterfm_jax.tables import conventions, limits
from filterfm_jax.tables.instruments.columns import Tables, library, named, sampled

_COMPRESSED = 15  # The type of such an element of a MAT file.


class _Variable(NamedTuple):
    """Its longer axis is time. `rate` is one that its attributes, or its group's, state."""

    group: str
    name: str
    shape: tuple[int, ...]
    fields: int
    load: Callable[[], np.ndarray]
    unit: object = None
    rate: float | None = None


def _rate(numbers: Mapping[str, object]) -> float | None:
    for name, value in numbers.items():
        number = np.ravel(value)  # type: ignore[call-overload]
        if number.size == 1 and number.dtype.kind in "iuf" and number[0] > 0:
            if conventions.RATE_NAME.fullmatch(conventions.words(name)):
                return float(number[0])
            if conventions.STEP_NAME.fullmatch(conventions.words(name)):
                return 1 / float(number[0])
    return None


def _table(members: list[_Variable], variables: list[_Variable]) -> pd.DataFrame:
    rows = max(members[0].shape)
    limits.check_size(rows, sum(x.fields * math.prod(x.shape) // rows for x in members))
    columns = []
    for variable in members:
        array = variable.load()
        for field in array.dtype.names or [None]:
            values = array[field] if field else array
            values = (values if len(values) == rows else values.T).reshape(rows, -1)
            for index, column in enumerate(values.T, 1):
                name = f"{field or variable.name}{index if values.shape[1] > 1 else ''}"
                columns += [(named(name, variable.unit), column)] * (column.dtype.kind in "biuf")
    scalars = (
        x for x in variables if math.prod(x.shape) == 1 and x.group in ("", members[0].group)
    )
    rate = members[0].rate or _rate({x.name: x.load() for x in scalars if x.fields == 1})
    timed = any(conventions.CLOCK_NAME.fullmatch(name) for name, _ in columns)
    return sampled(columns, None if timed else rate)


def _tables(variables: list[_Variable]) -> Tables:
    """A table goes by its group's name, or by its first variable's."""
    sets: dict[tuple[str, int], list[_Variable]] = {}
    for x in variables:
        if len(x.shape) <= 2 and math.prod(x.shape) > 1:
            sets.setdefault((x.group, max(x.shape)), []).append(x)
    groups = [group for group, _ in sets]
    return {
        group
        if group and groups.count(group) == 1
        else f"{group}/{x[0].name}".lstrip("/"): functools.partial(_table, x, variables)
        for (group, _), x in sets.items()
    }


def hdf5(path: Path) -> Tables:
    """MATLAB's 7.3 files are HDF5 too. Data that lies in other files is not followed."""
    h5py, variables = library("h5py"), []

    def load(name: str) -> np.ndarray:
        with h5py.File(path, "r") as file:
            limits.check_size(0, 0, file[name].nbytes)
            return np.asarray(file[name][()])

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        for name in (x for x in names if not x.startswith("#")):
            item = file[name]
            if not isinstance(item, h5py.Dataset) or item.external or item.is_virtual:
                continue
            text = item.attrs.get("MATLAB_class") == b"char" or "MATLAB_object_decode" in item.attrs
            if (
                item.shape is not None
                and not text
                and (item.dtype.kind in "biuf" or item.dtype.names)
            ):
                about, (group, _, own) = (
                    {**file.attrs, **item.parent.attrs, **item.attrs},
                    name.rpartition("/"),
                )
                unit = item.attrs.get("units", item.attrs.get("unit"))
                size = item.shape, len(item.dtype.names or "1")
                variables.append(
                    _Variable(group, own, *size, functools.partial(load, name), unit, _rate(about))
                )
    return _tables(variables)


def _unpacked_bytes(path: Path) -> int:
    """A compressed element begins with the size of what it holds."""
    with path.open("rb") as file:
        tag, total = struct.Struct("<II" if file.read(128)[126:] == b"IM" else ">II"), 0
        while len(start := file.read(tag.size)) == tag.size:
            (kind, size), place = tag.unpack(start), file.tell()
            inner = (
                zlib.decompressobj().decompress(file.read(1024), 8)
                if kind == _COMPRESSED
                else start
            )
            total += tag.unpack(inner)[1]
            file.seek(place + size)
    return total


def _numeric(group: str, values: Mapping[str, object]) -> Iterator[_Variable]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _numeric(f"{group}/{name}".lstrip("/"), value)
        elif isinstance(value, int | float | np.ndarray) and not name.startswith("__"):
            array = np.asarray(value)
            yield from [_Variable(group, name, array.shape, 1, array.view)] * (
                array.dtype.kind in "biuf"
            )


def matlab(path: Path) -> Tables:
    limits.check_size(0, 0, _unpacked_bytes(path))
    return _tables(list(_numeric("", library("scipy.io").loadmat(path, simplify_cells=True))))
