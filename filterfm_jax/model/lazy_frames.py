"""`filter_frame` for Dask, Spark and Polars' LazyFrame. The engine does all the scheduling.

No row is read before the result is asked for, so the columns' roles come from the schema alone.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from filterfm_jax.model import chain, frames, pieces
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.protocol import Answer
from filterfm_jax.tables import dates, parquet
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.selection import Choices, by_schema, settled, unit_of

if TYPE_CHECKING:
    import dask.dataframe
    import polars
    import pyspark.sql

_BATCH_ROWS = 200_000
_OLDEST_POLARS = (1, 37, 1)  # Before it, an error upstream of `collect_batches` just ends the rows.
_SPARK_KINDS = {
    **dict.fromkeys(("byte", "short", "integer", "long"), "i8"),
    **dict.fromkeys(("float", "double", "decimal"), "f8"),
    **dict.fromkeys(("date", "timestamp", "timestamp_ntz"), "M8[us]"),
    "daytimeinterval": "m8[us]",
    "boolean": "?",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """All that a worker needs. `added` has the names and types of the results, and no rows."""

    binding: frames.Binding
    choices: Choices
    fields: Sequence[str]
    smooth: bool
    added: pa.Table

    @classmethod
    def of(
        cls,
        weights: Weights,
        empty: pd.DataFrame,
        choices: Choices,
        hints: Hints,
        fields: Sequence[str],
        smooth: bool,
    ) -> "Job":
        choices = by_schema(dates.in_numpy_types(empty), frames.for_model(choices, weights))
        unit = unit_of(empty[list(choices.time or ())], choices).with_period(hints.period)
        hints = dataclasses.replace(hints, unit=unit)
        binding = frames.Binding.of(weights, list(choices.columns or ()), hints)
        chain.checked(weights, len(binding.channels), len(choices.inputs), binding.told)
        chain.check(weights, *["smooth"] * smooth)
        names = binding.result_names(empty.columns, fields)
        added = frames.arrow_results(names, binding.no_answer().estimate(), fields)
        return cls(binding, choices, fields, smooth, added)

    @property
    def used(self) -> list[Hashable]:
        roles = self.choices.time, self.choices.group, self.choices.columns, self.choices.inputs
        return [name for role in roles for name in role or ()]

    def results(self, answer: Answer) -> pa.Table:
        return frames.arrow_results(self.added.column_names, answer.estimate(), self.fields)

    def of_whole_series(self, table: pd.DataFrame, ordered: bool = False) -> pa.Table:
        """Unless `ordered`, rows of one time go by their values, so a retry changes nothing."""
        if table.empty:
            return self.added
        table = dates.in_numpy_types(table[self.used].reset_index(drop=True))
        selection = settled(table, dataclasses.replace(self.choices, sort=True))
        if not ordered and (times := selection.times) is not None:
            keys = *selection.inputs.T, *selection.readings.T, times
            series = [
                rows if np.diff(times[rows]).all() else rows[np.lexsort([x[rows] for x in keys])]
                for rows in selection.series
            ]
            selection = dataclasses.replace(selection, series=series)
        return self.results(self.binding.answers(selection, self.smooth))


def _require_time(job: Job, engine: str) -> None:
    if not job.choices.time:
        raise ValueError(f"{engine} keeps no order of rows, so name the time column with time=.")


def _dask_partition(partition: pd.DataFrame, job: Job, types: pd.Series) -> pd.DataFrame:
    added = job.of_whole_series(partition).to_pandas().astype(types).set_axis(partition.index)
    return pd.concat([partition, added], axis=1)


def dask_schema(df: "dask.dataframe.DataFrame") -> pd.DataFrame:
    from dask.dataframe.utils import make_meta

    return make_meta(df)


def by_dask(df: "dask.dataframe.DataFrame", job: Job) -> "dask.dataframe.DataFrame":
    _require_time(job, "Dask")
    added, group = job.added.to_pandas(), list(job.choices.group or ())
    added = added.astype({k: "string[pyarrow]" for k, x in added.dtypes.items() if x.kind == "O"})
    work = functools.partial(_dask_partition, job=job, types=added.dtypes)
    gathered = df.shuffle(group) if group else df.repartition(npartitions=1)
    return gathered.map_partitions(work, meta=work(dask_schema(df)))


def _whole_series(batches: Iterable[pa.RecordBatch], group: list[str]) -> Iterator[pa.Table]:
    """Joins batches in which each series' rows are together, and cuts them between series."""
    held, enough = list[pa.RecordBatch](), _BATCH_ROWS
    for batch in batches:
        held.append(batch)
        if group and sum(map(len, held)) >= enough:
            table = pa.Table.from_batches(held)
            series = parquet.to_pandas(table.select(group)).groupby(group, sort=False, dropna=False)
            cut = int(series.ngroup().to_numpy().argmax())
            if cut:
                yield table[:cut]
            held, enough = table[cut:].to_batches(), max(2 * (len(table) - cut), _BATCH_ROWS)
    if held:
        yield pa.Table.from_batches(held)


