"""Whether each part of the streaming preset pays, at an equal training budget.

python -m experiments.departures --config=configs/departures.py[:v2]
"""

import functools

import numpy as np

import filterfm_jax as ffm
from experiments import launch
from experiments.scores import sensors, simulated
from experiments.studies import paper_model, runs
from experiments.studies.ledger import Cell, Ledger, shown
from experiments.studies.settings import ALL_CHANGES, Departures
from filterfm_jax.evaluation.report import markdown_table
from filterfm_jax.network.config import StreamingConfig
from filterfm_jax.settings import from_dict
from filterfm_jax.training import workdir
from filterfm_jax.training.config import TrainConfig


def _takes_inputs(config: TrainConfig) -> bool:
    return isinstance(config.model, StreamingConfig) and config.model.front_end.inputs is not None


def _measure(config: TrainConfig) -> Cell:
    run = runs.trained(config)
    model = ffm.load(run.model)
    driven = {"inputs": sensors.driven_error(model, "validation")} if _takes_inputs(config) else {}
    return {
        "validation": float(np.exp(run.progress.best_score or 0)),
        "flows": next(simulated.unseen_flows(model, "validation"))[1],
        "long flows": simulated.late_on_flows(model, "validation"),
        "mixtures": next(simulated.many_channels(model, "validation"))[1],
        **dict(simulated.long_signals(model, "validation")),
        "delays": simulated.delayed_copies(model, "validation"),
        **driven,
        **run.budget,
    }


def main() -> None:
    departures = from_dict(Departures, launch.CONFIG.value.to_dict())
    ledger, rows = Ledger(launch.workdir()), []
    keys = ["validation", "flows", "long flows", *simulated.LONG_SIGNALS, "delays", "mixtures"]
    keys += ("inputs", "minutes") if _takes_inputs(departures.base) else ("minutes",)
    for name in departures.changes:
        config = paper_model.changed(departures.base, **ALL_CHANGES[name])
        labels = {"change": name, "protocol": "causal", "setting": "tuned"}
        cell = ledger.cell(labels, workdir.identity(config), functools.partial(_measure, config))
        rows.append([name, *(shown(cell, key) for key in keys), cell.get("steps", "")])
    ledger.finish(
        "Validation and inputs are error / noise, on the training mix and on driven plants. "
        "Mixtures is error / that of each channel alone. The rest is error / fitted trend. "
        "Validation data, and one seed.\n",
        markdown_table(["change", *keys, "steps"], rows),
    )


if __name__ == "__main__":
    launch.run(main)
