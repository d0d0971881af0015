"""Filters the chosen columns of a table, group by group, and puts the results beside them."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from filterfm_jax.contract import Estimate
from filterfm_jax.model.recording import Recording
from filterfm_jax.tables import clock
from filterfm_jax.tables.selection import Choices, Selection, require_columns, select

SUFFIXES = {"value": "est", "lower": "q10", "upper": "q90", "rate": "rate", "surprise": "surprise"}
BASIC_FIELDS = ("value", "lower", "upper")

Recorder = Callable[..., Recording]


@dataclasses.dataclass(frozen=True)
class Hints:
    """Per channel: the noise's deviation (NaN: unknown) and, for an angle, its radians per unit."""

    noise_std: Float[np.ndarray, "channels"]
    radians: Float[np.ndarray, "channels"]

    @classmethod
    def by_name(
        cls,
        channels: Sequence[Hashable],
        noise_std: float | Mapping[Any, float] | None,
        angles: Mapping[Any, float],
    ) -> "Hints":
        if not isinstance(noise_std, Mapping):
            noise_std = dict.fromkeys(channels, np.nan if noise_std is None else noise_std)
        require_columns(channels, [*noise_std, *angles])
        return cls(*(np.array([x.get(c, np.nan) for c in channels]) for x in (noise_std, angles)))

    @property
    def angles(self) -> list[int]:
        return np.flatnonzero(np.isfinite(self.radians)).tolist()

    @property
    def factor(self) -> Float[np.ndarray, "channels"]:
        """What takes each channel to the model's units."""
        return np.nan_to_num(self.radians, nan=1.0)

    def restore(self, estimate: Estimate) -> Estimate:
        scaled = jax.tree.map(lambda x: x / self.factor, estimate) if self.angles else estimate
        return dataclasses.replace(scaled, surprise=estimate.surprise)


def result_names(
    existing: Sequence[Hashable], channels: Sequence[Hashable], fields: Sequence[str]
) -> list[str]:
    """Channel by channel, field by field. A clash with an existing column is an error."""
    names = [f"{channel}_{SUFFIXES[field]}" for channel in channels for field in fields]
    if clashes := sorted(set(names) & set(existing)):
        raise ValueError(f"The table already has a column {clashes[0]!r}; rename or drop it.")
    return names


def result_values(estimate: Estimate, fields: Sequence[str]) -> Float[np.ndarray, "*rows columns"]:
    stacked = np.stack([getattr(estimate, field) for field in fields], axis=-1)
    return stacked.reshape(*stacked.shape[:-2], -1)


def record_rows(
    record: Recorder, selection: Selection, hints: Hints, rows: np.ndarray
) -> Recording:
    times = None if selection.times is None else selection.times[rows]
    known = hints.noise_std * hints.factor if np.isfinite(hints.noise_std).any() else None
    y = selection.readings[rows] * hints.factor
    return record(y, times, clock.usual_interval(times), known, hints.angles)


def filter_selection(
    record: Recorder, selection: Selection, hints: Hints, smooth: bool = False
) -> tuple[Estimate, Float[np.ndarray, "channels"]]:
    """The estimates in the table's row order, and each channel's typical estimated noise."""
    *fields, noise = np.empty((len(SUFFIXES) + 1, *selection.readings.shape))
    for rows in selection.series:
        recording = record_rows(record, selection, hints, rows)
        estimate, noise[rows] = recording.smoothed() if smooth else recording.filtered()
        for field, part in zip(fields, jax.tree.leaves(estimate), strict=True):
            field[rows] = part
    typical = np.ma.median(np.ma.masked_equal(noise, 0), axis=0).filled(0)
    return hints.restore(Estimate(*fields)), typical / hints.factor


def with_results(
    table: pd.DataFrame, selection: Selection, estimate: Estimate, fields: Sequence[str]
) -> pd.DataFrame:
    names = result_names(list(table.columns), selection.channels, fields)
    added = pd.DataFrame(result_values(estimate, fields), index=table.index, columns=names)
    return pd.concat([table, added], axis=1).rename_axis(columns=table.columns.name)


def filter_frame(
    record: Recorder,
    frame: pd.DataFrame,
    time: Any,
    group: Any,
    columns: Any,
    noise_std: Any,
    angles: Any,
) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise ValueError("df must be a pandas DataFrame with at least one row and one column.")

    def listed(names: Any) -> list[Hashable]:
        return [] if names is None else list(names) if isinstance(names, list | tuple) else [names]

    # Index levels can be named like columns, and an index of times is the default clock.
    table, times = frame.copy(deep=False), listed(time)
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if time is None and not times and values.dtype.kind in "Mm":
            name = "index" if name is None else name
            times = [name]
        if name in (*times, *listed(group)) and name not in table.columns:
            table[name] = values
    choices = Choices(time=times or None, group=listed(group), columns=listed(columns) or None)
    selection = select(table.reset_index(drop=True), choices)
    hints = Hints.by_name(selection.channels, noise_std, dict.fromkeys(listed(angles), 1.0))
    return with_results(
        frame, selection, filter_selection(record, selection, hints)[0], BASIC_FIELDS
    )
