"""`filterfm filter FILE`."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from filterfm_jax.cli import flags, loading, reading
from filterfm_jax.cli.destination import check_outputs, table_output
from filterfm_jax.evaluation.diagnostics import about_tone
from filterfm_jax.interface.estimate import Estimate, mapped
from filterfm_jax.model import frames
from filterfm_jax.model.checks import checked_count
from filterfm_jax.model.recording import MAX_FORECAST
from filterfm_jax.process.progress import progress_bar
from filterfm_jax.stages.protocol import Answer
from filterfm_jax.store.atomic import staged
from filterfm_jax.tables import clock, grids
from filterfm_jax.tables.durations import SECONDS
from filterfm_jax.tables.files import is_parquet, read_table
from filterfm_jax.tables.selection import Selection, as_written_out, select

_MOST_TONES_NAMED = 4


def run(options: Namespace) -> None:
    source = Path(options.input)
    check_outputs(source, True, output=options.output, plot=options.plot, state=options.state)
    if options.forget and not options.state:
        raise ValueError("--forget needs --state.")
    if options.state or is_parquet(source):
        from filterfm_jax.cli import filter_pieces  # Arrow's datasets are slow to import.

        if options.state or filter_pieces.is_large(source, options):
            return filter_pieces.run(source, options)
    for flag in ("plot", "forecast") if options.every else ():
        if getattr(options, flag) is not None:
            raise ValueError(f"--{flag} cannot be used with --every.")
    count = options.forecast
    if count is not None:
        checked_count(count, "--forecast", MAX_FORECAST)
    table, hints = read_table(source, flags.spelling(options)), flags.hints(options)
    loaded = loading.model_for(options)
    choices, fields = frames.for_model(flags.choices(options), loaded), flags.fields(options)
    plain = loaded.description.preset == "streaming"  # No other takes angles.
    selection = select(table, choices)
    selection = selection.with_period(hints.period) if options.every else selection
    selection, hints, notes = reading.treated(selection, hints, options.as_is, plain)
    binding = frames.Binding.of(loaded, selection.channels, hints)
    grid = None
    if options.every:
        grid = grids.regular(table, selection, options.every, "--every", choices.time_format)
    written = grid.table if grid else as_written_out(table, selection)
    names = binding.result_names(written.columns, fields)

    flags.say(*reading.described(selection), *notes)
    rows = len(table) * (1 + options.smooth + bool(options.forecast))
    with progress_bar(total=rows, unit="row", delay=8, leave=False) as bar:
        answer = binding.answers(selection, options.smooth, grid and grid.points, bar)
        estimate = answer.estimate()
        parts = [frames.with_results(written, names, estimate, fields)]
        forecasts = []
        laters = grids.continued(table, selection, count or 0, hints.period, choices.time_format)
        for series, (later, interval) in zip(
            selection.series, laters if count else (), strict=False
        ):
            ahead = binding.recording(selection, series, bar, ahead=count)
            found = binding.in_table_units(ahead.forecast(interval), selection.readings[series])
            forecasts.append(ahead.estimate(found))
            parts.append(frames.with_results(later, names, forecasts[-1], fields))
    flags.say(*_findings(selection, answer, counted=grid is None))
    if not hints.told.keys() & {"tones", "bandwidth"} and not {"v2", "micro"} & {*loaded.kinds}:
        flags.say(*_tones(selection, binding))

    if options.plot:
        with staged(options.plot) as scratch:
            _plot(scratch, source, table, selection, binding, fields, estimate, *forecasts[:1])
    if len(parts) > 1 and Path(options.output or "").suffix.lower() == ".parquet":
        parts = [pd.concat([parts[0], *(x.mask(x == "").astype(object) for x in parts[1:])])]
    with table_output(options.output, selection) as write:
        for part in parts:
            write(part)


def _findings(selection: Selection, answer: Answer, counted: bool) -> Iterator[str]:
    def by_channel(values: np.ndarray, form: str) -> str:
        pairs = zip(selection.channels, values, strict=True)
        return reading.some(f"{name} {x:{form}}" for name, x in pairs)

    noise = [np.median(x[x > 0]) if (x > 0).any() else 0 for x in answer.noise.T]
    yield f"estimated noise: {by_channel(np.array(noise), '.3g')}"
    if counted:
        yield f"rejected as outliers: {by_channel(np.sum(answer.rejected > 0.5, axis=0), 'd')}"
    if counted and answer.fault is not None:
        yield from reading.faults(
            selection.channels, reading.fault_counts(np.asarray(answer.fault))
        )


def _tones(selection: Selection, binding: frames.Binding) -> Iterator[str]:
    rows = max(selection.series, key=len)
    dt = np.array([binding.period or 1.0])
    if selection.times is not None:
        dt = np.diff(selection.times[rows], prepend=np.nan) / selection.unit.per
    found: dict[str, list] = {}
    for name, y in zip(selection.channels, selection.readings[rows].T, strict=True):
        found.setdefault(about_tone(y, dt, "--tones {}"), []).append(name)
    notes = [f"note: in {reading.some(names)}, {text}." for text, names in found.items() if text]
    return iter(notes[:_MOST_TONES_NAMED])


def _plot(
    path: Path,
    source: Path,
    table: pd.DataFrame,
    selection: Selection,
    binding: frames.Binding,
    fields: tuple[str, ...],
    estimate: Estimate,
    forecast: Estimate | None = None,
) -> None:
    from filterfm_jax.evaluation.plots import estimate_figure  # matplotlib is slow to import.

    rows, more = selection.series[0], 0 if forecast is None else len(forecast.value)
    times, label = np.arange(len(rows) + more, dtype=float), "row"
    if selection.times is not None:
        times, label = selection.times[rows], str(selection.time_columns[0])
        later = times[-1] + (binding.period or clock.usual_interval(times) or 1) * np.arange(
            1, more + 1
        )
        times = np.append(times, later)
        if selection.unit == SECONDS and not clock.holds_numbers(table[selection.time_columns]):
            units = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
            unit = next((u for u, size in units.items() if np.ptp(times) > 3 * size), "seconds")
            start = " ".join(map(str, table[selection.time_columns].iloc[rows[0]]))
            times, label = (times - times[0]) / units[unit], f"{unit} since {start}"
    title = source.name + (", first series" if len(selection.series) > 1 else "")
    names = [str(name) for name in binding.states]
    readings = None if binding.states is not binding.channels else selection.readings[rows]
    part = mapped(lambda x: x[rows], estimate)
    if forecast is not None:
        part = mapped(lambda *both: np.concatenate(both), part, forecast)
        if readings is not None:
            readings = np.pad(readings, ((0, more), (0, 0)), constant_values=np.nan)
    estimate_figure(title, label, times, names, readings, part, more, fields).savefig(path)
