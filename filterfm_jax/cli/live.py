"""`filterfm filter -`: one estimate per row as it arrives, in constant memory."""

import csv
import dataclasses
import io
import json
import signal
import sys
import time
from argparse import Namespace
from pathlib import Path

import numpy as np

from filterfm_jax.caches import use_compilation_cache
from filterfm_jax.cli import flags
from filterfm_jax.cli.destination import check_outputs, text_output
from filterfm_jax.cli.filter_file import describe
from filterfm_jax.model import frames
from filterfm_jax.model.model import Model, load
from filterfm_jax.model.state import StreamState, read_state, write_state
from filterfm_jax.tables.output import defused
from filterfm_jax.tables.rows import RowReader

_SAVE_EVERY_SECONDS = 5.0


@dataclasses.dataclass(frozen=True)
class _Place:
    """Where a stream has got to. `last_time` is exact, in the reader's ticks."""

    state: StreamState
    last_time: str | None = None


def _resume(model: Model, path: Path | None, columns: str, fresh: StreamState) -> _Place:
    if path is None or not path.exists():
        return _Place(fresh)
    state, metadata = read_state(path, model)
    if metadata.get("columns") != columns:
        raise ValueError(f"{path} was saved for {metadata.get('columns')}, not for {columns}.")
    return _Place(state, metadata["last_time"] or None)


def run(options: Namespace) -> None:
    use_compilation_cache()
    for flag in ("plot", "group", "sort", "header_line", "smooth", "forecast"):
        if getattr(options, flag):
            raise ValueError(f"--{flag.replace('_', '-')} needs a file, not a live stream.")
    check_outputs(Path("/dev/stdin"), output=options.output, state=options.state)
    model = load(options.model)
    text = io.TextIOWrapper(sys.stdin.buffer, encoding=options.encoding, errors="replace")
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    choices = frames.for_model(flags.choices(options), model)
    reader, rows = RowReader.from_start(lines, flags.spelling(options), choices)
    channels, fields = reader.selection.channels, flags.fields(options)
    binding = frames.Binding.of(model, channels, flags.hints(options))
    header = [*reader.names, *binding.result_names(reader.names, fields)]
    angles = [channels[index] for index in binding.angles]
    columns = json.dumps(
        {"time": reader.selection.time_columns, "filtered": channels, "angles": angles}
    )
    place = _resume(model, options.state, columns, model.init(len(channels), angles=binding.angles))
    describe(reader.selection)

    def save() -> None:
        if options.state:
            notes = {"columns": columns, "last_time": place.last_time or ""}
            write_state(options.state, model, place.state, notes)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    saved_at = time.monotonic()
    with text_output(options.output) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(defused, header))
        try:
            for number, line in rows:
                row = reader.read(line, place.last_time)
                if row is None:
                    continue
                if row.fault:
                    flags.say(f"warning: line {number} {row.fault}; taken as missing.")
                found = np.full(len(header) - len(reader.names), np.nan)
                state = place.state
                if row.placed:
                    noise = binding.noise_std
                    state, estimate = model.step(state, row.values * binding.factor, row.dt, noise)
                    found = frames.result_values(binding.in_table_units(estimate), fields)
                place = _Place(state, row.time)
                results = ("" if np.isnan(x) else x for x in found.tolist())
                writer.writerow([*map(defused, row.cells), *results])
                file.flush()
                if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                    save()
                    saved_at = time.monotonic()
        except KeyboardInterrupt:
            pass  # Ctrl-C and SIGTERM are how a live stream ends.
        finally:
            save()