def _spark_partition(
    batches: Iterable[pa.RecordBatch], job: Job, names: list[str]
) -> Iterator[pa.RecordBatch]:
    """Spark knows the columns by their places, and the job by their `names`."""
    named = (pa.RecordBatch.from_arrays(batch.columns, names) for batch in batches)
    for table in _whole_series(named, list(map(str, job.choices.group or ()))):
        found = frames.beside(table, job.of_whole_series(parquet.to_pandas(table.select(job.used))))
        yield from found.rename_columns(_by_place(found.column_names)).to_batches()


def _by_place(names: Sequence[str]) -> list[str]:
    """`mapInArrow` takes a dot in a name for a struct's field."""
    return [f"c{n}" for n in range(len(names))]


def spark_schema(df: "pyspark.sql.DataFrame") -> pd.DataFrame:
    """Only the kinds of the columns matter, and pyspark's own conversion is not public."""
    kinds = {x.name: _SPARK_KINDS.get(x.dataType.typeName(), "O") for x in df.schema}
    return pd.DataFrame({name: np.zeros(0, kind) for name, kind in kinds.items()})


def _empty(schema: pa.Schema) -> pd.DataFrame:
    fields = (x.with_type(pa.float64()) if pa.types.is_decimal(x.type) else x for x in schema)
    return parquet.to_pandas(pa.schema(fields).empty_table())


def by_spark(df: "pyspark.sql.DataFrame", job: Job) -> "pyspark.sql.DataFrame":
    from pyspark.sql import types

    _require_time(job, "Spark")
    names, plain = df.columns, df.toDF(*_by_place(df.columns))
    keys = [plain.columns[names.index(str(name))] for name in job.choices.group or ()]
    gathered = (
        plain.repartition(*keys).sortWithinPartitions(*keys) if keys else plain.repartition(1)
    )
    kinds = {pa.float64(): types.DoubleType(), pa.int64(): types.LongType()}
    whole = [*names, *job.added.column_names]
    schema = types.StructType(list(plain.schema))
    for name, field in zip(_by_place(whole)[len(names) :], job.added.schema, strict=True):
        schema.add(name, kinds.get(field.type, types.StringType()))
    work = functools.partial(_spark_partition, job=job, names=names)
    return gathered.mapInArrow(work, schema).toDF(*whole)


def polars_schema(df: "polars.LazyFrame") -> pd.DataFrame:
    import polars

    if tuple(map(int, re.findall(r"\d+", polars.__version__)[:3])) < _OLDEST_POLARS:
        raise ImportError(
            f"A LazyFrame needs Polars {'.'.join(map(str, _OLDEST_POLARS))} or later, since "
            f"{polars.__version__} loses rows after an error. Upgrade it, or pass df.collect()."
        )
    return _empty(df.collect_schema().to_frame().to_arrow().schema)


def _polars_batches(df: "polars.LazyFrame", job: Job) -> Iterator["polars.DataFrame"]:
    """In the table's order, with a state for each series. The smoother needs all rows at once."""
    import polars

    state = None
    for batch in [df.collect()] if job.smooth else df.collect_batches(chunk_size=_BATCH_ROWS * 5):
        table = parquet.to_pandas(batch.select(map(str, job.used)).to_arrow())
        if job.smooth or table.empty:
            added = job.of_whole_series(table, ordered=True)
        else:
            selection = settled(table, dataclasses.replace(job.choices, sort=True))
            state = state or pieces.begun(job.binding, selection, None)
            added = job.results(
                pieces.advanced(job.binding, state, table, selection, order="once").answer
            )
        yield batch.hstack(polars.DataFrame(added))


def by_polars(df: "polars.LazyFrame", job: Job) -> "polars.LazyFrame":
    import polars
    from polars.io.plugins import register_io_source

    def source(
        columns: list[str] | None, predicate: "polars.Expr | None", rows: int | None, _: int | None
    ) -> Iterator["polars.DataFrame"]:
        """Polars leaves it to a source to drop what the query does not want."""
        for batch in _polars_batches(df, job):
            batch = batch if rows is None else batch.head(rows)
            rows = None if rows is None else rows - len(batch)
            batch = batch if predicate is None else batch.filter(predicate)
            yield batch if columns is None else batch.select(columns)
            if rows == 0:
                return

    schema = {**df.collect_schema(), **polars.DataFrame(job.added).schema}
    return register_io_source(source, schema=schema)


ENGINES: dict[str, tuple[Callable, Callable]] = {
    "dask": (dask_schema, by_dask),
    "pyspark": (spark_schema, by_spark),
    "polars": (polars_schema, by_polars),
}
"""By the package that a frame comes from: how to get its schema, and how to run a job."""
