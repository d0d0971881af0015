"""`filterfm finetune FILE`."""

import dataclasses
from argparse import Namespace
from pathlib import Path

import numpy as np

from filterfm_jax.cli import flags, reading
from filterfm_jax.cli.destination import check_new_folder
from filterfm_jax.learn.finetuning import finetune_named
from filterfm_jax.learn.finetuning.examples import MAX_VALUES
from filterfm_jax.model import frames
from filterfm_jax.model.model import load
from filterfm_jax.process.caches import use_compilation_cache
from filterfm_jax.tables.files import read_table
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.names import resolved
from filterfm_jax.tables.selection import Selection, select


def run(options: Namespace) -> None:
    use_compilation_cache()
    folder: Path = options.output
    check_new_folder(folder)
    model = load(options.model)
    table = read_table(Path(options.input), flags.spelling(options))
    choices = flags.choices(options)
    if "adapted" in model.kinds:
        choices = frames.for_model(choices, model)
    states = [str(n) for n in resolved(list(table.columns), flags.listed(options.states))]
    if both := set(states) & set(choices.columns or ()):
        raise ValueError(f"Column {both.pop()!r} cannot be both a channel and a state.")
    sensors = select(table, dataclasses.replace(choices, exclude=[*choices.exclude, *states]))
    clock = dataclasses.replace(
        choices,
        time=sensors.time_columns,
        columns=states,
        exclude=(),
        inputs=(),
        group=sensors.group_columns,
    )
    truth = select(table, clock)
    (sensors, _, notes), (truth, _, more) = (
        reading.treated(x, Hints(), options.as_is, False) for x in (sensors, truth)
    )
    unused = {name: why for name, why in sensors.left_alone.items() if name not in states}
    flags.say(*reading.described(dataclasses.replace(sensors, left_alone=unused), "channels"))
    flags.say(f"states: {', '.join(states)}", *notes, *more)

    rows, filler = _by_series(sensors, max(len(sensors.channels), len(states)))
    times = None if sensors.times is None else sensors.times[rows]
    y, x = (np.where(filler[..., None], np.nan, part.readings[rows]) for part in (sensors, truth))
    inputs = np.where(filler[..., None], np.nan, sensors.inputs[rows])
    channels = tuple(map(str, sensors.channels))
    finetune_named(model, y, x, times, channels, tuple(states), options.steps, 0, inputs).save(
        folder
    )
    flags.say(f"saved; use it with: filterfm filter FILE --model {folder}")


def _by_series(selection: Selection, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Each series' row numbers, filled out to the longest with its last; and which are filler."""
    lengths = np.array([len(rows) for rows in selection.series])
    if lengths.max() * len(lengths) * columns > MAX_VALUES:
        raise ValueError(
            f"Padded to one length, these series exceed the limit of {MAX_VALUES:,} values."
        )
    rows = [np.pad(rows, (0, lengths.max() - len(rows)), "edge") for rows in selection.series]
    return np.array(rows), np.arange(lengths.max()) >= lengths[:, None]
