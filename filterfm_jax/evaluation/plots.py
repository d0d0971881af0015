"""The figures that the command's `--plot` draws."""

import itertools
from collections.abc import Sequence

import matplotlib
import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from filterfm_jax.interface.estimate import Estimate

MAX_PANELS = 8
_CLOSE_UP = 150
_MOST_POINTS = 5000
_FAULTS = {"spike": ("x", "#c00000"), "noisy": ("+", "#b08000"), "drift": ("^", "#008060")}
_FAULTS |= {"offset": ("s", "#c05600"), "stuck": ("D", "#8000a0")}
_BAND = "80% band: where the noise-free reading should lie (a sensor's bias is not included)"


def estimate_figure(
    title: str,
    axis_label: str,
    times: Float[np.ndarray, "rows"],
    names: Sequence[str],
    readings: Float[np.ndarray, "rows channels"] | None,
    estimate: Estimate,
    forecast_rows: int = 0,
    fields: Sequence[str] = (),
) -> Figure:
    """One row per channel: the whole record and, if it is long, a close-up. Its rate and
    acceleration follow in rows of their own, if they are among the `fields`.

    States that no sensor reads directly have no `readings`. The close-up is of the middle or, if
    the last `forecast_rows` are a forecast, of its start.
    """
    kinds = ["value", *(x for x in ("rate", "acceleration") if x in fields)]
    shown, rows = min(len(names), -(-MAX_PANELS // len(kinds))), len(times)
    views = [slice(None, None, -(-rows // _MOST_POINTS))]
    if rows > 2 * _CLOSE_UP:
        first = max(rows - forecast_rows - 2 * _CLOSE_UP // 3, 0) if forecast_rows else rows // 2
        views.append(slice(first, first + _CLOSE_UP))
    if shown < len(names):
        title += f" (first {shown} of {len(names)} channels)"
    faults = np.zeros(0) if estimate.verdict is None else estimate.fault
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(11, 1.2 + 2.1 * shown * len(kinds)), dpi=130, layout="constrained")
        widths = [3, 2][: len(views)]
        grid = figure.subplots(
            shown * len(kinds), len(views), squeeze=False, sharex="col", width_ratios=widths
        )
        drawn: dict[str, list] = {
            "value": [
                estimate.value,
                estimate.lower,
                estimate.upper,
                *[readings] * (readings is not None),
            ],
            "rate": [estimate.rate, estimate.rate_lower, estimate.rate_upper],
            "acceleration": [estimate.acceleration] * 3,
        }
        for (channel, kind), panels in zip(
            itertools.product(range(shown), kinds), grid, strict=True
        ):
            curves = drawn[kind]
            for axes, view in zip(panels, views, strict=True):
                _draw(axes, times[view], *(np.asarray(x)[view, channel] for x in curves))
                if kind == "value" and readings is not None and estimate.verdict is not None:
                    whole = slice(view.start, view.stop)  # Thinning must not hide a flag.
                    _mark(axes, times[whole], readings[whole, channel], faults[whole, channel])
                if forecast_rows:
                    last = times[-forecast_rows - 1]
                    axes.axvline(last, color="0.2", linestyle=":", label="start of the forecast")
            name = names[channel] if kind == "value" else f"{names[channel]}: {kind}"
            panels[0].set_title(name, loc="left", fontweight="bold")
            if len(views) > 1:
                panels[0].axvspan(*times[views[1]][[0, -1]], color="0.92", zorder=0)
                grid[0, 1].set_title("close-up of the shaded span", loc="left", color="0.35")
        for axes in grid[-1]:
            axes.set_xlabel(axis_label)
        figure.suptitle(title)
        pairs = (
            zip(*x.get_legend_handles_labels()[::-1], strict=True) for x in grid[:: len(kinds), 0]
        )
        handles = dict(itertools.chain(*pairs))
        figure.legend(
            handles.values(),
            handles,
            loc="outside lower center",
            ncols=4,
            frameon=False,
            markerscale=2,
        )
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


def _mark(axes: Axes, times: np.ndarray, readings: np.ndarray, faults: np.ndarray) -> None:
    for fault, (marker, colour) in _FAULTS.items():
        if (rows := faults == fault).any():
            axes.plot(
                times[rows],
                readings[rows],
                marker,
                color=colour,
                markersize=3,
                label=fault,
                zorder=3,
            )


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
