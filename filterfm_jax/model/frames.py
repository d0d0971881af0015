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
from filterfm_jax.model.storage import Config
from filterfm_jax.network.config import TunedConfig
from filterfm_jax.tables import clock
from filterfm_jax.tables.selection import Choices, Selection, require_columns, select

SUFFIXES = {"value": "est", "lower": "q10", "upper": "q90", "rate": "rate", "surprise": "surprise"}
BASIC_FIELDS = ("value", "lower", "upper")


@dataclasses.dataclass(frozen=True)
class Job:
    """A model, as tables see it. A fine-tuned one brings its own columns, states and period."""

    record: Callable[..., Recording]
    config: Config

    @property
    def tuned(self) -> TunedConfig | None:
        return self.config if isinstance(self.config, TunedConfig) else None

    def narrowed(self, choices: Choices, available: Sequence[Hashable]) -> Choices:
        if choices.columns is not None or self.tuned is None or not self.tuned.channel_names:
            return choices
        by_text = {str(name): name for name in available}
        if absent := [name for name in self.tuned.channel_names if name not in by_text]:
            raise ValueError(
                f"This model was fine-tuned on a column {absent[0]!r}, which the table lacks; "
                f"name the columns that stand for {', '.join(self.tuned.channel_names)}, in order."
            )
        return dataclasses.replace(choices, columns=[by_text[n] for n in self.tuned.channel_names])

    def check(self, channels: Sequence[Hashable]) -> None:
        learned, given = self.tuned.channel_names if self.tuned else (), tuple(map(str, channels))
        if learned != given and set(learned) == set(given):
            raise ValueError(f"This model takes its columns in the order {', '.join(learned)}.")

    def states(self, channels: Sequence[Hashable]) -> Sequence[Hashable]:
        if self.tuned is None:
            return channels
        return self.tuned.state_names or [f"state{n + 1}" for n in range(self.tuned.num_states)]

    def result_names(
        self, existing: Sequence[Hashable], channels: Sequence[Hashable], fields: Sequence[str]
    ) -> list[str]:
        """State by state, and surprises last. A clash with an existing column is an error."""
        self.check(channels)
        suffixes = [SUFFIXES[field] for field in fields if field != "surprise"]
        names = [f"{state}_{suffix}" for state in self.states(channels) for suffix in suffixes]
        names += [f"{channel}_surprise" for channel in channels if "surprise" in fields]
        if clashes := sorted(set(names) & set(existing)):
            raise ValueError(f"The table already has a column {clashes[0]!r}; rename or drop it.")
        return names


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


def result_values(estimate: Estimate, fields: Sequence[str]) -> Float[np.ndarray, "*rows columns"]:
    """In the order of `Job.result_names`."""
    stacked = np.stack([getattr(estimate, f) for f in fields if f != "surprise"], axis=-1)
    values = stacked.reshape(*stacked.shape[:-2], -1)
    return np.concatenate([values, estimate.surprise], axis=-1) if "surprise" in fields else values


def record_rows(job: Job, selection: Selection, hints: Hints, rows: np.ndarray) -> Recording:
    times = None if selection.times is None else selection.times[rows]
    known = hints.noise_std * hints.factor if np.isfinite(hints.noise_std).any() else None
    period = None if job.tuned and job.tuned.period else clock.usual_interval(times)
    return job.record(selection.readings[rows] * hints.factor, times, period, known, hints.angles)


def filter_selection(
    job: Job, selection: Selection, hints: Hints, smooth: bool = False
) -> tuple[Estimate, Float[np.ndarray, "channels"]]:
    """The estimates in the table's row order, and each channel's typical estimated noise."""
    surprise, noise = np.empty((2, *selection.readings.shape))
    fields = [*np.empty((4, len(noise), len(job.states(selection.channels)))), surprise]
    for rows in selection.series:
        recording = record_rows(job, selection, hints, rows)
        estimate, noise[rows] = recording.smoothed() if smooth else recording.filtered()
        for field, part in zip(fields, jax.tree.leaves(estimate), strict=True):
            field[rows] = part
    typical = np.ma.median(np.ma.masked_equal(noise, 0), axis=0).filled(0)
    return hints.restore(Estimate(*fields)), typical / hints.factor


def with_results(
    table: pd.DataFrame, names: Sequence[str], estimate: Estimate, fields: Sequence[str]
) -> pd.DataFrame:
    added = pd.DataFrame(result_values(estimate, fields), index=table.index, columns=names)
    return pd.concat([table, added], axis=1).rename_axis(columns=table.columns.name)


def filter_frame(
    job: Job,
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
    selection = select(table.reset_index(drop=True), job.narrowed(choices, list(frame.columns)))
    hints = Hints.by_name(selection.channels, noise_std, dict.fromkeys(listed(angles), 1.0))
    names = job.result_names(list(frame.columns), selection.channels, BASIC_FIELDS)
    return with_results(frame, names, filter_selection(job, selection, hints)[0], BASIC_FIELDS)
