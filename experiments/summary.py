"""Prints the tables of docs/paper.md from the experiments' results.

python -m experiments.summary [FOLDER]   # FOLDER/NAME/results.json; docs/paper by default
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from experiments import paper_figures
from experiments.studies.ledger import Cell, average_and_wins, read_cells, shown
from filterfm_jax.evaluation.metrics import geometric_mean
from filterfm_jax.research.report import markdown_table

_NAMES = {
    "raw": "readings",
    "trend": "fitted trend",
    "paper_oracle": "oracle",
    "paper_causal": "running",
    "paper_fixed": "fixed",
    "ekf": "EKF, tuned",
    "enkf": "EnKF, tuned",
    "ekf_paper": "EKF as in the paper",
    "enkf_paper": "EnKF as in the paper",
    "enkfs_paper": "EnKFS as in the paper",
    "hubenkf_paper": "HubEnKF as in the paper",
    "particle_paper": "particle filter",
    "mestimator": "MEstimator",
    "rstatenet": "RStateNet",
    "protran": "ProTran",
    "kalmannet": "KalmanNet",
    "rnnyyf": "RNNYYF",
    "fmukf": "FM-UKF",
    "llmfilter": "LLMFilter",
    "llmfilter_windows": "LLMFilter as the paper runs it",
}
_PUBLISHED = {"paper_oracle": "FilterFM, published", "enkf_paper": "EnKF, published"}


def _by_system(cells: list[Cell], method: str, ratio: int = 1) -> dict[str, Cell]:
    return {c["system"]: c for c in cells if c["method"] == method and c.get("ratio", 1) == ratio}


def _ratios(cells: list[Cell], method: str, ratio: int = 1) -> dict[str, float]:
    """To the fitted trend filter's error, by system."""
    ours, trend = (_by_system(cells, name, ratio) for name in (method, "trend"))
    return {
        system: cell.get("rmse", np.inf) / trend[system]["rmse"] for system, cell in ours.items()
    }


def _mean(ratios: Iterable[float]) -> str:
    return f"{mean:.3f}" if np.isfinite(mean := geometric_mean(ratios)) else "diverged"


def _table_1(cells: list[Cell]) -> Iterator[str]:
    methods = "paper_oracle", "paper_causal", "paper_fixed", "trend", "enkf_paper", "enkf"
    table = {method: _by_system(cells, method) for method in methods}
    published = paper_figures.TABLE_1
    rows = [
        [f"`{s}`", *(shown(table[m][s], "rmse") for m in methods)]
        + [published[m][s] for m in _PUBLISHED]
        for s in table["trend"]
    ]
    averages, wins = zip(*(average_and_wins(table, method) for method in methods), strict=True)
    rows.append(["Average", *averages, *map(paper_figures.TABLE_1_AVERAGE.__getitem__, _PUBLISHED)])
    rows.append(["1st Count", *wins, *["n/a"] * len(_PUBLISHED)])
    yield markdown_table(["system", *map(_NAMES.__getitem__, methods), *_PUBLISHED.values()], rows)

    def compared(method: str) -> list[object]:
        ratios, papers = _ratios(cells, method), published["paper_oracle"]
        comparable = (system for system in papers if system not in paper_figures.INCOMPARABLE)
        worst = max(ratios, key=ratios.__getitem__)
        return [
            _NAMES[method],
            _mean(table[method][s]["rmse"] / float(papers[s]) for s in comparable),
            _mean(ratio for system, ratio in ratios.items() if system != "cubic100"),
            f"{ratios[worst]:.3f}",
            f"`{worst}`",
        ]

    header = "method", "÷ published FilterFM", "÷ trend", "÷ trend at worst", "worst system"
    yield markdown_table(header, (compared(method) for method in methods if method != "trend"))


