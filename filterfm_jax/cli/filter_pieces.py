"""`filterfm filter` a piece at a time: Parquet beyond memory, and any file with `--state`."""

import collections
import contextlib
import dataclasses
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from filterfm_jax.cli import flags, growing, loading, reading, survey
from filterfm_jax.cli.destination import alone_with, table_output
from filterfm_jax.model import frames, pieces
from filterfm_jax.model.fleet import FleetState, Key, owner_of
from filterfm_jax.model.model import Model
from filterfm_jax.model.state import read_state
from filterfm_jax.process.progress import progress_bar
from filterfm_jax.tables import limits, parquet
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
        spelling = flags.spelling(options)
        with growing.snapshot(source, spelling.encoding) as whole:
            table = read_table(whole, spelling)
        yield table, None
        return
    row = 1
    for batch in parquet.batches(parquet.opened(source)):
        yield parquet.to_pandas(batch).set_axis(pd.RangeIndex(row, row := row + len(batch))), batch


def _stored(path: Path | None, model: Model, forgotten: list[str]) -> FleetState | None:
    state = read_state(path, model)[0] if path and path.exists() else None
    if state is not None and not isinstance(state, FleetState):
        raise ValueError(
            f"{path} is one live stream's state; pipe the rows to `filterfm filter -`."
        )
    if state is None and forgotten:
        raise ValueError(f"There is no state {path}, in which to forget a series.")
    return state and state.without(*forgotten)


def _survey(source: Path, options: Namespace, model: Model) -> survey.Survey:
    """A piece's oddities decide nothing, if more pieces are to come."""
    choices, hints = frames.for_model(flags.choices(options), model), flags.hints(options)
    if options.state:
        return survey.Survey(dataclasses.replace(choices, sort=True), hints, {}, [])
    plain = model.description.preset == "streaming"  # No other takes angles.
    tables = (table for table, _ in _tables(source, options))
    return survey.surveyed(tables, choices, hints, options.as_is, plain)


def _filter(source: Path, options: Namespace, model: Model) -> FleetState | None:
    """None if the state has not changed."""
    state, fields = _stored(options.state, model, options.forget or []), flags.fields(options)
    choices, hints, _, said = found = _survey(source, options, model)
    order: pieces.Order = "once" if not options.state else "time" if options.sort else "arrival"
    binding, taken, skipped, rejected, faults = None, 0, 0, np.zeros(1, int), np.zeros(1, int)
    late, went_back = collections.Counter[Key](), dict[Key, None]()
    with contextlib.ExitStack() as stack:
        bar, write = stack.enter_context(progress_bar(unit="row", delay=8, leave=False)), None
        for table, batch in _tables(source, options):
            selection = found.cleaned(pieces.selected(table, choices, state))
            if options.state and selection.times is None:
                raise ValueError("--state needs a time column, to tell which rows it has seen.")
            if binding is None or state is None:
                selection, hints, notes = reading.treated(selection, hints, as_is=True)
                binding = frames.Binding.of(model, selection.channels, hints)
                state = pieces.begun(binding, selection, state)
                loading.prepare(owner_of(model, state))
                flags.say(
                    *reading.described(dataclasses.replace(selection, series=selection.series[:1])),
                    *said,
                    *notes,
                )
            names = binding.result_names(table.columns, fields)
            rows, answer, lost, reset = pieces.advanced(
                binding, state, table, selection, choices.time_format, order
            )
            late.update(lost)
            went_back |= dict.fromkeys(reset)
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
    again = skipped - late.total()
    flags.say(
        f"{taken:,} new rows in {len(state.tracks):,} series"
        + f"; {again:,} skipped, as sent again" * bool(again),
        *(f"warning: {x}" for x in pieces.about_clocks(late, list(went_back))),
    )
    counts = (f"{name} {n}" for name, n in zip(binding.channels, rejected, strict=True))
    flags.say(f"rejected as outliers: {reading.some(counts)}")
    if "fault" in fields:
        flags.say(*reading.faults(binding.channels, faults))
    return state if taken or late or options.forget else None


def run(source: Path, options: Namespace) -> None:
    """The output is whole before the state moves, so a killed command can be run again."""
    for flag in (x for x in _WHOLE if getattr(options, x)):
        raise ValueError(f"--{flag} needs the whole record, and so cannot be used with --state.")
    model = loading.model_for(options)
    with alone_with(options.state) if options.state else contextlib.nullcontext():
        state = _filter(source, options, model)
        if options.state and state:
            model.save_state(state, options.state)
