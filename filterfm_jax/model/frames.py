"""Binds a table's columns to a model's channels, and puts the results beside them.

A DataFrame, a file and a live stream each make one `Binding`, and do the rest through it.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Float
from tqdm import tqdm

from filterfm_jax.interface.estimate import Estimate
from filterfm_jax.model import checks
from filterfm_jax.model.options import KINDS, OPTIONS
from filterfm_jax.model.recording import MAX_FORECAST, Recording
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.protocol import PER_CHANNEL, PUBLIC_FIELDS, Answer
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.names import listed, resolved
from filterfm_jax.tables.selection import Choices, Selection
from filterfm_jax.tables.suspects import lowest_angle

SUFFIXES = {
    "value": "est",
    "lower": "q10",
    "upper": "q90",
    "rate": "rate",
    "acceleration": "acceleration",
}
_OF_READINGS = ("surprise", "health", "fault")
_BOUNDS: Callable = KINDS["bounds"]  # type: ignore[assignment]


def fields_of(extras: Iterable[str], hints: Hints) -> tuple[str, ...]:
    return ("value", "lower", "upper", *extras, *_OF_READINGS[1:] * bool(hints.told.get("health")))


def for_model(choices: Choices, weights: Weights) -> Choices:
    """A fine-tuned or adapted model brings its own columns."""
    settings = weights.description.settings
    learned, inputs = (tuple(settings.get(f"{x}_names", ())) for x in ("channel", "input"))
    return dataclasses.replace(choices, learned=learned, inputs=choices.inputs or inputs)


@dataclasses.dataclass(frozen=True)
class Binding:
    """`factor` takes each channel to the model's units, as in `noise_std` and `bounds`.

    The model counts time in the clock's own ticks, whatever unit the `hints` and results are in.
    """

    weights: Weights
    channels: Sequence[Hashable]
    factor: Float[np.ndarray, "channels"]
    noise_std: Float[np.ndarray, "channels"] | None
    period: float | None
    told: dict
    hints: Hints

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

        def by_channel(
            given: float | Mapping | None, factor: np.ndarray | int = 1
        ) -> np.ndarray | None:
            values = np.full(len(channels), np.nan)
            chosen = numbers(given) if isinstance(given, Mapping) else slice(None)
            try:
                values[chosen] = list(given.values()) if isinstance(given, Mapping) else given
            except (TypeError, ValueError) as error:
                raise ValueError(
                    "For a table, noise_std, max_rate and bandwidth take one number, or a dict "
                    f"with a number for each column, but one is {given!r:.80}."
                ) from error
            return None if np.isnan(values).all() else values * factor

        def speeds(given: float | Mapping) -> np.ndarray | None:
            found = by_channel(given, factor)
            return found if found is None else np.array([hints.unit.per_tick(x) for x in found])

        noise_std, period = by_channel(hints.noise_std, factor), hints.period_in_ticks
        binding = cls(weights, channels, factor, noise_std, period, {}, hints)
        named: dict[str, Callable] = {
            "channels": lambda given: numbers(listed(given)),
            "groups": lambda given: [numbers(listed(x)) for x in listed(given)],
            "bounds": binding._bounds,
            "speeds": speeds,
            "frequencies": by_channel,
        }
        told: dict = {"angles": numbers(hints.angles)}
        for name, value in hints.unit.told(
            hints.told, np.fmin(period or np.nan, hints.interval)
        ).items():
            resolve = named.get(OPTIONS[name]["kind"]) if name in OPTIONS else None
            told[name] = resolve(value) if resolve and value is not None else value
        if any(len(set(factor[group])) > 1 for group in told.get("same") or ()):
            raise ValueError("The columns in a group of same must have the same unit.")
        return dataclasses.replace(binding, told=told)

    @property
    def _rescaled(self) -> bool:
        return bool((self.factor != 1).any())

    def _bounds(self, given: object) -> tuple[tuple[float, ...], ...] | None:
        states = self.states
        if isinstance(given, Mapping):
            pairs = np.full((2, len(states)), np.nan)
            for name, pair in zip(resolved(states, list(given)), given.values(), strict=True):
                pairs[:, [states.index(name)]] = _BOUNDS(pair, "bounds", 1)
            given = pairs
        limits = np.array(_BOUNDS(given, "bounds", len(states)))
        return tuple(
            map(tuple, (limits * self.factor if states is self.channels else limits).tolist())
        )

    @property
    def states(self) -> Sequence[Hashable]:
        settings = self.weights.description.settings
        if "num_states" not in settings:
            return self.channels
        return settings["state_names"] or [f"state{n + 1}" for n in range(settings["num_states"])]

    def result_names(self, existing: Iterable[Hashable], fields: Sequence[str]) -> list[str]:
        """State by state, and then channel by channel. A clash with a column is an error."""
        suffixes = [SUFFIXES[field] for field in fields if field in SUFFIXES]
        names = [f"{state}_{suffix}" for state in self.states for suffix in suffixes]
        names += [
            f"{channel}_{x}" for channel in self.channels for x in fields if x in _OF_READINGS
        ]
        if clashes := sorted(set(names).intersection(existing)):
            raise ValueError(f"The table already has a column {clashes[0]!r}; rename or drop it.")
        return names

    def in_table_units(self, answer: Answer, readings: np.ndarray | None = None) -> Answer:
        """`readings` are [rows, channels] in the table's units, and show each angle's range."""
        if self._rescaled and self.states is self.channels:
            same = {x: getattr(answer, x) for x in ("surprise", "rejected", "fault")}
            answer = answer.mapped(lambda x: x / self.factor)._replace(**same)
        elif self._rescaled:
            answer = answer._replace(noise=answer.noise / self.factor)
        if (per := self.hints.unit.per) != 1:
            answer = answer._replace(
                rate=answer.rate * per, acceleration=answer.acceleration * per**2
            )
        if readings is not None and self.told["angles"] and self.states is self.channels:
            answer = self._in_range(answer, readings)
        return _rounded(answer) if self.hints.rounded else answer

    def _in_range(self, answer: Answer, readings: np.ndarray) -> Answer:
        """The band moves with its estimate, so that it stays around it."""
        turns, lowest = 2 * np.pi / self.factor, np.full(len(self.channels), np.nan)
        for n in self.told["angles"]:
            lowest[n] = lowest_angle(readings[:, n], turns[n])
        # An estimate that only rounding puts beyond an end stays at that end.
        place = (answer.value - lowest) / turns
        shift = (
            np.nan_to_num(np.where(np.abs(place - 0.5) > 0.5 + 1e-7, np.floor(place), 0)) * turns
        )
        value = np.fmin(np.fmax(answer.value - shift, lowest), lowest + turns)
        value = np.where(np.isnan(answer.value), np.nan, value)
        return answer._replace(value=value, lower=answer.lower - shift, upper=answer.upper - shift)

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
        held = 0 if ahead is None else checks.checked_count(ahead, "steps", MAX_FORECAST)
        inputs = np.pad(selection.inputs[rows], ((0, held), (0, 0)), constant_values=np.nan)
        at = points if points is None or times is None else _snapped(points + times[0], times)
        given = times, self.period, self.noise_std, inputs, at
        return Recording.checked(self.weights, y, *given, ahead, progress, False, **self.told)

    def answers(
        self,
        selection: Selection,
        smooth: bool = False,
        grid: list[np.ndarray] | None = None,
        progress: tqdm | None = None,
    ) -> Answer:
        """In the table's row order or, with a `grid` for each series, in its order."""
        edges = np.cumsum([0, *map(len, grid or selection.series)])
        whole: dict[str, np.ndarray] = {}
        for n, rows in enumerate(selection.series):
            if grid and not len(grid[n]):
                continue
            recording = self.recording(selection, rows, progress, grid[n] if grid else None)
            answer = recording.smoothed() if smooth else recording.filtered()
            for name in PUBLIC_FIELDS:
                if (part := getattr(answer, name)) is not None:
                    if name not in whole:
                        whole[name] = np.empty((edges[-1], part.shape[2]))
                    whole[name][slice(*edges[n : n + 2]) if grid else rows] = part[0]
        if not whole:
            return self.no_answer()
        return self.in_table_units(Answer(**whole), selection.readings)

    def no_answer(self) -> Answer:
        widths = (len(self.channels if x in PER_CHANNEL else self.states) for x in Answer._fields)
        return Answer._make(np.empty((0, width)) for width in widths)


