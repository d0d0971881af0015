"""The paper's Figures 11 and 12: python -m experiments.interpret --config=configs/interpret.py."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.colors import CenteredNorm, PowerNorm
from matplotlib.figure import Figure

from experiments import launch
from experiments.studies import cells, figures, paper_model
from experiments.studies.ledger import Cell, Ledger
from experiments.studies.method import source_of
from experiments.studies.settings import Study
from filterfm_jax.interface.contract import Params
from filterfm_jax.paper.config import STATISTICS
from filterfm_jax.paper.network import PaperNetwork
from filterfm_jax.paper.normalisation import scalings
from filterfm_jax.research.report import markdown_table
from filterfm_jax.store.settings import from_dict


def _maps(study: Study, weights: paper_model.Chosen, system: str) -> Cell:
    """Of the last patch-level block, on the first test trajectory."""
    network, params, _ = weights.opened()
    if not (network.cross_scale and network.variable_interaction):
        raise ValueError("These maps need a model with cross_scale and variable_interaction.")
    kind = STATISTICS.index("running")  # Only mixed weights ask, and these then have no oracle's.

    @jax.jit
    def inside(params: Params, y: jax.Array, x: jax.Array) -> Params:
        inputs = scalings(network, y, x)[0].apply(y), jnp.ones(y.shape[1], bool), x.shape[1]
        kept = PaperNetwork(network).apply({"params": params}, *inputs, kind=kind, mutable=True)[1]
        return kept["intermediates"]["encoder"][f"patch{network.patch_blocks - 1}"]

    y, x = cells.test_set(system, study.trajectories)
    block = inside(params, y[0], x[0])
    attention = np.asarray(block["temporal"]["attention"][0][0], float)
    routing = np.asarray(block["variables"]["routing"][0], float)
    patches = sorted({0, (len(routing) - 1) // 2, max(len(routing) - 2, 0)})
    lags = np.arange(len(routing))[:, None] - np.arange(len(routing))
    return {
        "attention": attention.round(4).tolist(),
        "routing": {f"patch {p}": routing[p].T.round(4).tolist() for p in patches},
        "mean_lags": (attention * lags).sum(2)[:, -1].tolist(),
    }


def _attention(found: dict[str, Cell], protocol: str) -> Figure:
    heads = len(next(iter(found.values()))["attention"])
    title = f"Attention of query patches (rows) to key patches, first channel ({protocol})"
    figure, panels = figures.grid(len(found), heads, title)
    for (system, cell), line in zip(found.items(), panels, strict=True):
        for head, (weights, axes) in enumerate(zip(cell["attention"], line, strict=True)):
            causal = np.where(np.tri(len(weights)), weights, np.nan)
            image = axes.imshow(causal, norm=PowerNorm(0.5, 0, 1), cmap="Blues")
            axes.set_facecolor("0.85")
            axes.set_title(figures.plain(f"{system}, head {head + 1}"), fontsize=9)
    figure.colorbar(image, ax=panels, shrink=min(2 / len(found), 1), label="weight")
    return figure


def _prototypes(found: dict[str, Cell], protocol: str) -> Figure:
    maps = [np.abs(x).max() for cell in found.values() for x in cell["routing"].values()]
    title = f"Coefficients of channels (columns) in prototype slots (rows) ({protocol})"
    figure, panels = figures.grid(len(found), len(maps) // len(found), title)
    for (system, cell), line in zip(found.items(), panels, strict=True):
        for (patch, routing), axes in zip(cell["routing"].items(), line, strict=True):
            norm = CenteredNorm(halfrange=max(maps))
            image = axes.imshow(routing, "RdBu_r", norm, aspect="auto", interpolation="nearest")
            axes.locator_params(integer=True)
            axes.set_title(figures.plain(f"{system}, {patch}"), fontsize=9)
    figure.colorbar(image, ax=panels, shrink=min(2 / len(found), 1), label="coefficient")
    return figure


def main() -> None:
    study = from_dict(Study, launch.CONFIG.value.to_dict())
    oracle = paper_model.chosen(study, "oracle")
    if (weights := oracle or paper_model.chosen(study, "running")) is None:
        raise ValueError("These maps need weights that take oracle or running statistics.")
    labels = {"protocol": "oracle" if oracle else "causal", "setting": weights.setting}
    ledger, settings = Ledger(launch.workdir()), [weights.settings, study.trajectories]
    found = {
        system: ledger.cell(
            {"system": system, **labels},
            [*settings, source_of(system)],
            functools.partial(_maps, study, weights, system),
        )
        for system in study.systems
    }
    if any(cell.get("diverged") for cell in found.values()):
        raise FloatingPointError("The model diverged in training, so there is nothing to draw.")
    ledger.figure("attention", _attention(found, labels["protocol"]))
    ledger.figure("prototypes", _prototypes(found, labels["protocol"]))
    header = [
        "system",
        *(f"head {head + 1}" for head in range(len(found[study.systems[0]]["mean_lags"]))),
    ]
    ledger.finish(
        f"How many patches back each head looks from the last ({', '.join(labels.values())}).\n",
        markdown_table(header, [[system, *cell["mean_lags"]] for system, cell in found.items()]),
    )


if __name__ == "__main__":
    launch.run(main)
