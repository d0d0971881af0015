"""Parquet a batch at a time: a file or a folder of them in, and one file out."""

import contextlib
import itertools
import re
from collections.abc import Callable, Collection, Hashable, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import dataset, parquet

from filterfm_jax.tables import limits, numbers

BATCH_CELLS = 3_000_000
_BUFFER_BYTES = 2**20


def _in_natural_order(path: Path) -> list[str | int]:
    """part.2 comes before part.10."""
    return [int(x) if n % 2 else x for n, x in enumerate(re.split(r"(\d+)", str(path)))]


def opened(path: Path) -> dataset.FileSystemDataset:
    """Folders such as `day=3` add a column. Names that begin with a dot or _ are passed over."""
    files = sorted(path.rglob("*.parquet"), key=_in_natural_order) if path.is_dir() else [path]
    shown = [
        str(x)
        for x in files
        if x.is_file() and not any(part[0] in "._" for part in x.relative_to(path).parts)
    ]
    if not shown:
        raise ValueError(f"{path} holds no Parquet files.")
    base = str(path if path.is_dir() else path.parent)
    with _reading(path):
        return dataset.dataset(shown, partitioning="hive", partition_base_dir=base)


@contextlib.contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"Cannot read {path} as Parquet: {error}") from error


def _pieces(source: dataset.FileSystemDataset, rows: int) -> Iterator[pa.Table]:
    """Without the row numbers that pandas and Dask store."""
    index = [x for x in source.schema if re.fullmatch(r"__\w*index\w*__", x.name)]
    schema = pa.schema(x for x in source.schema if x not in index or pa.types.is_temporal(x.type))
    for fragment in source.get_fragments():
        keys = dataset.get_partition_keys(fragment.partition_expression)
        with _reading(fragment.path):
            file = parquet.ParquetFile(fragment.path, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            own = {*file.schema_arrow.names, *keys} - {x.name for x in index}
            if other := own ^ (set(schema.names) - {x.name for x in index}):
                raise ValueError(f"{fragment.path} and the first file differ in {min(other)!r}.")
            for batch in file.iter_batches(rows, use_threads=False):
                columns = [
                    pa.repeat(keys[x], len(batch)) if x in keys else batch[x] for x in schema.names
                ]
                yield pa.table(columns, schema.names).cast(schema)


def batches(source: dataset.FileSystemDataset) -> Iterator[pa.Table]:
    """Each has about `BATCH_CELLS`, however the files are cut."""
    limits.check_size(0, len(source.schema))
    rows, held = max(BATCH_CELLS // len(source.schema), 1), list[pa.Table]()
    for piece in itertools.chain(_pieces(source, max(rows // 8, 1)), [None]):
        held += [] if piece is None or not len(piece) else [piece]
        if held and (piece is None or sum(map(len, held)) >= rows):
            yield pa.concat_tables(held)
            held = []


def cells(source: dataset.FileSystemDataset) -> int:
    with _reading(source.files[0]):
        return source.count_rows() * len(source.schema)


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """Whole numbers with a gap stay whole, since floats would merge long ids."""
    found = table.to_pandas(date_as_object=False, ignore_metadata=True, use_threads=False)
    for n, column in enumerate(table.columns):
        if pa.types.is_integer(column.type) and column.null_count:
            kind = pd.UInt64Dtype() if column.type == pa.uint64() else pd.Int64Dtype()
            found.isetitem(n, kind.__from_arrow__(column))
    return found


def from_pandas(table: pd.DataFrame, numeric: Collection[Hashable] = ()) -> pa.Table:
    """Cells that were read as text stay text, but for the `numeric` columns that hold no other."""

    def converted(name: Hashable, column: pd.Series) -> pa.Array | pa.ChunkedArray:
        if column.dtype != object:
            return pa.array(column)
        if name in numeric:
            with contextlib.suppress(ValueError, TypeError):
                return pa.array(pd.to_numeric(numbers.plain(column)))
        with contextlib.suppress(pa.ArrowException):
            if not pa.types.is_null((found := pa.array(column, from_pandas=True)).type):
                return found
        return pa.array(column.astype("string"), pa.string())

    return pa.table({str(name): converted(name, column) for name, column in table.items()})


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    with contextlib.ExitStack() as stack:
        writers: list[parquet.ParquetWriter] = []

        def write(table: pa.Table) -> None:
            if not writers:
                repeating = [x.name for x in table.schema if not pa.types.is_floating(x.type)]
                writer = parquet.ParquetWriter(path, table.schema, use_dictionary=repeating)
                writers.append(stack.enter_context(writer))
            writers[0].write_table(table)

        yield write
