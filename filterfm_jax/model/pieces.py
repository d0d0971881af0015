"""Takes the pieces of a log, as tables, through a fleet."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from filterfm_jax.model import chain, fleet, frames
from filterfm_jax.model.fleet import FleetState, Layout
from filterfm_jax.stages.protocol import Answer
from filterfm_jax.tables import stamps
from filterfm_jax.tables.names import resolved
from filterfm_jax.tables.selection import Choices, Selection, select, settled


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
    skip: bool = True,
) -> tuple[np.ndarray, Answer]:
    """Moves `state` on. Gives the new rows' places, and their answer.

    Unless told to `skip` the rows that were seen, it refuses a series that goes back in time.
    """
    clock = None
    if selection.times is not None:
        clock = stamps.of_table(table[selection.time_columns], selection.times, time_format)
    firsts = table[selection.group_columns].iloc[[rows[0] for rows in selection.series]]
    keys = [fleet.key_of(x) for x in firsts.to_numpy(object)]
    if len(set(keys)) < len(keys):
        twice = pd.Series(keys)[pd.Series(keys).duplicated()].iloc[0]
        raise ValueError(f"The series {', '.join(twice)!r} is spelled in two ways; choose one.")
    values = np.hstack([selection.readings * binding.factor, selection.inputs])
    piece = fleet.Piece(
        dict(zip(keys, selection.series, strict=True)), values, clock, binding.noise_std
    )
    for key, rows in piece.series.items():
        if skip:
            piece.series[key] = fleet.unseen(state.tracks.get(key), piece, rows)
        elif clock is not None and (track := state.tracks.get(key)):
            _require_later(key, clock.since(rows[:1], track.clock.last or "0"))
    answer = fleet.advance(fleet.owner_of(binding.weights, state), state, piece)
    rows = np.sort(np.concatenate(list(piece.series.values())))
    if answer is None:
        return rows, binding.no_answer()
    return rows, binding.in_table_units(
        answer if len(rows) == len(table) else answer.mapped(lambda x: x[rows]), selection.readings
    )


def _require_later(key: Sequence[str], since: np.ndarray) -> None:
    if since[0] < 0:
        raise ValueError(
            f"Time goes backwards{f' in the series {key[0]!r}' if key else ''}, between one batch "
            "of rows and a later one. Sort the rows by time, or use Dask or Spark."
        )
