"""`filter_frame`: a pandas or Polars table in, and the same kind out."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar, cast

import narwhals as nw
import pandas as pd

from filterfm_jax.model import frames
from filterfm_jax.model.weights import Weights
from filterfm_jax.tables import dates, grids
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.names import listed
from filterfm_jax.tables.selection import Choices, select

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
        period=None if period is None else grids.interval(period, "period"),
        told={name: x for name, x in told.items() if name != "angles"},
    )


def filter_frame(weights: Weights, df: Frame, roles: Roles, told: Hints, asked: Request) -> Frame:
    if isinstance(df, pd.DataFrame):
        return cast(Frame, _filtered(weights, df, roles, told, asked))
    given = nw.from_native(df, eager_only=True, pass_through=True)
    if not isinstance(given, nw.DataFrame):
        raise ValueError(f"df must be a pandas or Polars DataFrame, but is a {type(df).__name__}.")
    found = _filtered(weights, given.to_pandas(), roles, told, asked)
    same_rows = asked.every is None and asked.at is None
    added = found.drop(columns=given.columns) if same_rows else found
    converted = nw.from_arrow(added.reset_index(drop=True), backend=given.implementation)
    whole = given.with_columns(*converted.iter_columns()) if same_rows else converted
    return cast(Frame, whole.to_native())


def _filtered(
    weights: Weights, frame: pd.DataFrame, roles: Roles, told: Hints, asked: Request
) -> pd.DataFrame:
    if frame.empty:
        raise ValueError("df must be a DataFrame with at least one row and one column.")
    if asked.every is not None and asked.at is not None:
        raise ValueError("every and at contradict each other.")
    # Index levels can be named like columns, and an index of times is the default clock.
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
    choices = Choices(time=times or None, group=None if roles.group is None else groups)
    columns = listed(roles.columns) or None
    choices = dataclasses.replace(choices, columns=columns, inputs=listed(roles.inputs))
    table = dates.in_numpy_types(table.reset_index(drop=True))
    selection = select(table, frames.for_model(choices, weights))
    binding = frames.Binding.of(weights, selection.channels, told)
    fields, grid = frames.fields_of(asked.extras, told), None
    if asked.every is not None:
        grid = grids.regular(table, selection, grids.interval(asked.every, "every"), None)
    elif asked.at is not None:
        grid = grids.chosen(table, selection, asked.at)
    rows = frame if grid is None else grid.table
    names = binding.result_names(rows.columns, fields)
    answer = binding.answers(selection, asked.smooth, grid and grid.points)
    found = frames.with_results(rows, names, answer.estimate(), fields)
    return found.set_index(indexing) if grid and indexing else found
