"""`filterfm example`: a small simulated recording to try the command on."""

from argparse import Namespace

import numpy as np
import pandas as pd

from filterfm_jax.cli.destination import check_outputs, text_output
from filterfm_jax.tables.output import write_csv


def recording() -> pd.DataFrame:
    """A swaying mast and a tank that fills and drains, with noise, spikes and a dropout."""
    rng = np.random.default_rng(7)
    time = np.arange(800) / 20
    sway = np.sin(2.4 * time) + 0.5 * np.sin(0.9 * time + 1)
    level = 2 + np.tanh((time - 9) / 3) - 0.7 * np.tanh((time - 27) / 2)
    readings = np.stack([sway, level]) + np.array([[0.35], [0.12]]) * rng.standard_normal(
        (2, len(time))
    )
    readings[1, [150, 430, 610]] += [1.3, -1.2, 1.4]
    readings[0, 480:500] = np.nan
    return pd.DataFrame({"time": time, "sway": readings[0], "level": readings[1]}).round(4)


def run(options: Namespace) -> None:
    check_outputs(None, output=options.output)
    with text_output(options.output) as file:
        write_csv(recording(), file)
