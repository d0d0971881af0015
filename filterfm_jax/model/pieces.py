"""Takes the pieces of a log, as tables, through a fleet."""

import dataclasses
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from filterfm_jax.model import chain, fleet, frames, placing
from filterfm_jax.model.fleet import FleetState, Key, Layout
from filterfm_jax.stages.protocol import Answer
from filterfm_jax.tables import stamps
from filterfm_jax.tables.names import resolved
from filterfm_jax.tables.selection import Choices, Selection, select, settled

Order = Literal["time", "arrival", "once"]
"""How rows are taken: in time order, or in the table's, or in time order with none sent again."""


class Advanced(NamedTuple):
    """The new rows' places, and their answer.

    `late` counts each series' rows that were lost, and `went_back` has those whose clock did.
    """

    rows: np.ndarray
    answer: Answer
    late: dict[Key, int]
    went_back: list[Key]


def about_clocks(late: dict[Key, int], went_back: list[Key]) -> Iterator[str]:
    if late:
        counts = ", ".join(f"{count:,} of {fleet.named([key])}" for key, count in late.items())
        yield f"Rows that are earlier than their series' last were left out: {counts}."
    if went_back:
        yield f"The clock went back, and is followed from there, in {fleet.named(went_back)}."


def selected(table: pd.DataFrame, choices: Choices, state: FleetState | None) -> Selection:
    """The first piece decides the columns' roles, unless they are named."""
    if state is None:
        return select(table, choices)
    began: dict = dict(zip(("time", "group", "columns", "inputs"), state.layout, strict=False))
    given = {k: getattr(choices, k) for k in began} | {"inputs": choices.inputs or None}
    names = {k: resolved(list(table), began[k] if x is None else x) for k, x in given.items()}
    return settled(table, dataclasses.replace(choices, **names))  # type: ignore[arg-type]


def begun(binding: frames.Binding, selection: Selection, state: FleetState | None) -> FleetState:
    """A new state, or a copy of one that agrees with the columns and the options."""
    roles = selection.time_columns, selection.group_columns, selection.channels
    time, group, channels, inputs = (tuple(map(str, x)) for x in (*roles, selection.input_columns))
    layout = Layout(time, group, channels, inputs, binding.period)
    options = chain.checked(binding.weights, len(channels), len(inputs), binding.told)
    if state is None:
        return FleetState({}, layout, options, binding.weights.fingerprint)
    state.require(layout, options)
    return dataclasses.replace(state, tracks=dict(state.tracks))


def advanced(
    binding: frames.Binding,
    state: FleetState,
    table: pd.DataFrame,
    selection: Selection,
    time_format: str | None = None,
    order: Order = "time",
) -> Advanced:
    """Moves `state` on. A log that is read "once" is refused if a series goes back in time."""
    clock = None
    if selection.times is not None:
        clock = stamps.of_table(table[selection.time_columns], selection.times, time_format)
    firsts = table[selection.group_columns].iloc[[rows[0] for rows in selection.series]]
    keys = [fleet.key_of(x) for x in firsts.to_numpy(object)]
    if len(set(keys)) < len(keys):
        twice = pd.Series(keys)[pd.Series(keys).duplicated()].iloc[0]
        raise ValueError(f"The series {', '.join(twice)!r} is spelled in two ways; choose one.")
    values = np.hstack([selection.readings * binding.factor, selection.inputs])
    series = {}
    for key, rows in zip(keys, selection.series, strict=True):
        past = state.tracks[key].past if key in state.tracks else placing.Past()
        if clock is None:
            series[key] = placing.Placed(rows, np.full(len(rows), np.nan), past)
        elif order == "once":
            series[key] = placing.later(past, clock, rows)
            _require_later(key, series[key].dt)
        else:
            parts = [rows] if order == "time" else _as_they_came(key, rows, selection)
            series[key] = placing.placed(past, clock, values, parts)
    owner = fleet.owner_of(binding.weights, state)
    answer = fleet.advance(owner, state, series, values, binding.noise_std)
    rows = np.sort(np.concatenate([x.rows for x in series.values()]))
    if answer is None:
        answer = binding.no_answer()
    else:
        answer = answer if len(rows) == len(table) else answer.mapped(lambda x: x[rows])
        answer = binding.in_table_units(answer, selection.readings)
    late = {key: x.late for key, x in series.items() if x.late}
    return Advanced(rows, answer, late, [key for key, x in series.items() if x.went_back])


def _as_they_came(key: Key, rows: np.ndarray, selection: Selection) -> list[np.ndarray]:
    assert selection.times is not None
    if (parts := placing.stretches(np.sort(rows), selection.times)) is None:
        raise ValueError(
            f"Time goes backwards again and again in {fleet.named([key])}; use --sort, or --group "
            "for several series."
        )
    return parts


def _require_later(key: Key, dt: np.ndarray) -> None:
    if dt[0] < 0:
        raise ValueError(
            f"Time goes backwards{f' in the series {key[0]!r}' if key else ''}, between one batch "
            "of rows and a later one. Sort the rows by time, or use Dask or Spark."
        )
