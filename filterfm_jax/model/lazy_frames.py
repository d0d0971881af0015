"""`filter_frame` for Dask, Spark and Polars' LazyFrame. The engine does all the scheduling.

No row is read before the result is asked for, so the columns' roles come from the schema alone.
"""

import dataclasses
import functools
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
            series = table.select(group).to_pandas().groupby(group, sort=False, dropna=False)
            cut = int(series.ngroup().to_numpy().argmax())
            if cut:
                yield table[:cut]
            held, enough = table[cut:].to_batches(), max(2 * (len(table) - cut), _BATCH_ROWS)
    if held:
        yield pa.Table.from_batches(held)


def _spark_partition(batches: Iterable[pa.RecordBatch], job: Job) -> Iterator[pa.RecordBatch]:
    for table in _whole_series(batches, list(map(str, job.choices.group or ()))):
        added = job.of_whole_series(parquet.to_pandas(table.select(job.used)))
        yield from frames.beside(table, added).to_batches()


def spark_schema(df: "pyspark.sql.DataFrame") -> pd.DataFrame:
    from pyspark.sql.pandas.types import to_arrow_schema

    return _empty(to_arrow_schema(df.schema))


def _empty(schema: pa.Schema) -> pd.DataFrame:
    fields = (x.with_type(pa.float64()) if pa.types.is_decimal(x.type) else x for x in schema)
    return parquet.to_pandas(pa.schema(fields).empty_table())


def by_spark(df: "pyspark.sql.DataFrame", job: Job) -> "pyspark.sql.DataFrame":
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import StructType

    _require_time(job, "Spark")
    keys = [df["`" + str(name).replace("`", "``") + "`"] for name in job.choices.group or ()]
    gathered = df.repartition(*keys).sortWithinPartitions(*keys) if keys else df.repartition(1)
    schema = StructType([*df.schema, *from_arrow_schema(job.added.schema)])
    return gathered.mapInArrow(lambda batches: _spark_partition(batches, job), schema)


def polars_schema(df: "polars.LazyFrame") -> pd.DataFrame:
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
                pieces.advanced(job.binding, state, table, selection, skip=False)[1]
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
