"""Whether each part of the streaming preset pays, at equal training time.

python -m experiments.departures --config=configs/departures.py[:cpu]
"""

import functools

import numpy as np

import filterfm_jax as ffm
from experiments import launch
from experiments.scores import simulated
from experiments.studies import paper_model, runs
from experiments.studies.ledger import Cell, Ledger, shown
from experiments.studies.settings import CHANGES, FORMER_CHANGES, Departures
from filterfm_jax.evaluation.report import markdown_table
from filterfm_jax.settings import from_dict
from filterfm_jax.training import workdir
from filterfm_jax.training.config import TrainConfig


def _measure(config: TrainConfig) -> Cell:
    run = runs.trained(config)
    model = ffm.load(run.model)
    return {
        "validation": float(np.exp(run.progress.best_score or 0)),
        "flows": next(simulated.unseen_flows(model, "validation"))[1],
        "mixtures": next(simulated.many_channels(model, "validation"))[1],
        **dict(simulated.long_signals(model, "validation")),
        **run.budget,
    }


def main() -> None:
    departures = from_dict(Departures, launch.CONFIG.value.to_dict())
    ledger, rows = Ledger(launch.workdir()), []
    keys = ("validation", "flows", *simulated.LONG_SIGNALS, "mixtures", "minutes")
    for name in departures.changes:
        config = paper_model.changed(departures.base, **(CHANGES | FORMER_CHANGES)[name])
        labels = {"change": name, "protocol": "causal", "setting": "tuned"}
        cell = ledger.cell(labels, workdir.identity(config), functools.partial(_measure, config))
        rows.append([name, *(shown(cell, key) for key in keys), cell.get("steps", "")])
    ledger.finish(
        "Validation is error / noise on the training mix, and mixtures is error / that of each "
        "channel alone. The rest is error / fitted trend. Validation data, and one seed.\n",
        markdown_table(["change", *keys, "steps"], rows),
    )


if __name__ == "__main__":
    launch.run(main)
