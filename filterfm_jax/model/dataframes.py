"""`filter_frame` and `advance_frame`: a table in, and the same kind out."""

import dataclasses
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar, cast

import narwhals as nw
import numpy as np
import pandas as pd

from filterfm_jax.model import frames, pieces
from filterfm_jax.model.fleet import FleetState
from filterfm_jax.model.weights import Weights
from filterfm_jax.tables import dates, grids
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.names import listed
from filterfm_jax.tables.selection import Choices, by_schema, select

Frame = TypeVar("Frame")


class Roles(NamedTuple):
    """Each is a name, several, or None."""

    time: object
    group: object
    columns: object
    inputs: object


class Request(NamedTuple):
    smooth: bool
    extras: Sequence[str]
    every: object
    at: object


def hints(
    noise_std: float | Mapping[Hashable, float] | None, period: object, told: Mapping[str, object]
) -> Hints:
    return Hints(
        noise_std=noise_std,
        angles=dict.fromkeys(listed(told.get("angles")), 1.0),
        period=period,
        told={name: x for name, x in told.items() if name != "angles"},
    )


def _choices(roles: Roles) -> Choices:
    return Choices(
        time=listed(roles.time) or None,
        group=None if roles.group is None else listed(roles.group),
        columns=listed(roles.columns) or None,
        inputs=listed(roles.inputs),
    )


def _eager(df: object) -> nw.DataFrame | None:
    given = nw.from_native(df, eager_only=True, pass_through=True)  # type: ignore[call-overload]
    return given if isinstance(given, nw.DataFrame) else None


def _in_pandas(given: nw.DataFrame) -> pd.DataFrame:
    """Whole numbers with a gap stay whole, since floats would merge long ids."""
    found = given.to_pandas()
    for column in given.iter_columns():
        if column.dtype.is_integer() and column.null_count():
            whole = column.fill_null(0).to_numpy(), column.is_null().to_numpy()
            found[column.name] = pd.arrays.IntegerArray(*whole)
    return found


def _converted(found: pd.DataFrame, given: nw.DataFrame, same_rows: bool) -> object:
    """Back to the kind of `given`, whose own columns stay as they are."""
    added = found.drop(columns=given.columns) if same_rows else found
    converted = nw.from_arrow(added.reset_index(drop=True), backend=given.implementation)
    return (given.with_columns(*converted.iter_columns()) if same_rows else converted).to_native()


def filter_frame(weights: Weights, df: Frame, roles: Roles, told: Hints, asked: Request) -> Frame:
    if isinstance(df, pd.DataFrame):
        return cast(Frame, _filtered(weights, df, roles, told, asked))
    same_rows = asked.every is None and asked.at is None
    if (given := _eager(df)) is not None:
        found = _filtered(weights, _in_pandas(given), roles, told, asked)
        return cast(Frame, _converted(found, given, same_rows))
    from filterfm_jax.model import lazy_frames  # Arrow's datasets are slow to import.

    engine = lazy_frames.ENGINES.get(type(df).__module__.partition(".")[0])
    if engine is None or not type(df).__name__.endswith("Frame"):
        raise ValueError(
            f"df must be a pandas, Polars, Dask or Spark DataFrame, but is a {type(df).__name__}."
        )
    if not same_rows:
        raise ValueError("every and at need a table in memory, so collect this one first.")
    schema, run = engine
    fields = frames.fields_of(asked.extras, told)
    return run(
        df, lazy_frames.Job.of(weights, schema(df), _choices(roles), told, fields, asked.smooth)
    )


def advance_frame(
    weights: Weights, state: object, df: Frame, roles: Roles, told: Hints, extras: Sequence[str]
) -> tuple[FleetState | None, Frame]:
    if state is not None and not isinstance(state, FleetState):
        raise TypeError(
            f"state must be None or from advance_frame, but is a {type(state).__name__}."
        )
    given = None if isinstance(df, pd.DataFrame) else _eager(df)
    if not isinstance(frame := df if given is None else _in_pandas(given), pd.DataFrame):
        raise ValueError(f"df must be a pandas or Polars DataFrame, but is a {type(df).__name__}.")
    table, choices, _ = _flattened(frame, roles)
    choices = dataclasses.replace(frames.for_model(choices, weights), sort=True)
    if len(table):
        selection = pieces.selected(table, choices, state)
        binding = frames.Binding.of(weights, selection.channels, told.timed(selection))
        state = pieces.begun(binding, selection, state)
        rows, answer, late, went_back = pieces.advanced(binding, state, table, selection)
        for message in pieces.about_clocks(late, went_back):
            warnings.warn(message, RuntimeWarning, stacklevel=3)
    else:  # A day with no rows.
        channels = state.layout.channels if state else by_schema(table, choices).columns
        binding = frames.Binding.of(weights, list(channels or ()), told)
        rows, answer = np.zeros(0, int), binding.no_answer()
    fields = frames.fields_of(extras, told)
    names = binding.result_names(frame.columns, fields)
    found = frames.with_results(frame.iloc[rows], names, answer.estimate(), fields)
    return state, cast(Frame, found if given is None else _converted(found, given[rows], True))


def _flattened(frame: pd.DataFrame, roles: Roles) -> tuple[pd.DataFrame, Choices, list[Hashable]]:
    """Index levels can be named like columns, and an index of times is the default clock."""
    table, times, groups = frame.copy(deep=False), listed(roles.time), listed(roles.group)
    indexing = []
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        values = values.to_timestamp() if isinstance(values, pd.PeriodIndex) else values
        if roles.time is None and not times and values.dtype.kind in "Mm":
            name = "index" if name is None else name
            times = [name]
        if name in (*times, *groups) and name not in table.columns:
            table[name] = values
            indexing.append(name)
    choices = _choices(roles._replace(time=times))
    return dates.in_numpy_types(table.reset_index(drop=True)), choices, indexing


def _filtered(
    weights: Weights, frame: pd.DataFrame, roles: Roles, told: Hints, asked: Request
) -> pd.DataFrame:
    if frame.empty:
        raise ValueError("df must be a DataFrame with at least one row and one column.")
    if asked.every is not None and asked.at is not None:
        raise ValueError("Pass either every= or at=, but not both.")
    table, choices, indexing = _flattened(frame, roles)
    selection = select(table, frames.for_model(choices, weights))
    selection = selection if asked.every is None else selection.with_period(told.period)
    binding = frames.Binding.of(weights, selection.channels, told.timed(selection))
    fields, grid = frames.fields_of(asked.extras, told), None
    if asked.every is not None:
        grid = grids.regular(table, selection, asked.every, "every", None)
    elif asked.at is not None:
        grid = grids.chosen(table, selection, asked.at)
    rows = frame if grid is None else grid.table
    names = binding.result_names(rows.columns, fields)
    answer = binding.answers(selection, asked.smooth, grid and grid.points)
    found = frames.with_results(rows, names, answer.estimate(), fields)
    return found.set_index(indexing) if grid and indexing else found
