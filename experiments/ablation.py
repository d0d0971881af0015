"""Figures 6, 7A and 9, and Tables 7 and 12. It trains one model for each variant.

python -m experiments.ablation --config=configs/ablation.py[:cpu]
"""

import dataclasses
import functools

import numpy as np
from matplotlib.figure import Figure

from experiments import launch
from experiments.studies import cells, figures, paper_model, runs
from experiments.studies.ledger import Cell, Ledger, shown
from experiments.studies.method import scored_pairs
from experiments.studies.settings import Ablation
from filterfm_jax.research.report import markdown_table
from filterfm_jax.research.training import workdir
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.store.settings import from_dict
from filterfm_jax.systems import corpus

SWITCHES = {
    "intra_embeddings": "no intra-patch embeddings",
    "intra_interaction": "no intra-patch interaction",
    "cross_scale": "no cross-scale conditioning",
    "variable_interaction": "no variable interaction",
    "prior_to_posterior": "direct posterior",
    "own_channel": "no own-channel bias",
    "channel_sample": "no channel sample",
}
_ARCHITECTURES = ("full", *list(SWITCHES.values())[:4])
_PARTS = {"seen": "benchmark systems", "unseen": "unseen flows"}
_MEASURES = [f"{part}_{kind}_mean" for part in _PARTS for kind in ("raw", "normalised")]


def _without(base: TrainConfig, switch: str) -> TrainConfig:
    if switch == "channel_sample":  # Whole systems come two at a time, as in the paper.
        return dataclasses.replace(base, channel_sample=0, batch_size=2)
    return paper_model.changed(base, **{switch: False})


def _variants(ablation: Ablation) -> dict[str, TrainConfig]:
    base = ablation.paper
    if unknown := sorted(set(ablation.switches) - set(SWITCHES)):
        raise ValueError(f"switches must be among {', '.join(SWITCHES)}, not {unknown[0]}.")
    variants = {"full": base}
    variants |= {SWITCHES[switch]: _without(base, switch) for switch in ablation.switches}
    for weight in ablation.prior_weights:
        variants[f"prior weight {weight:g}"] = dataclasses.replace(base, prior_weight=weight)
    for length in ablation.patch_lengths:
        variants[f"patch length {length}"] = paper_model.changed(base, patch_length=length)
    return variants


def _measure(config: TrainConfig, trajectories: int) -> Cell:
    (network, params, notes), size = paper_model.trained(config), config.data
    estimate = paper_model.estimator(network, params)
    assert isinstance(size, corpus.CorpusSize)
    sets: dict[str, list[corpus.Pair]] = {"seen": [], "unseen": corpus.zero_shot_corpus(size)}
    for system in size.systems:
        y, x = cells.test_set(system, trajectories)
        sets["seen"] += map(corpus.Pair, x, y)
    cell = {**notes, "losses": runs.trained(config).losses}
    for part, pairs in sets.items():
        cell |= {f"{part}_{k}": x for k, x in scored_pairs(estimate, pairs).items()}
        cell[f"{part}_curves"] = cells.curves_on(estimate, pairs[-1])
        cell[f"{part}_truth"] = pairs[-1].states[:, 0].astype(float).round(4).tolist()
    return cell


def _trajectories(found: dict[str, Cell], protocol: str) -> Figure:
    """Figure 9."""
    figure, panels = figures.grid(len(found), 2, f"One state under each ablation ({protocol})")
    for (name, cell), line in zip(found.items(), panels, strict=True):
        for part, axes in zip(_PARTS, line, strict=True):
            truth, curves = np.array(cell[f"{part}_truth"]), np.array(cell[f"{part}_curves"])
            figures.trajectory(axes, f"{name}, {part} system", truth, curves[..., 0])
    figures.legend(figure)
    return figure


def _prior_sweep(found: dict[str, Cell], weights: dict[str, float], protocol: str) -> Figure:
    """Figure 7A."""
    figure, panels = figures.grid(1, 2, f"The weight of the prior's loss ({protocol})", size=4)
    names, direct = sorted(weights, key=weights.__getitem__), SWITCHES["prior_to_posterior"]
    for (part, title), axes in zip(_PARTS.items(), panels[0], strict=True):
        key = f"{part}_raw_mean"
        errors = [found[name].get(key, np.nan) for name in names]
        axes.plot([weights[name] for name in names], errors, "o-", label="prior, then posterior")
        if key in found.get(direct, {}):
            axes.axhline(found[direct][key], color="0.4", linestyle="--", label=direct)
        axes.set(title=title, xlabel="weight", ylabel="mean raw RMSE")
    figures.legend(figure)
    return figure


def _figure(found: dict[str, Cell], protocol: str) -> Figure:
    figure, panels = figures.grid(1, 3, f"Ablations of the paper's model ({protocol})", size=5)
    for (part, title), axes in zip(_PARTS.items(), panels[0], strict=False):
        key = f"{part}_normalised_percentiles"
        figures.boxes(axes, {name: cell.get(key) for name, cell in found.items()})
        axes.set_title(f"normalised RMSE, {title}")
    panels[0, 1].set_yticklabels([])
    for name, cell in found.items():
        if name in _ARCHITECTURES and "losses" in cell:
            panels[0, 2].plot(*zip(*cell["losses"], strict=True), linewidth=1, label=name)
    panels[0, 2].set(title="training loss", xlabel="step", yscale="log")
    figures.legend(figure)
    return figure


def main() -> None:
    ablation = from_dict(Ablation, launch.CONFIG.value.to_dict())
    variants, labels = _variants(ablation), paper_model.labels(ablation.paper)
    ledger, count = Ledger(launch.workdir()), ablation.trajectories
    found = {
        name: ledger.cell(
            {"variant": name, **labels},
            [workdir.identity(config), count],
            functools.partial(_measure, config, count),
        )
        for name, config in variants.items()
    }
    ledger.figure("ablation", _figure(found, labels["protocol"]))
    swept = {k: x.prior_weight for k, x in variants.items() if k.startswith(("full", "prior w"))}
    if len(swept) > 1:
        ledger.figure("prior_weight", _prior_sweep(found, swept, labels["protocol"]))
    if drawn := {k: x for k, x in found.items() if k in _ARCHITECTURES and "seen_curves" in x}:
        ledger.figure("trajectories", _trajectories(drawn, labels["protocol"]))
    header = ["variant", *(key.replace("_", " ") for key in _MEASURES), "minutes", "steps"]
    rows = [
        [name, *(shown(cell, key) for key in [*_MEASURES, "minutes"]), cell.get("steps", "")]
        for name, cell in found.items()
    ]
    ledger.finish(
        f"Mean RMSE per trajectory ({', '.join(labels.values())}), on the benchmark systems' test "
        "trajectories (seen) and on flows from unseen base flows. One seed.\n",
        markdown_table(header, rows),
    )


if __name__ == "__main__":
    launch.run(main)
