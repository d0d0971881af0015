"""A diagram of each model. Places are in tenths of an inch, from the lower left."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path as Line

PLAIN, TRAINED, DATA = "#eceff1", "#cfe2fa", "white"
HALF_WIDTH, HALF_HEIGHT = 8.4, 5.2
Place = tuple[float, float]


@contextlib.contextmanager
def _sheet(path: Path, height: float) -> Iterator[Axes]:
    figure = Figure(figsize=(10.4, height / 10))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 104), ylim=(0, height))
    axes.set_axis_off()
    yield axes
    figure.savefig(path)


def _box(axes: Axes, x: float, y: float, title: str, text: str, fill: str) -> None:
    corner, size = (x - HALF_WIDTH, y - HALF_HEIGHT), (2 * HALF_WIDTH, 2 * HALF_HEIGHT)
    axes.add_patch(FancyBboxPatch(corner, *size, "round,pad=0,rounding_size=1", fc=fill, ec="0.4"))
    axes.text(x, y + 3.1, title, ha="center", va="center", weight="bold", size=10)
    axes.text(x, y - 1.3, text, ha="center", va="center", size=8.5, linespacing=1.3)


def _arrow(axes: Axes, *points: Place, label: str = "", at: Place = (0, 0)) -> None:
    line = Line(points)
    axes.add_patch(FancyArrowPatch(path=line, arrowstyle="-|>", mutation_scale=12, color="0.25"))
    axes.text(*at, label, ha="center", va="center", size=8.5, style="italic")


def _row(axes: Axes, y: float, boxes: list[tuple[str, str, str]]) -> None:
    for n, box in enumerate(boxes):
        _box(axes, x := 10 + 21 * n, y, *box)
        if n:
            _arrow(axes, (x - 21 + HALF_WIDTH, y), (x - HALF_WIDTH, y))


def streaming(path: Path) -> None:
    with _sheet(path, 37) as axes:
        boxes = [
            ("A row", "its readings, its time\nand any known inputs", DATA),
            ("Intake", "finds the period, and\nremoves each channel's\noffset and unit", PLAIN),
            ("Predictors", "learn from the stream,\nand are scored by\ntheir misses", PLAIN),
            (
                "Mixture",
                "a weighted mean of the\npredictors, the reading\nand the last estimate",
                PLAIN,
            ),
            ("Estimate", "value, band and rate,\nback in your units", DATA),
        ]
        _row(axes, 13, boxes)
        _box(
            axes, 73, 30, "Network", "recurrent, pretrained,\nthe same for\nevery channel", TRAINED
        )
        label = "misses, scores,\npast jumps and\na spectrum"
        _arrow(axes, (52, 18.2), (52, 30), (64.6, 30), label=label, at=(45.5, 25))
        _arrow(axes, (73, 24.8), (73, 18.2), label="weights", at=(76.6, 21.5))
        label = "the band's\nwidth, and\nthe noise"
        _arrow(axes, (81.4, 30), (94, 30), (94, 18.2), label=label, at=(98.6, 25))
        _arrow(axes, (31, 7.8), (31, 4), (70, 4), (70, 7.8), label="the reading", at=(50, 2.4))
        label = "the estimate, for the next row"
        _arrow(axes, (79, 7.8), (79, 4), (75, 4), (75, 7.8), label=label, at=(79, 2.4))


def paper(path: Path) -> None:
    with _sheet(path, 37) as axes:
        boxes = [
            ("Readings", "a window of M channels,\nnormalised and cut\ninto patches", DATA),
            (
                "Step encoder",
                "attention within a patch,\nand between channels\nby prototypes",
                TRAINED,
            ),
            ("Prior", "N state queries\nretrieve from the\nstep before", TRAINED),
            ("Posterior", "a gated update from\nthis step's evidence", TRAINED),
            ("Quantile heads", "0.1, 0.5 and 0.9,\nmapped back to the\nstates' own scale", TRAINED),
        ]
        _row(axes, 13, boxes)
        text = "a summary of each\npatch, and attention\nbetween summaries"
        _box(axes, 31, 30, "Patch encoder", text, TRAINED)
        _arrow(axes, (10, 18.2), (10, 30), (22.6, 30))
        _arrow(axes, (31, 24.8), (31, 18.2), label="earlier patches", at=(37, 21.5))
        _arrow(axes, (31, 7.8), (31, 4), (73, 4), (73, 7.8), label="this step", at=(52, 2.4))
        label = "the prior has quantiles too"
        _arrow(axes, (52, 18.2), (52, 22), (94, 22), (94, 18.2), label=label, at=(73, 23.6))


PICTURES = {"streaming": streaming, "paper": paper}
