"""A grid of axes in this project's style."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#0b5cad", "#d1495b", "#2a9d8f", "#e9a100", "#7b4fa3", "#555555", "#8c5a2b", "#e377c2")


def plain(text: str) -> str:
    """Keeps a researcher's name for a system or a method from being read as mathematics."""
    return text.replace("$", r"\$")


def grid(rows: int, columns: int, title: str, size: float = 3.2) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(max(size * columns, 8), 0.7 * size * rows + 1), layout="constrained")
    figure.suptitle(plain(title))
    panels = figure.subplots(rows, columns, squeeze=False)
    for axes in panels.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        axes.set_prop_cycle(color=COLOURS)
    return figure, panels


def legend(figure: Figure) -> None:
    """One entry for each label in any panel, under them all."""
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(
            entries.values(),
            entries,
            fontsize=9,
            loc="outside lower center",
            ncols=3,
            frameon=False,
        )


def trajectory(axes: Axes, title: str, truth: np.ndarray, curves: np.ndarray) -> None:
    """One state, and its lower quantile, estimate and upper quantile."""
    lower, value, upper = curves
    axes.fill_between(range(len(truth)), lower, upper, alpha=0.25, lw=0, label="80% band")
    axes.plot(value, linewidth=1, label="estimate")
    axes.plot(truth, "k", linewidth=0.8, label="truth")
    axes.set_title(plain(title), fontsize=9, loc="left")


def boxes(axes: Axes, percentiles: Mapping[str, Sequence[float] | None]) -> None:
    """Quartile boxes with whiskers at 5% and 95%. A row with no numbers keeps its name."""
    keys = ("whislo", "q1", "med", "q3", "whishi")
    rows = [
        {"label": label, **dict(zip(keys, values or [np.nan] * 5, strict=True))}
        for label, values in reversed(list(percentiles.items()))
    ]
    axes.bxp(rows, showfliers=False, orientation="horizontal", medianprops={"color": COLOURS[1]})
    axes.set_xlabel("5%, quartiles and 95% of the trajectories", fontsize=8)
