"""The look that the guides' pictures share."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from filterfm_jax import Estimate

BLUE, ORANGE, GREY, RED = "#1565c0", "#e07b00", "0.55", "#b3261e"


@contextlib.contextmanager
def panels(path: Path, rows: int, columns: int = 2, height: float = 2.3) -> Iterator[list[Axes]]:
    """Gives the panels row by row, and then saves them above one legend."""
    figure = Figure(figsize=(10, 0.5 + height * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False).flat)
    yield grid
    handles = {}
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
        handles |= dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path)


def name(axes: Axes, title: str) -> None:
    """The title of a panel that shows a loss is red."""
    axes.set_title(title, color=RED if title.startswith("It loses") else "black")


def draw(
    axes: Axes,
    title: str,
    t: np.ndarray,
    truth: np.ndarray,
    y: np.ndarray,
    found: Estimate,
    rows: slice = slice(None),
    unit: str = "row",
) -> None:
    axes.plot(t[rows], y[rows], ".", color=GREY, markersize=3.5, label="reading")
    axes.plot(t[rows], truth[rows], "--", color="black", linewidth=0.9, label="truth", zorder=3)
    axes.plot(t[rows], found.value[rows], color=BLUE, linewidth=1.5, label="estimate")
    band = found.lower[rows], found.upper[rows]
    axes.fill_between(t[rows], *band, color=BLUE, alpha=0.2, linewidth=0, label="80% band")
    axes.set_xlabel(unit)
    name(axes, title)
