"""`filterfm inspect FILE`: how a file would be read, without loading a model."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from filterfm_jax.cli import flags, reading
from filterfm_jax.cli.destination import text_output
from filterfm_jax.tables import clock
from filterfm_jax.tables.files import TABLES, SeveralTablesError, read_table
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.selection import Selection, select


def run(options: Namespace) -> None:
    with text_output(None) as file:
        try:
            table = read_table(Path(options.input), flags.spelling(options))
        except SeveralTablesError as several:
            print("tables, of which --table picks one:", *several.names, sep="\n  ", file=file)
            return file.writelines(f"left out: {what}\n" for what in several.left_out)
        if len(names := table.attrs.get(TABLES, ())) > 1:
            print(f"table: {names[0]}; --table picks from {reading.some(names, None)}", file=file)
        # This much is worth knowing even if the table turns out to be ambiguous.
        print(f"rows: {len(table):,}, from line {table.index[0]}", file=file)
        print(f"columns: {reading.some(table.columns)}", file=file, flush=True)
        selection = select(table, flags.choices(options))
        selection, hints, notes = reading.treated(selection, flags.hints(options), options.as_is)
        time, *channels = reading.described(selection, "channels", most=None)
        timing = _timing(table, selection, hints)
        print(time, *timing, *channels, *notes, sep="\n", file=file)


def _timing(table: pd.DataFrame, selection: Selection, hints: Hints) -> Iterator[str]:
    series, times, unit = selection.series, selection.times, hints.unit
    given = hints.period_in_ticks
    found = [] if times is None else [clock.usual_interval(times[rows]) for rows in series]
    usual = sorted({float(f"{x / unit.per:.6g}") for x in ([given] if given else found) if x})
    if usual:
        span = f"{usual[0]:g}" + (f" to {usual[-1]:g}" if len(usual) > 1 else "")
        names = {"second": "s", "day": "days", "month": "months", "year": "years"}
        yield f"period: {span} {names.get(unit.name, f'in the {unit.name}')}"
    else:
        yield "period: one row"
    if times is not None and usual:
        intervals = np.concatenate([np.diff(times[rows]) for rows in series]) / unit.per
        yield f"intervals: {intervals.min():g} to {intervals.max():g}"
    by = " + ".join(map(str, selection.group_columns))
    keys = (" ".join(map(str, table[selection.group_columns].iloc[rows[0]])) for rows in series)
    yield f"series: {len(series)}" + (f", by {by}: {reading.some(keys)}" if by else "")
