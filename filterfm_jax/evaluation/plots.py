"""The figures that the command's `--plot` draws."""

from collections.abc import Sequence

import matplotlib
import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from filterfm_jax.estimate import Estimate

MAX_PANELS = 8
_CLOSE_UP = 150
_MOST_POINTS = 5000
_BAND = "80% band: where the noise-free reading should lie (a sensor's bias is not included)"


def estimate_figure(
    title: str,
    axis_label: str,
    times: Float[np.ndarray, "rows"],
    names: Sequence[str],
    readings: Float[np.ndarray, "rows channels"] | None,
    estimate: Estimate,
    forecast_rows: int = 0,
) -> Figure:
    """One row per channel: the whole record and, if it is long, a close-up.

    States that no sensor reads directly have no `readings`. The close-up is of the middle or, if
    the last `forecast_rows` are a forecast, of its start.
    """
    shown, rows = min(len(names), MAX_PANELS), len(times)
    views = [slice(None, None, -(-rows // _MOST_POINTS))]
    if rows > 2 * _CLOSE_UP:
        first = max(rows - forecast_rows - 2 * _CLOSE_UP // 3, 0) if forecast_rows else rows // 2
        views.append(slice(first, first + _CLOSE_UP))
    if shown < len(names):
        title += f" (first {shown} of {len(names)} channels)"
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(11, 1.2 + 2.1 * shown), dpi=130, layout="constrained")
        widths = [3, 2][: len(views)]
        grid = figure.subplots(shown, len(views), squeeze=False, sharex="col", width_ratios=widths)
        for channel, panels in enumerate(grid):
            curves = [estimate.value, estimate.lower, estimate.upper]
            curves += [] if readings is None else [readings]
            for axes, view in zip(panels, views, strict=True):
                _draw(axes, times[view], *(np.asarray(x)[view, channel] for x in curves))
                if forecast_rows:
                    last = times[-forecast_rows - 1]
                    axes.axvline(last, color="0.2", linestyle=":", label="start of the forecast")
            panels[0].set_title(names[channel], loc="left", fontweight="bold")
            if len(views) > 1:
                panels[0].axvspan(*times[views[1]][[0, -1]], color="0.92", zorder=0)
                grid[0, 1].set_title("close-up of the shaded span", loc="left", color="0.35")
        for axes in grid[-1]:
            axes.set_xlabel(axis_label)
        figure.suptitle(title)
        handles = grid[0, 0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside lower center", ncols=4, frameon=False, markerscale=2)
    return figure


def assessment_figure(title: str, report: pd.DataFrame) -> Figure:
    """One line per channel of `ffm.assess`. In the first two panels, further left is better."""
    shown = report[: 5 * MAX_PANELS]
    if len(shown) < len(report):
        title += f" (first {len(shown)} of {len(report)} channels)"
    panels = {
        "estimated error ÷ noise": (1, {"after filtering": shown["error"] / shown["noise"]}),
        "error on the next reading ÷ repeating the last": (
            1,
            {
                name: shown[f"next_by_{key}"] / shown["next_by_last"]
                for name, key in (("this model", "model"), ("fitted Kalman filter", "kalman"))
            },
        ),
        "share of readings": (
            0.8,
            {"in the prior's 80% band": shown["next_in_band"], "rejected": shown["rejected"]},
        ),
    }
    names = [f"{name}{' (see its warning)' * bool(x)}" for name, x in shown["warnings"].items()]
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(11, 1.7 + 0.3 * len(shown)), dpi=130, layout="constrained")
        grid = figure.subplots(1, 3, sharey=True)
        for axes, (label, (mark, dots)) in zip(grid, panels.items(), strict=True):
            axes.axvline(mark, color="0.6", linestyle=":")
            for (name, values), style in zip(dots.items(), ("o#0b5cad", "x#c05600"), strict=False):
                axes.plot(
                    values, range(len(shown)), style[0], color=style[1:], label=name, clip_on=False
                )
            axes.set(xlabel=label, xlim=(0, max(axes.get_xlim()[1], 1.05)))
            axes.spines[["top", "right"]].set_visible(False)
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
        grid[0].set_yticks(range(len(shown)), names)
        grid[0].set_ylim(len(shown) - 0.5, -0.5)
        figure.suptitle(title)
    return figure


def _draw(axes: Axes, times: np.ndarray, *curves: np.ndarray) -> None:
    value, lower, upper, *readings = curves
    if readings:
        size = 3.5 if len(times) <= 2 * _CLOSE_UP else 1.8
        axes.plot(times, readings[0], ".", color="0.5", markersize=size, label="reading")
    axes.plot(times, value, color="#0b5cad", linewidth=1.1, label="estimate")
    label = _BAND if readings else "80% band: where the state should lie"
    axes.fill_between(times, lower, upper, color="#0b5cad", alpha=0.25, linewidth=0, label=label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.01)
