"""Formats that a library parses: NumPy arrays, Parquet, Excel sheets and GPX tracks.

A few bytes in one can stand for billions of cells, so each is measured before it is loaded.
"""

import contextlib
import datetime
import functools
import math
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from filterfm_jax.tables import dates, limits
from filterfm_jax.tables.instruments.contents import Contents
from filterfm_jax.tables.names import some


def array(path: Path) -> Contents:
    with path.open("rb") as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = header(file)
    if len(shape) not in (1, 2):
        raise ValueError(f"it has shape {shape}, but [T] or [T, M] is needed.")
    columns = math.prod(shape[1:]) * len(dtype.names or "1")
    limits.check_size(shape[0], columns, math.prod(shape) * dtype.itemsize)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded.")
    values = np.load(path, allow_pickle=False)
    table = pd.DataFrame(values.astype(dtype.newbyteorder("="), copy=False))
    table = table if dtype.names else table.rename(columns=lambda i: f"column{i + 1}")
    return Contents({"array": lambda: table}, {})


def is_parquet_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(8192)
    named = path.suffix.lower() == ".parquet" and bool(head)
    return named or (head.startswith(b"PAR1") and b"\0" in head)


def parquet_folder(path: Path) -> Contents:
    from filterfm_jax.tables import parquet  # Arrow's datasets are slow to import.

    source = parquet.opened(path)
    if parquet.cells(source) > limits.MAX_CELLS:
        raise ValueError(
            f"it has over {limits.MAX_CELLS:,} cells, which can only be filtered in batches: "
            "without --sort, --smooth, --every, --forecast or --plot."
        )
    tables = [parquet.to_pandas(x) for x in parquet.batches(source)] or [pd.DataFrame()]
    return Contents({"parquet": lambda: pd.concat(tables)}, {})


def parquet_file(path: Path) -> Contents:
    return Contents({"parquet": lambda: _parquet_table(path)}, {})


def _parquet_table(path: Path) -> pd.DataFrame:
    from pyarrow import parquet, types

    about, schema = parquet.read_metadata(path), parquet.read_schema(path)
    groups = [about.row_group(index) for index in range(about.num_row_groups)]
    rows = sum(
        max([group.num_rows, *(group.column(i).num_values for i in range(group.num_columns))])
        for group in groups
    )
    unpacked = sum(group.total_byte_size for group in groups)
    limits.check_size(max(rows, about.num_rows), about.num_columns, unpacked)
    # One long string, repeated, is then held once.
    texts = [f.name for f in schema if types.is_string(f.type) or types.is_large_string(f.type)]
    stored = parquet.read_table(path, read_dictionary=texts)
    table = stored.to_pandas(integer_object_nulls=True, date_as_object=False)
    for name in set(texts) & set(table.columns):
        table[name] = table[name].astype(object)
    for name, column in table.items():
        if isinstance(column.dtype, pd.PeriodDtype):
            table[name] = column.dt.to_timestamp()
    index = table.index
    if isinstance(index, pd.PeriodIndex):
        table.index = index = index.to_timestamp()
    # Small whole numbers are only row numbers, perhaps with rows taken out.
    kind = index.dtype.kind
    timed = kind == "f" or (kind in "iu" and len(index) > 0 and index.min() > 10**8)
    if timed and index.name is None and "time" not in table.columns:
        table = table.rename_axis("time")
    kept = any(table.index.names) or timed or kind not in "iu"
    kept = kept and not set(table.index.names) <= set(table.columns)
    return dates.in_numpy_types(table.reset_index(drop=not kept).rename(columns=str))


def _cell_text(value: object, number_format: str | None) -> str:
    if isinstance(value, datetime.datetime) and not re.search("[yd]", str(number_format).lower()):
        # A duration of a day or more, which a format with no date in it turns into one in 1900.
        elapsed = value - datetime.datetime(1899, 12, 31 if value.month < 3 else 30)
        value = elapsed if value.year == 1900 else value
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(abs(value).total_seconds(), 60)
        text = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}".removesuffix(".000000")
        return "-" * (value.days < 0) + text
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def workbook(path: Path, chosen: str | None) -> Contents:
    """Hidden sheets come last. Unless one is `chosen`, sheets that outweigh the first are named."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        limits.check_size(0, 0, sum(member.file_size for member in archive.infolist()))
    with contextlib.closing(openpyxl.load_workbook(path, read_only=True, keep_links=False)) as book:
        sheets = sorted(book.worksheets, key=lambda x: x.sheet_state != "visible")
        shown = [x for x in sheets if x.sheet_state == "visible"]
        first, *sizes = [(x.max_row or 0) * (x.max_column or 0) for x in shown] or [0]
    tables = {x.title: functools.partial(_sheet, path, x.title) for x in sheets}
    outweighed = chosen is None and sum(sizes) > first
    return Contents(
        tables, {f"the sheets {some(x.title for x in shown[1:])}": sum(sizes)} if outweighed else {}
    )


def _sheet(path: Path, name: str) -> pd.DataFrame:
    """Its cells as text, indexed by row from zero."""
    import openpyxl

    rows, width = {}, 0
    book = openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)
    with contextlib.closing(book):
        sheet = book[name]
        sheet.reset_dimensions()  # Some programs write them wrongly.
        for index, row in enumerate(sheet.rows):
            limits.check_size(index, 1)
            cells = ["" if x.value is None else _cell_text(x.value, x.number_format) for x in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows[index], width = cells, max(width, len(cells))
                limits.check_size(index + 1, width)
    table = pd.DataFrame([row + [""] * (width - len(row)) for row in rows.values()], list(rows))
    # In a single column, an empty row is a missing reading.
    return table.reindex(range(max(rows) + 1), fill_value="") if width == 1 else table


def track(path: Path, encoding: str) -> Contents:
    """The points of the tracks; or else of the routes; or else the waypoints."""
    import gpxpy.gpx

    Point = gpxpy.gpx.GPXTrackPoint | gpxpy.gpx.GPXRoutePoint | gpxpy.gpx.GPXWaypoint

    text = path.read_text(encoding=encoding).lstrip()
    limits.check_size(text.count("<"), 5)  # The parser takes five cells' memory for each tag.
    found = gpxpy.parse(text)
    tracks = [[point for part in x.segments for point in part.points] for x in found.tracks]
    lines: Sequence[Sequence[Point]] = tracks or [route.points for route in found.routes]
    paths = [points for points in lines if points] or [found.waypoints]
    rows = [
        (f"track{number}", x.time and x.time.isoformat(), x.latitude, x.longitude, x.elevation)
        for number, points in enumerate(paths, 1)
        for x in points
    ]
    table = pd.DataFrame(rows, columns=["track", "time", "latitude", "longitude", "elevation"])
    table = table.dropna(axis=1, how="all").iloc[:, int(len(paths) == 1) :]
    unused = {
        "the routes": tracks and found.routes,
        "the waypoints": paths != [found.waypoints] and found.waypoints,
        "the points' extensions, such as heart rate": any(x.extensions for x in paths[0]),
    }
    return Contents({"points": lambda: table}, {what: 0 for what, x in unused.items() if x})