def _baselines(cells: list[Cell]) -> Iterator[str]:
    systems = [system for system, cell in _by_system(cells, "mestimator").items() if "rmse" in cell]
    rows = []
    for method in list(_NAMES)[list(_NAMES).index("mestimator") :]:
        ours = _by_system(cells, method)
        rows.append([_NAMES[method], *(shown(ours[system], "rmse") for system in systems)])
        if papers := paper_figures.TABLE_1.get(method):
            name = f"*{_NAMES[method].removesuffix(' as the paper runs it')}, published*"
            rows.append([name, *(f"*{papers.get(s, 'n/a')}*" for s in systems)])
    yield markdown_table(["method", *(f"`{system}`" for system in systems)], rows)


def _table_5(cells: list[Cell]) -> Iterator[str]:
    def times(method: str) -> dict[str, float]:
        found = _by_system(cells, method).items()
        return {system: cell["milliseconds"] for system, cell in found if "milliseconds" in cell}

    groups = dict(zip(paper_figures.TABLE_5, (times("paper_oracle"), times("fmukf")), strict=True))

    def row(method: str) -> Iterator[object]:
        yield "FilterFM" if method == "paper_oracle" else _NAMES[method]
        for label, systems in groups.items():
            own = times(method)
            yield np.mean([own[s] for s in systems]) if systems.keys() <= own.keys() else "n/a"
            yield paper_figures.TABLE_5[label].get(method, "n/a")

    header = ["method", *(x for label in groups for x in (label, f"{label}, published"))]
    timed = (
        "paper_oracle",
        "ekf_paper",
        "enkf_paper",
        "particle_paper",
        "fmukf",
        "llmfilter_windows",
    )
    yield markdown_table(header, (list(row(method)) for method in timed))


def _table_6(cells: list[Cell]) -> Iterator[str]:
    ratios = sorted({cell["ratio"] for cell in cells})
    found = dict.fromkeys(cell["method"] for cell in cells)
    left_out = "trend", "llmfilter_windows"
    methods = [method for method in found if method in _NAMES and method not in left_out]
    rows = [[_NAMES[m], *(_mean(_ratios(cells, m, r).values()) for r in ratios)] for m in methods]
    yield markdown_table(["method", *(f"{ratio} times" for ratio in ratios)], rows)


def _zero_shot(cells: list[Cell]) -> Iterator[str]:
    found = {cell.get("method"): cell for cell in cells}
    methods = "raw", "trend", "paper_oracle", "paper_causal"
    rows = [[x, *(found[m][f"normalised_{x}"] for m in methods)] for x in ("mean", "median")]
    yield markdown_table(["error", *map(_NAMES.__getitem__, methods)], rows)


def _ablations(cells: list[Cell]) -> Iterator[str]:
    (full, *others), keys = cells, ("seen_normalised_mean", "unseen_normalised_mean")

    def row(cell: Cell) -> list[str]:
        return [cell["variant"], *(f"{cell[key] / full[key] - 1:+.1%}" for key in keys)]

    yield markdown_table(["change", "benchmark systems", "unseen flows"], map(row, others))


def _scaling(cells: list[Cell]) -> Iterator[str]:
    def rows(sweep: str) -> Iterator[list[str]]:
        points = {cell[sweep]: cell["normalised_mean"] for cell in cells if cell["sweep"] == sweep}
        for size, error in points.items():
            yield [sweep, f"{size:,}", f"{error:.3f}", f"{1 - error / points[min(points)]:.0%}"]

    sweeps = "systems", "parameters", "trajectories"
    header = "what grows", "size", "error", "fall from the smallest size"
    yield markdown_table(header, (row for sweep in sweeps for row in rows(sweep)))


def tables(folder: Path) -> Iterator[str]:
    makers = [("benchmark", _table_1), ("ocer", _table_6), ("zero_shot", _zero_shot)]
    makers += [("benchmark", _baselines), ("runtime", _table_5)]
    for name, make in [*makers, ("ablation", _ablations), ("scaling", _scaling)]:
        yield from make(read_cells(folder / name / "results.json")[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("docs/paper"))
    try:
        print(*tables(parser.parse_args().folder), sep="\n")
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
