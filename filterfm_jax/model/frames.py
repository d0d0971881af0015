"""Binds a table's columns to a model's channels, and puts the results beside them.

A DataFrame, a file and a live stream each make one `Binding`, and do the rest through it.
"""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from tqdm import tqdm

from filterfm_jax.contract import Estimate
from filterfm_jax.model.recording import Recording
from filterfm_jax.model.storage import Weights
from filterfm_jax.network.config import TunedConfig
from filterfm_jax.tables import clock
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.names import resolved
from filterfm_jax.tables.selection import Choices, Selection, select

SUFFIXES = {"value": "est", "lower": "q10", "upper": "q90", "rate": "rate", "surprise": "surprise"}
BASIC_FIELDS = ("value", "lower", "upper")


def for_model(choices: Choices, weights: Weights) -> Choices:
    """A fine-tuned model brings its own columns."""
    tuned = isinstance(weights.config, TunedConfig) and weights.config.channel_names
    return dataclasses.replace(choices, learned=tuned or ())


@dataclasses.dataclass(frozen=True)
class Binding:
    """`factor` takes each channel to the model's units, and `noise_std` is in those."""

    weights: Weights
    channels: Sequence[Hashable]
    factor: Float[np.ndarray, "channels"]
    noise_std: Float[np.ndarray, "channels"] | None
    angles: list[int]
    quaternions: list[list[int]]
    period: float | None

    @classmethod
    def of(cls, weights: Weights, channels: Sequence[Hashable], hints: Hints) -> "Binding":
        config, given = weights.config, [str(name).casefold() for name in channels]
        names = config.channel_names if isinstance(config, TunedConfig) else ()
        learned = [name.casefold() for name in names]
        if learned != given and sorted(learned) == sorted(given):
            raise ValueError(f"This model takes its columns in the order {', '.join(names)}.")

        def numbers(wanted: Iterable[Hashable]) -> list[int]:
            return [channels.index(name) for name in resolved(channels, list(wanted))]

        factor, noise = np.ones(len(channels)), np.full(len(channels), np.nan)
        factor[numbers(hints.angles)] = list(hints.angles.values())
        if isinstance(hints.noise_std, Mapping):
            noise[numbers(hints.noise_std)] = list(hints.noise_std.values())
        elif hints.noise_std is not None:
            noise[:] = hints.noise_std
        known = None if np.isnan(noise).all() else noise * factor
        groups = [numbers(group) for group in hints.quaternions]
        return cls(weights, channels, factor, known, numbers(hints.angles), groups, hints.period)

    @property
    def is_tuned(self) -> bool:
        return isinstance(self.weights.config, TunedConfig)

    @property
    def states(self) -> Sequence[Hashable]:
        config = self.weights.config
        if not isinstance(config, TunedConfig):
            return self.channels
        return config.state_names or [f"state{n + 1}" for n in range(config.num_states)]

    def result_names(self, existing: Iterable[Hashable], fields: Sequence[str]) -> list[str]:
        """State by state, and surprises last. A clash with an existing column is an error."""
        suffixes = [SUFFIXES[field] for field in fields if field != "surprise"]
        names = [f"{state}_{suffix}" for state in self.states for suffix in suffixes]
        names += [f"{channel}_surprise" for channel in self.channels if "surprise" in fields]
        if clashes := sorted(set(names).intersection(existing)):
            raise ValueError(f"The table already has a column {clashes[0]!r}; rename or drop it.")
        return names

    def in_table_units(self, estimate: Estimate) -> Estimate:
        scaled = jax.tree.map(lambda x: x / self.factor, estimate) if self.angles else estimate
        return dataclasses.replace(scaled, surprise=estimate.surprise)

    def recording(
        self, selection: Selection, rows: np.ndarray, progress: tqdm | None = None
    ) -> Recording:
        times = None if selection.times is None else selection.times[rows]
        usual = None if clock.in_bursts(times) else clock.usual_interval(times)
        period = self.weights.period(self.period) or usual
        given = times, period, self.noise_std, self.angles, self.quaternions
        y = selection.readings[rows] * self.factor
        return Recording.checked(self.weights, y, *given, progress)

    def estimates(
        self, selection: Selection, smooth: bool = False, progress: tqdm | None = None
    ) -> tuple[Estimate, Float[np.ndarray, "channels"]]:
        """The estimates in the table's row order, and each channel's typical estimated noise."""
        surprise, noise = np.empty((2, *selection.readings.shape))
        fields = [*np.empty((4, len(noise), len(self.states))), surprise]
        for rows in selection.series:
            recording = self.recording(selection, rows, progress)
            estimate, noise[rows] = recording.smoothed() if smooth else recording.filtered()
            for field, part in zip(fields, jax.tree.leaves(estimate), strict=True):
                field[rows] = part
        typical = np.ma.median(np.ma.masked_equal(noise, 0), axis=0).filled(0)
        return self.in_table_units(Estimate(*fields)), typical / self.factor


def result_values(estimate: Estimate, fields: Sequence[str]) -> Float[np.ndarray, "*rows columns"]:
    """In the order of `Binding.result_names`."""
    stacked = np.stack([getattr(estimate, f) for f in fields if f != "surprise"], axis=-1)
    values = stacked.reshape(*stacked.shape[:-2], -1)
    return np.concatenate([values, estimate.surprise], axis=-1) if "surprise" in fields else values


def with_results(
    table: pd.DataFrame, names: Sequence[str], estimate: Estimate, fields: Sequence[str]
) -> pd.DataFrame:
    added = pd.DataFrame(result_values(estimate, fields), index=table.index, columns=names)
    return pd.concat([table, added], axis=1).rename_axis(columns=table.columns.name)


def _listed(names: object) -> list[Hashable]:
    if isinstance(names, Iterable) and not isinstance(names, str | bytes):
        return list(names)
    return [] if names is None else [names]


def filter_frame(
    weights: Weights,
    frame: object,
    time: object,
    group: object,
    columns: object,
    noise_std: float | Mapping[Hashable, float] | None,
    angles: object,
    quaternions: object,
) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise ValueError("df must be a pandas DataFrame with at least one row and one column.")
    # Index levels can be named like columns, and an index of times is the default clock.
    table, times, groups = frame.copy(deep=False), _listed(time), _listed(group)
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        values = values.to_timestamp() if isinstance(values, pd.PeriodIndex) else values
        if time is None and not times and values.dtype.kind in "Mm":
            name = "index" if name is None else name
            times = [name]
        if name in (*times, *groups) and name not in table.columns:
            table[name] = values
    split = None if group is None else groups
    choices = Choices(time=times or None, group=split, columns=_listed(columns) or None)
    selection = select(table.reset_index(drop=True), for_model(choices, weights))
    hints = Hints(
        noise_std=noise_std,
        angles=dict.fromkeys(_listed(angles), 1.0),
        quaternions=[_listed(names) for names in _listed(quaternions)],
    )
    binding = Binding.of(weights, selection.channels, hints)
    names = binding.result_names(frame.columns, BASIC_FIELDS)
    return with_results(frame, names, binding.estimates(selection)[0], BASIC_FIELDS)
