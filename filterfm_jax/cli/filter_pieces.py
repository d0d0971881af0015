"""`filterfm filter` a piece at a time: Parquet beyond memory, and any file with `--state`."""

import contextlib
import dataclasses
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from filterfm_jax.cli import flags, loading, reading
from filterfm_jax.cli.destination import alone_with, table_output
from filterfm_jax.model import frames, pieces
from filterfm_jax.model.fleet import FleetState, owner_of
from filterfm_jax.model.model import Model
from filterfm_jax.model.state import read_state
from filterfm_jax.progress import progress_bar
from filterfm_jax.tables import limits, parquet, suspects
from filterfm_jax.tables.files import is_parquet, read_table
from filterfm_jax.tables.selection import as_written_out

_WHOLE = ("smooth", "every", "forecast", "plot")


def is_large(source: Path, options: Namespace) -> bool:
    """Whether this is Parquet that is better, or only, taken in batches."""
    if not is_parquet(source) or options.sort or any(getattr(options, x) for x in _WHOLE):
        return False
    cells = parquet.cells(parquet.opened(source))
    streamed = source.is_dir() or Path(options.output or "").suffix.lower() == ".parquet"
    return cells > (parquet.BATCH_CELLS if streamed else limits.MAX_CELLS)


def _tables(source: Path, options: Namespace) -> Iterator[tuple[pd.DataFrame, pa.Table | None]]:
    """A batch of Parquet also comes as it is stored, to be written so."""
    if not is_large(source, options):
        yield read_table(source, flags.spelling(options)), None
        return
    row = 1
    for batch in parquet.batches(parquet.opened(source)):
        yield parquet.to_pandas(batch).set_axis(pd.RangeIndex(row, row := row + len(batch))), batch


def _stored(path: Path | None, model: Model) -> FleetState | None:
    state = read_state(path, model)[0] if path and path.exists() else None
    if state is not None and not isinstance(state, FleetState):
        raise ValueError(
            f"{path} is one live stream's state; pipe the rows to `filterfm filter -`."
        )
    return state


def _filter(source: Path, options: Namespace, model: Model) -> FleetState | None:
    """None if no row was new. A piece's oddities decide nothing, if more pieces are to come."""
    state, hints, fields = (
        _stored(options.state, model),
        flags.hints(options),
        flags.fields(options),
    )
    choices, as_is = frames.for_model(flags.choices(options), model), options.as_is or options.state
    binding, taken, skipped, rejected, faults = None, 0, 0, np.zeros(1, int), np.zeros(1, int)
    with contextlib.ExitStack() as stack:
        bar, write = stack.enter_context(progress_bar(unit="row", delay=8, leave=False)), None
        for table, batch in _tables(source, options):
            selection = pieces.selected(table, choices, state)
            if options.state and selection.times is None:
                raise ValueError("--state needs a time column, to tell which rows it has seen.")
            if binding is None or state is None:
                plain = model.description.preset == "streaming"
                selection, hints, notes = reading.treated(selection, hints, bool(as_is), plain)
                binding = frames.Binding.of(model, selection.channels, hints)
                state = pieces.begun(binding, selection, state)
                loading.prepare(owner_of(model, state))
                flags.say(
                    *reading.described(dataclasses.replace(selection, series=selection.series[:1])),
                    *notes,
                )
            elif not as_is:
                selection = suspects.without_sentinels(selection)[0]
            names, skip = binding.result_names(table.columns, fields), bool(options.state)
            rows, answer = pieces.advanced(
                binding, state, table, selection, choices.time_format, skip
            )
            taken, skipped = taken + len(rows), skipped + len(table) - len(rows)
            rejected = rejected + (answer.rejected > 0.5).sum(0)
            if "fault" in fields:
                faults = faults + reading.fault_counts(np.asarray(answer.fault))
            bar.update(len(table))
            if not len(rows):
                continue
            write = write or stack.enter_context(table_output(options.output, selection))
            if batch is None:
                new = as_written_out(table, selection).iloc[rows]
                write(frames.with_results(new, names, answer.estimate(), fields))
            else:
                added = frames.arrow_results(names, answer.estimate(), fields)
                write(frames.beside(batch.take(rows) if len(rows) < len(batch) else batch, added))
    assert binding and state
    flags.say(
        f"{taken:,} new rows in {len(state.tracks):,} series"
        + f"; {skipped:,} skipped, as no later than the state" * bool(skipped)
    )
    counts = (f"{name} {n}" for name, n in zip(binding.channels, rejected, strict=True))
    flags.say(f"rejected as outliers: {reading.some(counts)}")
    if "fault" in fields:
        flags.say(*reading.faults(binding.channels, faults))
    return state if taken else None


def run(source: Path, options: Namespace) -> None:
    """The output is whole before the state moves, so a killed command can be run again."""
    for flag in (x for x in _WHOLE if getattr(options, x)):
        raise ValueError(f"--{flag} needs the whole record, and so cannot be used with --state.")
    model = loading.model_for(options)
    with alone_with(options.state) if options.state else contextlib.nullcontext():
        state = _filter(source, options, model)
        if options.state and state:
            model.save_state(state, options.state)
