"""`filterfm filter FILE`."""

import contextlib
from argparse import Namespace
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from filterfm_jax.atomic import staged
from filterfm_jax.caches import use_compilation_cache
from filterfm_jax.cli import flags
from filterfm_jax.cli.destination import check_outputs, text_output
from filterfm_jax.contract import Estimate
from filterfm_jax.model import frames, model
from filterfm_jax.progress import progress_bar
from filterfm_jax.tables import clock, suspects
from filterfm_jax.tables.files import read_table
from filterfm_jax.tables.output import write_csv
from filterfm_jax.tables.selection import Selection, later_rows, select

_MOST_LISTED = 24


def run(options: Namespace) -> None:
    use_compilation_cache()
    source = Path(options.input)
    check_outputs(source, output=options.output, plot=options.plot)
    if options.plot and options.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot must end in .png, .svg or .pdf, but is {options.plot}.")
    if options.state:
        raise ValueError("--state is for live streams: pipe the rows to `filterfm filter -`.")
    loaded = model.load(options.model)
    table = read_table(source, flags.spelling(options))
    choices, fields = frames.for_model(flags.choices(options), loaded), flags.fields(options)
    selection = select(table, choices)
    binding = frames.Binding.of(loaded, selection.channels, flags.hints(options))
    names = binding.result_names(table.columns, fields)

    describe(selection)
    for index, name in enumerate(selection.channels):
        for doubt in suspects.suspicions(
            name, selection.readings[:, index], index in binding.angles
        ):
            flags.say(f"warning: {doubt}")
    rows = len(table) * (1 + options.smooth + bool(options.forecast))
    with progress_bar(total=rows, unit="row", delay=8, leave=False) as bar:
        estimate, noise = binding.estimates(selection, options.smooth, bar)
        parts = [frames.with_results(table, names, estimate, fields)]
        forecasts = []
        for series in selection.series if options.forecast is not None else ():
            ahead = binding.recording(selection, series, bar).forecast(options.forecast)
            forecasts.append(binding.in_table_units(ahead))
            later = later_rows(table, selection, series, choices, options.forecast)
            parts.append(frames.with_results(later, names, forecasts[-1], fields))
    levels = [f"{name} {x:.3g}" for name, x in zip(selection.channels, noise, strict=True)]
    flags.say(f"estimated noise: {_some(levels)}")

    with contextlib.ExitStack() as outputs:
        if options.plot:
            scratch = outputs.enter_context(staged(options.plot))
            _plot(scratch, source, table, selection, binding, estimate, *forecasts[:1])
        file = outputs.enter_context(text_output(options.output))
        for index, part in enumerate(parts):
            write_csv(part, file, header=index == 0)


def _some(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def describe(selection: Selection, role: str = "filtered") -> None:
    """Says how the table was read, so that a misreading cannot be silent."""
    time = " + ".join(map(str, selection.time_columns))
    flags.say(f"time: {time or 'none; rows are taken as evenly spaced'}")
    series = f" in {len(selection.series)} series" if len(selection.series) > 1 else ""
    flags.say(f"{role}{series}: {_some([str(name) for name in selection.channels])}")
    if selection.left_alone:
        reasons = [f"{name} ({reason})" for name, reason in selection.left_alone.items()]
        flags.say(f"left alone: {_some(reasons)}")


def _plot(
    path: Path,
    source: Path,
    table: pd.DataFrame,
    selection: Selection,
    binding: frames.Binding,
    estimate: Estimate,
    forecast: Estimate | None = None,
) -> None:
    from filterfm_jax.evaluation.plots import estimate_figure  # matplotlib is slow to import.

    rows, more = selection.series[0], 0 if forecast is None else len(forecast.value)
    times, label = np.arange(len(rows) + more, dtype=float), "row"
    if selection.times is not None:
        times, label = selection.times[rows], str(selection.time_columns[0])
        later = times[-1] + (clock.usual_interval(times) or 1) * np.arange(1, more + 1)
        times, column = np.append(times, later), table[selection.time_columns[0]]
        if clock.holds_dates(column) or clock.holds_clock_times(column):
            units = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
            unit = next((u for u, size in units.items() if np.ptp(times) > 3 * size), "seconds")
            start = " ".join(map(str, table[selection.time_columns].iloc[rows[0]]))
            times, label = (times - times[0]) / units[unit], f"{unit} since {start}"
    title = source.name + (", first series" if len(selection.series) > 1 else "")
    names = [str(name) for name in binding.states]
    readings = None if binding.is_tuned else selection.readings[rows]
    part = jax.tree.map(lambda x: x[rows], estimate)
    if forecast is not None:
        part = jax.tree.map(lambda *both: np.concatenate(both), part, forecast)
        if readings is not None:
            readings = np.pad(readings, ((0, more), (0, 0)), constant_values=np.nan)
    estimate_figure(title, label, times, names, readings, part, more).savefig(path)
