"""Figure 6, Tables 7 and 12: python -m experiments.ablation --config=configs/ablation.py[:cpu]."""

import dataclasses
import functools

from matplotlib.figure import Figure

from experiments import launch
from experiments.studies import cells, figures, paper_model, runs
from experiments.studies.ledger import Cell, Ledger, shown
from experiments.studies.method import scored_pairs
from experiments.studies.settings import Ablation
from filterfm_jax.research.report import markdown_table
from filterfm_jax.research.training import workdir
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.settings import from_dict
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
_MEASURES = [f"{part}_{kind}_mean" for part in ("seen", "unseen") for kind in ("raw", "normalised")]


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
    ready, size = paper_model.ready(config), config.data
    assert isinstance(size, corpus.CorpusSize)
    sets: dict[str, list[corpus.Pair]] = {"seen": [], "unseen": corpus.zero_shot_corpus(size)}
    for system in size.systems:
        y, x = cells.test_set(system, trajectories)
        sets["seen"] += map(corpus.Pair, x, y)
    cell = {**ready.notes, "losses": runs.trained(config).losses}
    for part, pairs in sets.items():
        cell |= {f"{part}_{k}": x for k, x in scored_pairs(ready.estimate, pairs).items()}
    return cell


def _figure(found: dict[str, Cell], protocol: str) -> Figure:
    figure, panels = figures.grid(1, 3, f"Ablations of the paper's model ({protocol})", size=5)
    titles = {"seen": "benchmark systems", "unseen": "unseen flows"}
    for (part, title), axes in zip(titles.items(), panels[0], strict=False):
        key = f"{part}_normalised_percentiles"
        figures.boxes(axes, {name: cell.get(key) for name, cell in found.items()})
        axes.set_title(f"normalised RMSE, {title}")
    panels[0, 1].set_yticklabels([])
    for name, cell in found.items():
        if name in ("full", *list(SWITCHES.values())[:4]) and "losses" in cell:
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
