"""`filterfm assess FILE`: whether filtering helps, judged with no truth."""

from argparse import Namespace
from pathlib import Path

from filterfm_jax.cli import flags, loading, reading
from filterfm_jax.cli.destination import check_outputs, text_output
from filterfm_jax.model import assessment, frames
from filterfm_jax.store.atomic import staged
from filterfm_jax.tables.files import read_table
from filterfm_jax.tables.output import write_csv
from filterfm_jax.tables.selection import select


def run(options: Namespace) -> None:
    source = Path(options.input)
    check_outputs(source, output=options.output, plot=options.plot)
    table, hints = read_table(source, flags.spelling(options)), flags.hints(options)
    model = loading.model_for(options)
    selection = select(table, frames.for_model(flags.choices(options), model))
    plain = model.description.preset == "streaming"
    selection, hints, notes = reading.treated(selection, hints, options.as_is, plain)
    binding = frames.Binding.of(model, selection.channels, hints)
    flags.say(*reading.described(selection, "assessed"), *notes)
    recordings = [binding.recording(selection, rows) for rows in selection.series]
    report = assessment.report(recordings, selection.channels, options.smooth, hints.unit.per)
    sized = ["noise", "error", "next_by_model", "next_by_kalman", "next_by_last"]
    report[sized] = report[sized].div(binding.factor, axis=0)

    if options.plot:
        from filterfm_jax.evaluation.plots import assessment_figure  # matplotlib is slow to import.

        with staged(options.plot) as scratch:
            assessment_figure(source.name, report).savefig(scratch)
    with text_output(options.output) as file:
        if options.output:
            write_csv(report.reset_index(), file)
        else:
            numbers = report.drop(columns="warnings").reset_index()
            print(numbers.to_string(index=False, float_format="{:.3g}".format), file=file)
    for name, warning in report["warnings"].items():
        if warning:
            flags.say(f"warning: {name}: {warning}.")
