"""Follows a live stream with a model: one row in, one row of results out, and its state file."""

import dataclasses
import json
from decimal import Decimal
from pathlib import Path

import numpy as np

from filterfm_jax.cli import loading
from filterfm_jax.model import chain, frames, stream
from filterfm_jax.model.model import Model
from filterfm_jax.model.options import OPTIONS, Options
from filterfm_jax.model.state import read_state, write_state
from filterfm_jax.model.stream import StreamState
from filterfm_jax.tables.dates import DAY
from filterfm_jax.tables.live_clock import LiveClock
from filterfm_jax.tables.rows import Row, RowReader


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a stream has got to. `written` is how many bytes of the file `output` that took.

    `rejected` counts each channel's outliers since the command started.
    """

    state: StreamState
    clock: LiveClock = LiveClock()
    output: str = ""
    written: int = 0
    rejected: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class Follower:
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
        return Place(stream.begin(self.model, self._options, self.binding.period))

    def load(self, path: Path) -> Place:
        state, notes = read_state(path, self.model)
        if notes.get("columns") != self._columns:
            raise ValueError(
                f"{path} was saved for {notes.get('columns')}, not for {self._columns}."
            )
        loading.prepare(stream.owner(self.model, state))
        # Format 1 noted only the last time.
        clock = json.loads(notes.get("clock", "null")) or {"last": notes["last_time"] or None}
        clock = LiveClock(**clock | {"recent": tuple(clock.get("recent", ()))})
        return Place(state, clock, notes.get("output", ""), int(notes.get("written", 0)))

    def save(self, path: Path, place: Place) -> None:
        notes = {"columns": self._columns, "clock": json.dumps(vars(place.clock))}
        notes |= {"output": place.output, "written": str(place.written)}
        write_state(path, self.model, place.state, notes)

    def advance(self, place: Place, row: Row) -> tuple[Place, list | None, str]:
        """The next place; the results, unless the row has no place in time; and any fault."""
        clock, dt, binding = place.clock, None, self.binding
        if self.reader.selection.time_columns:
            if row.time is None:
                return place, None, row.fault
            now = row.time
            if clock.last and self.reader.tells_time_of_day:  # Half a day behind is the next day.
                now += DAY * max(round((Decimal(clock.last) - now) / DAY), 0)
            clock, placed, dt = clock.placed(now)
            if not placed:
                return dataclasses.replace(place, clock=clock), None, "goes back in time"
        y, inputs = np.split(row.values, [len(binding.channels)])
        given = y * binding.factor, dt, binding.noise_std, inputs
        state, answer = stream.step(stream.owner(self.model, place.state), place.state, *given)
        estimate = binding.in_table_units(answer).estimate()
        results = [x.item() for x in frames.result_columns(estimate, self.fields)]
        rejected = tuple(np.add(place.rejected or 0, answer.rejected > 0.5).tolist())
        moved = dataclasses.replace(place, state=state, clock=clock, rejected=rejected)
        return moved, results, row.fault
