"""Whether each part of the streaming model pays, at an equal training budget.

python -m experiments.departures --config=configs/departures.py
"""

import dataclasses
import functools

import numpy as np

import filterfm_jax as ffm
from experiments import launch
from experiments.scores import sensors, simulated
from experiments.studies import paper_model, runs
from experiments.studies.ledger import Cell, Ledger
from experiments.studies.settings import CHANGES, Departures
from filterfm_jax.research.report import markdown_table
from filterfm_jax.research.training import workdir
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.store.settings import from_dict


def _measure(config: TrainConfig) -> Cell:
    run = runs.trained(config)
    model = ffm.load(run.model)
    return {
        "validation": run.progress.best_score,
        "flows": next(simulated.unseen_flows(model, "validation"))[1],
        "long flows": simulated.late_on_flows(model, "validation"),
        "mixtures": next(simulated.many_channels(model, "validation"))[1],
        **dict(simulated.long_signals(model, "validation")),
        "delays": simulated.delayed_copies(model, "validation"),
        "inputs": sensors.driven_error(model, "validation"),
        **run.budget,
    }


def main() -> None:
    departures = from_dict(Departures, launch.CONFIG.value.to_dict())
    ledger, rows = Ledger(launch.workdir()), []
    keys = ["validation", "flows", "long flows", *simulated.LONG_SIGNALS, "delays", "mixtures"]
    keys += "inputs", "minutes"
    for name in departures.changes:
        cells = []
        for seed in range(departures.seeds):
            config = paper_model.changed(
                dataclasses.replace(departures.base, seed=seed), **CHANGES[name]
            )
            labels = {"change": name, "seed": seed, "protocol": "causal", "setting": "tuned"}
            cells.append(
                ledger.cell(labels, workdir.identity(config), functools.partial(_measure, config))
            )
        values = np.array([[cell.get(key, np.nan) for key in keys] for cell in cells], float)
        pairs = zip(values.mean(0), np.ptp(values, axis=0) / 2, strict=True)
        rows.append([name, *(f"{mean:.3f} ± {reach:.3f}" for mean, reach in pairs)])
    ledger.finish(
        "Validation is the training loss on new streams. Inputs is error / noise on driven plants. "
        "Mixtures is error / that of each channel alone. The rest is error / fitted trend. "
        f"Validation data; the mean of {departures.seeds} seed(s), and half their range.\n",
        markdown_table(["change", *keys], rows),
    )


if __name__ == "__main__":
    launch.run(main)
