"""The paper's Figure 8: python -m experiments.dimensions --config=configs/main.py."""

import collections

import numpy as np

from experiments import launch
from experiments.studies import figures
from experiments.studies.ledger import Cell, Ledger
from filterfm_jax.research.report import markdown_table
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.systems import benchmarks, composites, corpus

_PANELS = {
    "benchmark systems": ["systems"],
    "low-dimensional trajectories": ["flows", "zero-shot flows"],
    "training trajectories": ["benchmarks", "flows", "composites"],
}


def _counted(size: corpus.CorpusSize) -> Cell:
    systems = [benchmarks.get(name).model.num_states for name in size.systems]
    dims = {
        "systems": systems,
        "benchmarks": systems * size.benchmark_train,
        "flows": corpus.flows_of(size, "train").dims.tolist(),
        "composites": np.resize(composites.DIMENSIONS, size.composite_train).tolist(),
        "zero-shot flows": [pair.states.shape[1] for pair in corpus.zero_shot_corpus(size)],
    }
    return {name: sorted(collections.Counter(x).items()) for name, x in dims.items()}


def main() -> None:
    size = TrainConfig.from_dict(launch.CONFIG.value.to_dict()).data
    if not isinstance(size, corpus.CorpusSize):
        raise ValueError("This experiment needs the paper's corpus, as in configs/main.py.")
    ledger = Ledger(launch.workdir())
    cell = ledger.cell({"protocol": "causal", "setting": "paper"}, size, lambda: _counted(size))
    figure, panels = figures.grid(1, 3, "How many states the corpus's systems have", size=4.5)
    kinds = "benchmarks", "flows", "composites", "zero-shot flows", "systems"
    colours = dict(zip(kinds, figures.COLOURS, strict=False))
    for (title, names), axes in zip(_PANELS.items(), panels[0], strict=True):
        dims = sorted({dim for name in names for dim, _ in cell[name]})
        below = np.zeros(len(dims))
        for name in names:
            heights = np.array([dict(cell[name]).get(dim, 0) for dim in dims])
            axes.bar(list(map(str, dims)), heights, bottom=below, label=name, color=colours[name])
            below += heights
        axes.set(title=title, xlabel="states", ylabel="count", ylim=(0, 1.3 * below.max()))
        axes.locator_params("y", integer=True)
        if len(names) > 1:
            axes.legend(frameon=False)
    ledger.figure("dimensions", figure)
    names = sorted({name for names in _PANELS.values() for name in names})
    dims = sorted({dim for name in names for dim, _ in cell[name]})
    rows = [[dim, *(dict(cell[name]).get(dim, 0) for name in names)] for dim in dims]
    ledger.finish(markdown_table(["states", *names], rows))


if __name__ == "__main__":
    launch.run(main)
