"""`filterfm adapt FILE`: learns a system from its noisy readings alone."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from filterfm_jax.cli import flags, reading
from filterfm_jax.cli.destination import check_new_folder
from filterfm_jax.learn.adaptation import adapt_recordings
from filterfm_jax.model.model import load
from filterfm_jax.model.recording import Recording
from filterfm_jax.process.caches import use_compilation_cache
from filterfm_jax.tables.files import read_table
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.selection import select


def run(options: Namespace) -> None:
    use_compilation_cache()
    folder: Path = options.output
    check_new_folder(folder)
    model = load(options.model)
    table = read_table(Path(options.input), flags.spelling(options))
    found, _, notes = reading.treated(
        select(table, flags.choices(options)), Hints(), options.as_is, False
    )
    flags.say(*reading.described(found, "channels"), *notes)

    def recording(rows: np.ndarray) -> Recording:
        times, inputs = None if found.times is None else found.times[rows], found.inputs[rows]
        return Recording.checked(model.pretrained, found.readings[rows], times, inputs=inputs)

    channels, inputs = ([*map(str, x)] for x in (found.channels, found.input_columns))
    adapt_recordings(model, map(recording, found.series), channels, inputs).save(folder)
    flags.say(f"saved; use it with: filterfm filter FILE --model {folder}")
