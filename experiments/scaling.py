"""The paper's Tables 8 to 11: python -m experiments.scaling --config=configs/scaling.py[:cpu]."""

import dataclasses
import functools

import numpy as np
from matplotlib.axes import Axes

from experiments import launch
from experiments.studies import figures, paper_model
from experiments.studies.ledger import Cell, Ledger, shown
from experiments.studies.method import scored_pairs
from experiments.studies.settings import Scaling
from filterfm_jax.research import power_law
from filterfm_jax.research.report import markdown_table
from filterfm_jax.research.training import workdir
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.store.settings import from_dict, replaced
from filterfm_jax.systems import corpus

_DEPTHS = ("summary_layers", "patch_blocks", "intra_blocks", "reconstruction_blocks")
_MEASURES = ("normalised_mean", "normalised_median", "raw_mean", "raw_median")


def _sweeps(scaling: Scaling) -> dict[str, list[TrainConfig]]:
    base, network = scaling.base, paper_model.network_of(scaling.base)

    def on(seed: int = base.seed, **data: int) -> TrainConfig:
        return dataclasses.replace(base, seed=seed, data=replaced(base.data, data))

    def sized(width: int, heads: int, deeper: int) -> TrainConfig:
        depths = {name: getattr(network, name) + deeper for name in _DEPTHS}
        ffn_width = width * network.ffn_width // network.width
        return paper_model.changed(base, width=width, ffn_width=ffn_width, heads=heads, **depths)

    seeds = range(base.seed, base.seed + scaling.seeds)
    return {
        "systems": [on(systems=n, per_system=k, trajectories=n * k) for n, k in scaling.diversity],
        "parameters": [sized(*point) for point in scaling.capacity],
        "trajectories": [on(seed, trajectories=n) for n in scaling.trajectories for seed in seeds],
    }


def _measure(config: TrainConfig, size: corpus.CorpusSize) -> Cell:
    network, params, notes = paper_model.trained(config)
    estimate = paper_model.estimator(network, params)
    return {**scored_pairs(estimate, corpus.zero_shot_corpus(size)), **notes}


def _fits(axis: str, found: list[Cell], axes: Axes) -> list[list[object]]:
    sound, rows = [cell for cell in found if not cell.get("diverged")], []
    sizes = [cell[axis] for cell in sound]
    for key, colour in zip(_MEASURES[:2], figures.COLOURS, strict=False):
        errors = [cell[key] for cell in sound]
        axes.plot(sizes, errors, "o", color=colour, label=key.replace("_", " "))
        if len(set(sizes)) >= 3:
            law, curve = power_law.fit(sizes, errors), np.geomspace(min(sizes), max(sizes))
            axes.plot(curve, law.at(curve), "--", color=colour)
            rows.append([axis, key.replace("_", " "), *law])
    axes.set(xscale="log", xlabel=axis, ylabel="RMSE on unseen flows")
    axes.minorticks_off()
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes], rotation=30)
    return rows


def main() -> None:
    scaling = from_dict(Scaling, launch.CONFIG.value.to_dict())
    sweeps, labels = _sweeps(scaling), paper_model.labels(scaling.base)
    ledger, rows, fits = Ledger(launch.workdir()), [], []
    figure, panels = figures.grid(1, 3, f"Scaling the paper's model ({labels['protocol']})", size=4)
    for (axis, configs), axes in zip(sweeps.items(), panels[0], strict=True):
        found = []
        for config in configs:
            point = {key: getattr(config.data, key) for key in ("systems", "trajectories")}
            point |= {"width": paper_model.network_of(config).width, "seed": config.seed}
            settings = [workdir.identity(config), scaling.zero_shot]
            compute = functools.partial(_measure, config, scaling.zero_shot)
            found.append(cell := ledger.cell({"sweep": axis, **point, **labels}, settings, compute))
            measures = [shown(cell, key) for key in (*_MEASURES, "minutes")]
            rows.append([axis, *point.values(), cell.get("parameters", ""), *measures])
        fits += _fits(axis, found, axes)
    figures.legend(figure)
    ledger.figure("scaling", figure)
    header = ["sweep", "systems", "trajectories", "width", "seed", "parameters"]
    ledger.finish(
        f"RMSE per trajectory on flows from unseen base flows ({', '.join(labels.values())}).\n",
        markdown_table([*header, *(key.replace("_", " ") for key in _MEASURES), "minutes"], rows),
        "Fits of floor + scale x size^-exponent. Through three points a fit tests nothing.\n",
        markdown_table(["sweep", "measure", "floor", "scale", "exponent", "R²"], fits),
    )


if __name__ == "__main__":
    launch.run(main)
