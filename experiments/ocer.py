"""The paper's Table 6: python -m experiments.ocer --config=configs/ocer.py[:cpu]."""

import numpy as np

from experiments import launch
from experiments.studies import catalogue, cells, figures
from experiments.studies.ledger import Ledger, shown
from experiments.studies.settings import Study
from filterfm_jax.research.report import markdown_table
from filterfm_jax.store.settings import from_dict


def main() -> None:
    study = from_dict(Study, launch.CONFIG.value.to_dict())
    methods, ledger, rows = catalogue.chosen(study), Ledger(launch.workdir()), []
    columns = min(len(study.systems), 4)
    figure, panels = figures.grid(
        -(-len(study.systems) // columns), columns, "RMSE when the noise is larger than assumed"
    )
    for system, axes in zip(study.systems, panels.flat, strict=False):
        for index, method in enumerate(methods):
            found = [cells.measure(ledger, study, method, system, r) for r in study.ratios]
            if any("rmse" in cell or "diverged" in cell for cell in found):
                rows.append([system, method.title, *(shown(c, "rmse", "deviation") for c in found)])
                errors = [cell.get("rmse", np.nan) for cell in found]
                colour = figures.COLOURS[index % len(figures.COLOURS)]
                axes.plot(study.ratios, errors, ".-", c=colour, label=figures.plain(method.title))
        axes.set(title=figures.plain(system), xlabel="noise covariance / assumed", yscale="log")
    for axes in panels.flat[len(study.systems) :]:
        axes.set_axis_off()
    figures.legend(figure)
    ledger.figure("ocer", figure)
    ledger.finish(
        "Pooled RMSE ± the deviation between trajectories, as the noise's covariance grows. "
        "No method is retrained or retuned.\n",
        markdown_table(["system", "method", *(f"x {ratio}" for ratio in study.ratios)], rows),
    )


if __name__ == "__main__":
    launch.run(main)
