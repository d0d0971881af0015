"""Parquet a batch at a time: a file or a folder of them in, and one file out."""

import collections
import contextlib
import itertools
import json
import re
from collections.abc import Callable, Collection, Hashable, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import dataset, parquet

from filterfm_jax.tables import limits, numbers, omissions
from filterfm_jax.tables.containers import is_parquet_file
from filterfm_jax.tables.names import some

BATCH_CELLS = 3_000_000
_BUFFER_BYTES = 2**20


def _in_natural_order(path: Path) -> list[str | int]:
    """part.2 comes before part.10."""
    return [int(x) if n % 2 else x for n, x in enumerate(re.split(r"(\d+)", str(path)))]


def opened(path: Path) -> dataset.FileSystemDataset:
    """Folders such as `day=3` add a column. Names that begin with a dot or _ hold no data."""
    found = sorted(path.rglob("*"), key=_in_natural_order) if path.is_dir() else [path]
    found = [
        x for x in found if x.is_file() and not any(y[0] in "._" for y in x.relative_to(path).parts)
    ]
    files, others = ([x for x in found if is_parquet_file(x) == kind] for kind in (True, False))
    if not files:
        raise ValueError(f"{path} holds no Parquet files.")
    base = str(path if path.is_dir() else path.parent)
    with _reading(path):
        source = dataset.dataset(
            list(map(str, files)), partitioning="hive", partition_base_dir=base
        )
    schema = _unified(source)
    if others:
        share = sum(x.stat().st_size for x in others) / sum(x.stat().st_size for x in files)
        what = f"{some(x.relative_to(path) for x in others)} (not Parquet)"
        schema = schema.with_metadata(
            {omissions.LEFT_OUT: json.dumps({what: share * cells(source)})}
        )
    return dataset.FileSystemDataset(
        list(source.get_fragments()), schema, source.format, source.filesystem
    )


def _unified(source: dataset.FileSystemDataset) -> pa.Schema:
    """Each column gets a type that holds its values in every file. Nulls have no say in that."""
    schemas = []
    for fragment in source.get_fragments():
        with _reading(fragment.path):
            about, own = parquet.read_metadata(fragment.path), fragment.physical_schema
        nulls = collections.Counter[str]()
        for group in map(about.row_group, range(about.num_row_groups)):
            for x in map(group.column, range(group.num_columns)):
                nulls[x.path_in_schema] += (x.statistics and x.statistics.null_count) or 0
        kinds = {
            x.name: x.type.value_type if pa.types.is_dictionary(x.type) else x.type for x in own
        }
        empty = {name: pa.null() for name in kinds if nulls[name] == about.num_rows}
        schemas.append(pa.schema(kinds | empty))
    try:
        whole = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(
            f"The files of the folder hold unlike columns of one name: {error}"
        ) from error
    # The first file's schema also has the folders' columns, and the types of columns of nulls.
    first = {x.name: x for x in source.schema}
    fields = [first.get(x.name, x) if pa.types.is_null(x.type) else x for x in whole]
    return pa.schema([*fields, *(x for name, x in first.items() if name not in whole.names)])


@contextlib.contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"Cannot read {path} as Parquet: {error}") from error


def _pieces(source: dataset.FileSystemDataset, rows: int) -> Iterator[pa.Table]:
    """Without the row numbers that pandas and Dask store."""
    index = [x for x in source.schema if re.fullmatch(r"__\w*index\w*__", x.name)]
    kept = [x for x in source.schema if x not in index or pa.types.is_temporal(x.type)]
    schema = pa.schema(kept, source.schema.metadata)
    for fragment in source.get_fragments():
        keys = dataset.get_partition_keys(fragment.partition_expression)
        with _reading(fragment.path):
            file = parquet.ParquetFile(fragment.path, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            for batch in file.iter_batches(rows, use_threads=False):
                own = {k: batch[k] for k in batch.schema.names if batch[k].null_count < len(batch)}
                own |= {name: pa.repeat(key, len(batch)) for name, key in keys.items()}
                columns = [own[x] if x in own else pa.nulls(len(batch)) for x in schema.names]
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
    left_out = (table.schema.metadata or {}).get(omissions.LEFT_OUT.encode())
    return omissions.added(found, json.loads(left_out)) if left_out else found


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
