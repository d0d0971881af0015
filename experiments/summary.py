"""Prints the tables of docs/paper.md from the experiments' results.

python -m experiments.summary [FOLDER]   # FOLDER/NAME/results.json; docs/paper by default
"""

import argparse
from collections.abc import Iterator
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
    "paper_causal": "causal, running",
    "paper_fixed": "causal, fixed",
    "ekf": "EKF, tuned",
    "enkf": "EnKF, tuned",
    "ekf_paper": "EKF",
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
    "llmfilter_windows": "LLMFilter as the paper runs it (oracle)",
}


def _beside(ours: str, papers: str | None) -> str:
    return f"{ours} ({papers})" if papers else ours


def _by_system(cells: list[Cell], method: str, ratio: int = 1) -> dict[str, Cell]:
    return {c["system"]: c for c in cells if c["method"] == method and c.get("ratio", 1) == ratio}


def _against_trend(cells: list[Cell], method: str, ratio: int = 1, without: str = "") -> str:
    ours, trend = (_by_system(cells, name, ratio) for name in (method, "trend"))
    if any(cell.get("diverged") for cell in ours.values()):
        return "diverged"
    return f"{geometric_mean(ours[s]['rmse'] / trend[s]['rmse'] for s in ours if s != without):.3f}"


def _against_paper(row: dict[str, Cell]) -> str:
    papers = paper_figures.TABLE_1["paper_oracle"]
    comparable = (system for system in papers if system not in paper_figures.INCOMPARABLE)
    return f"{geometric_mean(row[s]['rmse'] / float(papers[s]) for s in comparable):.3f}"


def _table_1(cells: list[Cell]) -> Iterator[str]:
    def entry(method: str, system: str) -> str:
        papers = paper_figures.TABLE_1.get(method, {}).get(system)
        return _beside(shown(_by_system(cells, method)[system], "rmse"), papers)

    methods = "paper_oracle", "paper_causal", "paper_fixed", "trend", "enkf_paper", "enkf"
    rows = [[f"`{s}`", *(entry(m, s) for m in methods)] for s in _by_system(cells, "trend")]
    means = [_against_trend(cells, method, without="cubic100") for method in methods]
    table = {method: _by_system(cells, method) for method in methods}
    averages, wins = zip(*(average_and_wins(table, method) for method in methods), strict=True)
    papers = (paper_figures.TABLE_1_AVERAGE.get(method) for method in methods)
    rows += [["Average", *map(_beside, averages, papers)], ["1st Count", *map(str, wins)]]
    rows.append(["÷ trend, without `cubic100`", *means])
    rows.append(["÷ the paper's FilterFM, on ten", *(_against_paper(table[m]) for m in methods)])
    yield markdown_table(["system", *map(_NAMES.__getitem__, methods)], rows)
    systems = [system for system, cell in _by_system(cells, "mestimator").items() if "rmse" in cell]
    learned = list(_NAMES)[list(_NAMES).index("mestimator") :]
    rows = [[_NAMES[method], *(entry(method, s) for s in systems)] for method in learned]
    yield markdown_table(["method", *(f"`{system}`" for system in systems)], rows)


def _table_5(cells: list[Cell]) -> Iterator[str]:
    times = {
        method: {
            s: c["milliseconds"]
            for s, c in _by_system(cells, method).items()
            if "milliseconds" in c
        }
        for method in (
            "paper_oracle",
            "ekf_paper",
            "enkf_paper",
            "particle_paper",
            "fmukf",
            "llmfilter_windows",
        )
    }

    def entry(method: str, label: str, systems: list[str]) -> str:
        if not set(systems) <= set(times[method]):
            return "n/a"
        mean = np.mean([times[method][system] for system in systems])
        return _beside(f"{mean:#.3g}", paper_figures.TABLE_5[label].get(method))

    groups = zip(paper_figures.TABLE_5, (times["paper_oracle"], times["fmukf"]), strict=True)
    rows = [[label, *(entry(m, label, list(systems)) for m in times)] for label, systems in groups]
    yield markdown_table(["systems", *map(_NAMES.__getitem__, times)], rows)


def _table_6(cells: list[Cell]) -> Iterator[str]:
    ratios = sorted({cell["ratio"] for cell in cells})
    methods = "paper_oracle", "paper_causal", "enkf_paper", "enkfs_paper", "hubenkf_paper", "ekf"
    rows = [[_NAMES[m], *(_against_trend(cells, m, ratio) for ratio in ratios)] for m in methods]
    yield markdown_table(["method", *(f"{ratio} times" for ratio in ratios)], rows)


def _zero_shot(cells: list[Cell]) -> Iterator[str]:
    found = {cell.get("method"): cell for cell in cells}
    methods = "raw", "trend", "paper_oracle", "paper_causal"
    rows = [[x, *(found[m][f"normalised_{x}"] for m in methods)] for x in ("mean", "median")]
    yield markdown_table(["error", *map(_NAMES.__getitem__, methods)], rows)


def _ablations(cells: list[Cell]) -> Iterator[str]:
    (full, *others), keys = cells, ("seen_normalised_mean", "unseen_normalised_mean")

    def row(cell: Cell) -> list[str]:
        papers = paper_figures.TABLE_12.get(cell["variant"], (None, None))
        changes = (f"{cell[key] / full[key] - 1:+.1%}" for key in keys)
        return [cell["variant"], *map(_beside, changes, papers)]

    yield markdown_table(["change", "benchmark systems", "unseen flows"], map(row, others))


def _scaling(cells: list[Cell]) -> Iterator[str]:
    def row(sweep: str) -> list[str]:
        points = {cell[sweep]: cell["normalised_mean"] for cell in cells if cell["sweep"] == sweep}
        errors = list(points.values())
        listed = ", ".join(f"{size:,}" for size in points), ", ".join(f"{x:.3f}" for x in errors)
        return [sweep, *listed, f"{1 - errors[-1] / errors[0]:.0%}", paper_figures.SCALING[sweep]]

    header = "what grows", "sizes", "errors", "gain", "the paper's gain"
    yield markdown_table(header, map(row, paper_figures.SCALING))


def tables(folder: Path) -> Iterator[str]:
    makers = {"benchmark": _table_1, "runtime": _table_5, "ocer": _table_6}
    makers |= {"zero_shot": _zero_shot, "ablation": _ablations, "scaling": _scaling}
    for name, make in makers.items():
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
