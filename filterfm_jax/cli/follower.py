"""Follows a live stream with a model: one row in, one row of results out, and its state file."""

import dataclasses
import json
from decimal import Decimal
from pathlib import Path

import numpy as np

from filterfm_jax.cli import loading, reading
from filterfm_jax.model import chain, frames, pieces, stream
from filterfm_jax.model.fleet import FleetState, Key, Track, key_of, owner_of
from filterfm_jax.model.model import Model
from filterfm_jax.model.options import OPTIONS, Options
from filterfm_jax.model.placing import Past, checksum, noted
from filterfm_jax.model.state import read_state, write_state
from filterfm_jax.tables import spans
from filterfm_jax.tables.dates import DAY
from filterfm_jax.tables.live_clock import FAR, LiveClock
from filterfm_jax.tables.rows import Row, RowReader


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a stream has got to. `written` is how many bytes of the file `output` that took.

    `rejected` and `verdicts` count for each channel, since the command started, and `extent`
    has each one's least and greatest reading.
    """

    fleet: FleetState
    output: str = ""
    written: int = 0
    rejected: np.ndarray | None = None
    verdicts: np.ndarray | None = None
    extent: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Follower:
    """A stream with no groups is stored as one stream's state, and not as a fleet."""

    model: Model
    reader: RowReader
    binding: frames.Binding
    fields: tuple[str, ...]

    @property
    def _columns(self) -> str:
        """What a saved state must agree with."""
        binding, channels = self.binding, self.binding.channels
        options = self._options
        angles = [channels[index] for index in options.angles]
        columns = {"time": self.reader.selection.time_columns, "filtered": channels}
        extras: dict = {"quaternions": options.quaternions, "period": binding.period}
        extras |= {"inputs": self.reader.selection.input_columns}
        extras |= {name: getattr(options, name) for name in OPTIONS if name != "angles"}
        return json.dumps({**columns, "angles": angles, **{k: x for k, x in extras.items() if x}})

    @property
    def _options(self) -> Options:
        inputs = len(self.reader.selection.input_columns)
        return chain.checked(self.model, len(self.binding.channels), inputs, self.binding.told)

    def start(self) -> Place:
        fleet = pieces.begun(self.binding, self.reader.selection, None)
        return Place(fleet if fleet.layout.group else self._with(fleet, (), self._blank(fleet)))

    def _blank(self, fleet: FleetState) -> Track:
        return Track(stream.begin(owner_of(self.model, fleet), fleet.options, fleet.layout.period))

    @staticmethod
    def _with(fleet: FleetState, key: Key, track: Track) -> FleetState:
        return dataclasses.replace(fleet, tracks=fleet.tracks | {key: track})

    def load(self, path: Path, forgotten: list[str]) -> Place:
        state, notes = read_state(path, self.model)
        if isinstance(state, FleetState):
            fleet = pieces.begun(self.binding, self.reader.selection, state)
        else:
            fleet = self.start().fleet
            if notes.get("columns") != self._columns or fleet.layout.group:
                raise ValueError(
                    f"{path} was saved for one series of {notes.get('columns')}, not for "
                    f"{'groups of ' * bool(fleet.layout.group)}{self._columns}."
                )
            # Format 1 noted only the last time.
            clock = json.loads(notes.get("clock", "null")) or {"last": notes["last_time"] or None}
            track = Track(state, Past.stored(clock))
            fleet = FleetState({(): track}, fleet.layout, state.options, state.weights)
        fleet = fleet.without(*forgotten)
        loading.prepare(owner_of(self.model, fleet))
        return Place(fleet, notes.get("output", ""), int(notes.get("written", 0)))

    def save(self, path: Path, place: Place) -> None:
        notes = {"output": place.output, "written": str(place.written)}
        if (alone := place.fleet.tracks.get(())) is not None:
            notes |= {"columns": self._columns, "clock": json.dumps(vars(alone.past.clock))}
        write_state(path, self.model, alone.state if alone else place.fleet, notes)

    def key(self, row: Row) -> Key:
        names = self.reader.names
        return key_of(row.cells[names.index(str(x))] for x in self.reader.selection.group_columns)

    def clock(self, place: Place, row: Row) -> LiveClock:
        track = place.fleet.tracks.get(self.key(row))
        return track.past.clock if track else LiveClock()

    def _time(self, row: Row, clock: LiveClock) -> Decimal | None:
        """A time of day that is half a day behind is on the next day."""
        if row.time is None or not (clock.last and self.reader.tells_time_of_day):
            return row.time
        return row.time + DAY * max(round((Decimal(clock.last) - row.time) / DAY), 0)

    def has_seen(self, place: Place, row: Row, known: set[int]) -> bool:
        """`known` gathers the spans of the row's series that are being sent again."""
        track = place.fleet.tracks.get(self.key(row))
        clock, seen, covered = track.past if track else Past()
        if not clock.last or (now := self._time(row, clock)) is None:
            return False
        values = self._values(row)
        arrived = spans.Arrived(
            lambda time: np.array([float(now - Decimal(time))]),
            lambda _: spans.rough_checksum(values),
        )
        inside = np.any(spans.covered(covered, clock, arrived, known))
        if now != Decimal(clock.last):
            return bool(inside)
        others = (covered[n] for n in known - {len(covered) - 1})
        return checksum(values) in seen or any(x.holds(now) for x in others)

    def _values(self, row: Row) -> np.ndarray:
        channels = len(self.binding.channels)
        return np.append(row.values[:channels] * self.binding.factor, row.values[channels:])

    def advance(self, place: Place, row: Row) -> tuple[Place, list | None, str]:
        """The next place; the results, unless the row has no place in time; and any fault."""
        fleet, key, dt, binding = place.fleet, self.key(row), None, self.binding
        timed, unread = bool(fleet.layout.time), row.fault and np.isnan(row.values).all()
        if (timed and row.time is None) or (unread and key not in fleet.tracks):
            return place, None, row.fault
        if key not in fleet.tracks:
            fleet.admit([key])
        state, past = fleet.tracks.get(key) or self._blank(fleet)
        y, inputs = np.split(values := self._values(row), [len(binding.channels)])
        if (now := self._time(row, past.clock)) is not None:
            clock, placed, dt = past.clock.placed(now)
            if not placed:
                fleet = self._with(fleet, key, Track(state, past._replace(clock=clock)))
                return dataclasses.replace(place, fleet=fleet), None, "goes back in time"
            leapt = not 0 <= float(now - Decimal(past.clock.last or now)) <= FAR * clock.usual
            mark = str(now), spans.rough_checksum(values)
            covered = spans.extended(past.covered, mark, clock.usual, leapt)
            past = Past(clock, noted(past.seen if dt == 0 else (), [checksum(values)]), covered)
        given = y, dt, binding.noise_std, inputs
        state, answer = stream.step(stream.owner(self.model, state), state, *given)
        read = row.values[: len(y)]
        least, most = (read, read) if place.extent is None else place.extent
        extent = np.array([np.fmin(least, read), np.fmax(most, read)])
        estimate = binding.in_table_units(answer, extent).estimate()
        results = [x.item() for x in frames.result_columns(estimate, self.fields)]
        faults = None if answer.fault is None else reading.fault_counts(np.array([answer.fault]))
        moved = dataclasses.replace(
            place,
            fleet=self._with(fleet, key, Track(state, past)),
            extent=extent,
            rejected=_counted(place.rejected, 1 * np.asarray(answer.rejected > 0.5)),
            verdicts=None if faults is None else _counted(place.verdicts, faults),
        )
        return moved, results, row.fault


def _counted(total: np.ndarray | None, more: np.ndarray) -> np.ndarray:
    return more if total is None else total + more
