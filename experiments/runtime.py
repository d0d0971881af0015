"""Speed and memory against this project's targets, and the paper's Table 5.

python -m experiments.runtime [--config=configs/runtime.py] [--config.parts='("step",)']
"""

import functools
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

import filterfm_jax as ffm
from experiments import launch
from experiments.studies import catalogue, cells, figures
from experiments.studies.ledger import Cell, Ledger, shown
from experiments.studies.method import Method
from experiments.studies.settings import Runtime, Study
from experiments.timing import core, inference, peers, training
from experiments.timing.stopwatch import Row, seconds
from filterfm_jax.research.report import markdown_table
from filterfm_jax.store.settings import from_dict


def _judged(part: Callable[[], Iterator[Row]]) -> Cell:
    def line(row: Row) -> list[object]:
        target = f"at least {row.least:g}" if row.least else f"at most {row.most:g}"
        verdict = "met" if row.least <= row.value <= row.most else "missed"
        return [row.measure, row.detail, float(row.value), target, verdict]

    return {"rows": [line(row) for row in part()]}


def _per_step(method: Method, system: str, trajectories: int) -> Cell:
    if (ready := method.prepare(system)) is None:
        return {}
    y, x = cells.test_set(system, trajectories)
    (taken,) = seconds(lambda: ready.estimate(y, x), repeats=1)
    return {"milliseconds": 1e3 * taken / (y.shape[0] * y.shape[1])}


def _table_5(ledger: Ledger, study: Study, machine: str) -> str:
    figure, panels = figures.grid(1, 1, f"Time per step: {machine}", size=8)
    rows = []
    for index, method in enumerate(catalogue.chosen(study)):
        found = [
            ledger.cell(
                {"system": system, **method.labels},
                [method.settings, study.trajectories, machine],
                functools.partial(_per_step, method, system, study.trajectories),
            )
            for system in study.systems
        ]
        rows.append([method.name, *(shown(cell, "milliseconds") for cell in found)])
        times = [cell.get("milliseconds", np.nan) for cell in found]
        panels[0, 0].plot(times, [index] * len(times), "o", color=figures.COLOURS[0], alpha=0.5)
    panels[0, 0].set_yticks(range(len(rows)), [figures.plain(row[0]) for row in rows])
    panels[0, 0].set(xscale="log", xlabel="milliseconds; one dot per system")
    ledger.figure("runtime", figure)
    return "Milliseconds per step of one trajectory.\n\n" + markdown_table(
        ["method", *study.systems], rows
    )


def _measure(runtime: Runtime, folder: Path) -> None:
    models = {name: ffm.load(name) for name in (runtime.study.weights, "micro")}
    model, earlier = models[runtime.study.weights], runtime.pretraining_run
    parts: dict[str, Callable[[], Iterator[Row]]] = {
        "step": functools.partial(inference.streaming, models),
        "frame": functools.partial(inference.frames, models),
        "core": functools.partial(core.loops, models),
        "enkf": functools.partial(inference.against_enkf, models),
        "compile": functools.partial(inference.compiling, models),
        "scaling": functools.partial(inference.scaling, model),
        "memory": inference.memory,
        "start": inference.cold_start,
        "jit": functools.partial(inference.under_jit, model),
        "peers": peers.against_cuthbert,
        "pretrain": functools.partial(
            training.shipped_preset, runtime.pretraining, Path(earlier) if earlier else None
        ),
        "main": functools.partial(training.paper_preset, runtime.paper),
        "gpu-memory": functools.partial(training.paper_memory, runtime.colab),
    }
    if unknown := sorted(set(runtime.parts) - {*parts, "table5"}):
        raise ValueError(f"parts must be among {', '.join(parts)} and table5, not {unknown[0]}.")
    device = jax.devices()[0].device_kind
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    machine = f"{cores} core(s), {platform.machine()}, {device}, JAX {jax.__version__}"
    ledger, rows = Ledger(folder), []
    for name in filter(parts.__contains__, runtime.parts):
        labels = {"part": name, "protocol": "causal", "setting": "tuned"}
        settings = [
            *(x.fingerprint for x in models.values()),
            machine,
            name == "pretrain" and earlier,
        ]
        rows += ledger.cell(labels, settings, functools.partial(_judged, parts[name]))["rows"]
    ledger.finish(
        f"{machine}\n",
        *([markdown_table(("measure", "detail", "value", "target", "verdict"), rows)] * bool(rows)),
        *([_table_5(ledger, runtime.study, machine)] if "table5" in runtime.parts else []),
    )


def main() -> None:
    runtime = from_dict(Runtime, launch.CONFIG.value.to_dict())
    with tempfile.TemporaryDirectory() as scratch:  # Without --workdir, all is measured anew.
        _measure(runtime, Path(launch.WORKDIR.value or scratch))


if __name__ == "__main__":
    launch.run(main, config="configs/runtime.py:cpu")
