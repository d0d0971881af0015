"""Unseen flows and recordings: python -m experiments.zero_shot --config=configs/zero_shot.py."""

import functools
import hashlib
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import filterfm_jax as ffm
from experiments import launch
from experiments.scores import recorded
from experiments.studies import catalogue, cells, figures, paper_model
from experiments.studies.ledger import Cell, Ledger, shown
from experiments.studies.method import Method, scored_pairs
from experiments.studies.settings import Study
from filterfm_jax.research.report import markdown_table
from filterfm_jax.store.settings import from_dict
from filterfm_jax.systems import corpus

_DRAWN = 5
_MEASURES = ("raw_mean", "raw_median", "normalised_mean", "normalised_median")


def _flows(method: Method, size: corpus.CorpusSize) -> Cell:
    if (ready := method.prepare("")) is None:
        return {}
    pairs = corpus.zero_shot_corpus(size)
    cell = {**scored_pairs(ready.estimate, pairs), **ready.notes}
    if method.name in paper_model.METHODS:
        cell["curves"] = [cells.curves_on(ready.estimate, pair) for pair in _drawn(pairs)]
    return cell


def _drawn(pairs: list[corpus.Pair]) -> list[corpus.Pair]:
    """Evenly spaced, and so of different base flows."""
    return pairs[:: -(-len(pairs) // _DRAWN)]


def _trajectories(method: Method, cell: Cell, size: corpus.CorpusSize) -> Figure:
    pairs = _drawn(corpus.zero_shot_corpus(size))
    figure, panels = figures.grid(len(pairs), 3, f"{method.title}: unseen flows")
    for number, (pair, line) in enumerate(zip(pairs, panels, strict=True)):
        states, curves = cells.drawn_states(pair.states.shape[1]), np.array(cell["curves"][number])
        for index, (state, axes) in enumerate(zip(states, line, strict=False)):
            axes.plot(pair.observations[:, state], ".", c="0.6", markersize=2, label="reading")
            title = f"flow {number + 1}, state {state}"
            figures.trajectory(axes, title, pair.states[:, state], curves[..., index])
    figures.legend(figure)
    return figure


def _recordings(ledger: Ledger, model: ffm.Model, paths: list[Path]) -> str:
    rows = []
    for path in paths:
        labels = {"recording": path.stem, "protocol": "causal", "setting": "tuned"}
        settings = [model.fingerprint, hashlib.sha256(path.read_bytes()).hexdigest()]
        compute = functools.partial(lambda p: {"scores": dict(recorded.scores(model, p))}, path)
        found = ledger.cell(labels, settings, compute)["scores"]
        rows += [(path.stem, name, value) for name, value in found.items()]
    return markdown_table(("recording", "measure of the streaming model", "value"), rows)


def main() -> None:
    study = from_dict(Study, launch.CONFIG.value.to_dict())
    for name in study.methods:
        if name not in catalogue.ZERO_SHOT and ":" not in name:
            raise ValueError(f"methods must be among {', '.join(catalogue.ZERO_SHOT)}, not {name}.")
    paths = recorded.files(Path(study.recordings)) if study.recordings else []
    methods, ledger, size = catalogue.chosen(study), Ledger(launch.workdir()), study.paper.data
    if not isinstance(size, corpus.CorpusSize):
        raise ValueError(f"This experiment needs the paper's corpus, not {study.paper.preset!r}.")
    found = {
        m.title: ledger.cell(m.labels, [m.settings, size], functools.partial(_flows, m, size))
        for m in methods
    }
    figure, panels = figures.grid(1, 1, "Normalised RMSE on flows from unseen base flows", size=5)
    boxes = {figures.plain(title): c.get("normalised_percentiles") for title, c in found.items()}
    figures.boxes(panels[0, 0], boxes)
    ledger.figure("zero_shot", figure)
    for method in methods:
        if "curves" in found[method.title]:
            ledger.figure(method.name, _trajectories(method, found[method.title], size))
    rows = [[title, *(shown(cell, key) for key in _MEASURES)] for title, cell in found.items()]
    ledger.finish(
        "RMSE per trajectory, on flows whose base flows never appear in training.\n",
        markdown_table(["method", *np.char.replace(_MEASURES, "_", " ")], rows),
        *([_recordings(ledger, ffm.load(study.weights), paths)] if paths else []),
    )


if __name__ == "__main__":
    launch.run(main)