def _rounded(answer: Answer) -> Answer:
    """The model computes in float32, so its digits end at about a millionth of the band."""

    def to_places(x: np.ndarray, places: np.ndarray) -> np.ndarray:
        up, down = (10.0 ** np.clip(each, 0, 300) for each in (places, -places))
        return np.where(np.isfinite(places), np.round(x * up / down) * down / up + 0.0, x)

    def places(size: np.ndarray, digits: int) -> np.ndarray:
        return digits - 1 - np.floor(np.log10(np.abs(size)))

    with np.errstate(all="ignore"):
        value, lower, upper = (np.asarray(x) for x in (answer.value, answer.lower, answer.upper))
        level = np.fmin(places(upper - lower, 7), places(value, 14).clip(0))
        found = {k: to_places(getattr(answer, k), level) for k in ("value", "lower", "upper")}
        for name in ("rate", "acceleration", "surprise"):
            found[name] = to_places(x := np.asarray(getattr(answer, name)), places(x, 7))
    return answer._replace(**found)


def _snapped(points: np.ndarray, times: np.ndarray) -> np.ndarray:
    """A point that only rounding keeps from a row's time must see that row."""
    slack = 4 * np.spacing(np.abs(times).max())
    near = times[np.searchsorted(times, points - slack).clip(max=len(times) - 1)]
    return np.where(np.abs(near - points) <= slack, near, points)


def result_columns(estimate: Estimate, fields: Sequence[str]) -> list[np.ndarray]:
    """In the order of `Binding.result_names`."""
    parts = (
        [getattr(estimate, x) for x in fields if x in kind] for kind in (SUFFIXES, _OF_READINGS)
    )
    return [x[..., n] for part in parts if part for n in range(part[0].shape[-1]) for x in part]


def with_results(
    table: pd.DataFrame, names: Sequence[str], estimate: Estimate, fields: Sequence[str]
) -> pd.DataFrame:
    added = pd.DataFrame(
        dict(zip(names, result_columns(estimate, fields), strict=True)), table.index
    )
    return pd.concat([table, added], axis=1).rename_axis(columns=table.columns.name)


def arrow_results(names: Sequence[str], estimate: Estimate, fields: Sequence[str]) -> pa.Table:
    return pa.table(
        [pa.array(x, from_pandas=True) for x in result_columns(estimate, fields)], names
    )


def beside(table: pa.Table, added: pa.Table) -> pa.Table:
    schema = pa.schema([*table.schema, *added.schema])
    return pa.table([*table.columns, *added.columns], schema=schema)
