"""Binds a table's columns to a model's channels, and puts the results beside them.

A DataFrame, a file and a live stream each make one `Binding`, and do the rest through it.
"""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float
from tqdm import tqdm

from filterfm_jax.estimate import Estimate
from filterfm_jax.model import options
from filterfm_jax.model.backends.protocol import PER_CHANNEL, Answer
from filterfm_jax.model.recording import MAX_FORECAST, Recording
from filterfm_jax.model.treatment import Told
from filterfm_jax.model.weights import Weights
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.names import resolved
from filterfm_jax.tables.selection import Choices, Selection

SUFFIXES = {
    "value": "est",
    "lower": "q10",
    "upper": "q90",
    "rate": "rate",
    "acceleration": "acceleration",
}
BASIC_FIELDS = ("value", "lower", "upper")


def for_model(choices: Choices, weights: Weights) -> Choices:
    """A fine-tuned or adapted model brings its own columns."""
    settings = weights.description.settings
    learned, inputs = (tuple(settings.get(f"{x}_names", ())) for x in ("channel", "input"))
    return dataclasses.replace(choices, learned=learned, inputs=choices.inputs or inputs)


@dataclasses.dataclass(frozen=True)
class Binding:
    """`factor` takes each channel to the model's units, as in `noise_std` and `bounds`."""

    weights: Weights
    channels: Sequence[Hashable]
    factor: Float[np.ndarray, "channels"]
    noise_std: Float[np.ndarray, "channels"] | None
    period: float | None
    told: Told

    @classmethod
    def of(cls, weights: Weights, channels: Sequence[Hashable], hints: Hints) -> "Binding":
        given = [str(name).casefold() for name in channels]
        names = weights.description.settings.get("channel_names", ())
        learned = [name.casefold() for name in names]
        if learned != given and sorted(learned) == sorted(given):
            raise ValueError(f"This model takes its columns in the order {', '.join(names)}.")

        def numbers(wanted: Iterable[Hashable]) -> list[int]:
            return [channels.index(name) for name in resolved(channels, list(wanted))]

        factor = np.ones(len(channels))
        factor[numbers(hints.angles)] = list(hints.angles.values())

        def by_channel(given: float | Mapping[Hashable, float] | None) -> np.ndarray | None:
            values = np.full(len(channels), np.nan)
            if isinstance(given, Mapping):
                values[numbers(given)] = list(given.values())
            elif given is not None:
                values[:] = given
            return None if np.isnan(values).all() else values * factor

        rotating, same = ([numbers(x) for x in xs] for xs in (hints.quaternions, hints.same))
        if any(len(set(factor[group])) > 1 for group in same):
            raise ValueError("The columns of one quantity must have the same unit.")
        binding = cls(weights, channels, factor, by_channel(hints.noise_std), hints.period, {})
        told = Told(
            angles=numbers(hints.angles),
            quaternions=rotating,
            same=same,
            keep_outliers=hints.keep_outliers,
            bounds=binding._bounds(hints.bounds),
            max_rate=options.checked_max_rate(by_channel(hints.max_rate), len(channels)) or None,
            on_change=numbers(hints.on_change),
        )
        return dataclasses.replace(binding, told=told)

    @property
    def _rescaled(self) -> bool:
        return bool((self.factor != 1).any())

    def _bounds(self, given: object) -> tuple[tuple[float, ...], ...] | None:
        states = self.states
        if given is None:
            return None
        if isinstance(given, Mapping):
            pairs = np.full((2, len(states)), np.nan)
            for name, pair in zip(resolved(states, list(given)), given.values(), strict=True):
                pairs[:, [states.index(name)]] = options.checked_bounds(pair, 1)
            given = pairs
        limits = np.array(options.checked_bounds(given, len(states)))
        return tuple(map(tuple, (limits * self.factor if self._rescaled else limits).tolist()))

    @property
    def states(self) -> Sequence[Hashable]:
        settings = self.weights.description.settings
        if not self.weights.is_tuned:
            return self.channels
        return settings["state_names"] or [f"state{n + 1}" for n in range(settings["num_states"])]

    def result_names(self, existing: Iterable[Hashable], fields: Sequence[str]) -> list[str]:
        """State by state, and surprises last. A clash with an existing column is an error."""
        suffixes = [SUFFIXES[field] for field in fields if field != "surprise"]
        names = [f"{state}_{suffix}" for state in self.states for suffix in suffixes]
        names += [f"{channel}_surprise" for channel in self.channels if "surprise" in fields]
        if clashes := sorted(set(names).intersection(existing)):
            raise ValueError(f"The table already has a column {clashes[0]!r}; rename or drop it.")
        return names

    def in_table_units(self, answer: Answer) -> Answer:
        scaled = answer.mapped(lambda x: x / self.factor) if self._rescaled else answer
        return scaled._replace(surprise=answer.surprise, rejected=answer.rejected)

    def recording(
        self,
        selection: Selection,
        rows: np.ndarray,
        progress: tqdm | None = None,
        points: np.ndarray | None = None,
        ahead: int | None = None,
    ) -> Recording:
        """`points` count from the first row. Through the rows `ahead`, the last inputs hold."""
        times = None if selection.times is None else selection.times[rows]
        y = selection.readings[rows] * self.factor
        held = 0 if ahead is None else options.checked_count(ahead, "steps", MAX_FORECAST)
        inputs = np.pad(selection.inputs[rows], ((0, held), (0, 0)), constant_values=np.nan)
        at = points if points is None or times is None else _snapped(points + times[0], times)
        given = times, self.period, self.noise_std, inputs, at
        return Recording.checked(self.weights, y, *given, ahead, progress, **self.told)

    def answers(
        self,
        selection: Selection,
        smooth: bool = False,
        grid: list[np.ndarray] | None = None,
        progress: tqdm | None = None,
    ) -> Answer:
        """In the table's row order or, with a `grid` for each series, in its order."""
        edges = np.cumsum([0, *map(len, grid or selection.series)])
        names = Answer._fields[: -len(Answer._field_defaults)]
        widths = (len(self.channels if name in PER_CHANNEL else self.states) for name in names)
        whole = [np.empty((edges[-1], width)) for width in widths]
        for n, rows in enumerate(selection.series):
            if grid and not len(grid[n]):
                continue
            recording = self.recording(selection, rows, progress, grid[n] if grid else None)
            answer = recording.smoothed() if smooth else recording.filtered()
            for field, part in zip(whole, answer, strict=False):
                field[slice(*edges[n : n + 2]) if grid else rows] = part
        return self.in_table_units(Answer(*whole))


def _snapped(points: np.ndarray, times: np.ndarray) -> np.ndarray:
    """A point that only rounding keeps from a row's time must see that row."""
    slack = 4 * np.spacing(np.abs(times).max())
    near = times[np.searchsorted(times, points - slack).clip(max=len(times) - 1)]
    return np.where(np.abs(near - points) <= slack, near, points)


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
