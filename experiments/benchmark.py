"""The paper's Table 1: python -m experiments.benchmark --config=configs/benchmark.py[:cpu]."""

import numpy as np
from matplotlib.figure import Figure

from experiments import launch
from experiments.studies import catalogue, cells, figures
from experiments.studies.ledger import Cell, Ledger, average_and_wins, shown
from experiments.studies.method import Method
from experiments.studies.settings import Study
from filterfm_jax.evaluation.metrics import geometric_mean
from filterfm_jax.research.report import markdown_table
from filterfm_jax.store.settings import from_dict

Table = dict[str, dict[str, Cell]]
"""By method, then by system."""


def _against(row: dict[str, Cell], reference: dict[str, float]) -> str:
    """The geometric mean of the ratios, over the systems that the method ran on."""
    if any(cell.get("diverged") for cell in row.values()):
        return "diverged"
    ratios = [c["rmse"] / reference[s] for s, c in row.items() if "rmse" in c and s in reference]
    return f"{geometric_mean(ratios):.3f} ({len(ratios)})" if ratios else "n/a"


def _references(table: Table) -> dict[str, dict[str, float]]:
    """The fitted trend filter, and the better of the tuned EKF and EnKF."""
    found: dict[str, dict[str, float]] = {"trend": {}, "equations": {}}
    for name, kind in (("trend", "trend"), ("ekf", "equations"), ("enkf", "equations")):
        for system, cell in table.get(name, {}).items():
            if "rmse" in cell:
                found[kind][system] = min(cell["rmse"], found[kind].get(system, np.inf))
    return found


def _report(study: Study, methods: list[Method], table: Table) -> list[str]:
    references = _references(table)
    errors = [
        [
            method.title,
            *(shown(cell, "rmse", "standard_error") for cell in table[method.name].values()),
            *average_and_wins(table, method.name),
            *(_against(table[method.name], reference) for reference in references.values()),
        ]
        for method in methods
    ]
    covered = [
        [method.title, *(shown(cell, "coverage") for cell in table[method.name].values())]
        for method in methods
        if any(cell.get("coverage") is not None for cell in table[method.name].values())
    ]
    return [
        f"Pooled RMSE ± its standard error, on {study.trajectories} test trajectories. The Average "
        "leaves out systems that a method lacks, and the 1st Count is its wins among these rows. "
        "The last two columns are geometric means of ratios, with the number of systems in "
        "brackets.\n",
        markdown_table(
            ["method", *study.systems, "Average", "1st Count", "/ trend", "/ equations"], errors
        ),
        "Share of the truth inside the 80% band.\n",
        markdown_table(["method", *study.systems], covered),
    ]


def _trajectories(study: Study, method: Method, row: dict[str, Cell]) -> Figure:
    systems = [system for system, cell in row.items() if "curves" in cell]
    figure, panels = figures.grid(len(systems), 3, f"{method.title}: first test trajectory")
    for system, line in zip(systems, panels, strict=True):
        x = cells.test_set(system, study.trajectories)[1][0]
        states, curves = cells.drawn_states(x.shape[1]), np.array(row[system]["curves"], float)
        for index, (state, axes) in enumerate(zip(states, line, strict=False)):
            figures.trajectory(axes, f"{system}, state {state}", x[:, state], curves[..., index])
        for axes in line[len(states) :]:
            axes.set_axis_off()
    figures.legend(figure)
    return figure


def main() -> None:
    study = from_dict(Study, launch.CONFIG.value.to_dict())
    methods, ledger = catalogue.chosen(study), Ledger(launch.workdir())
    table = {
        method.name: {s: cells.measure(ledger, study, method, s) for s in study.systems}
        for method in methods
    }
    for method in methods:
        if any("curves" in cell for cell in table[method.name].values()):
            ledger.figure(method.name, _trajectories(study, method, table[method.name]))
    ledger.finish(*_report(study, methods, table))


if __name__ == "__main__":
    launch.run(main)
