"""One picture for each guide. Every signal is simulated, so that its truth can be drawn."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal

import filterfm_jax as ffm
from docs.pictures.panels import BLUE, GREY, ORANGE, RED, draw, name, panels

MODEL = ffm.load()


def gaps(path: Path) -> None:
    rng, rows = np.random.default_rng(0), np.arange(700)
    with panels(path, 2) as (uneven, rhythm, turn, smoothed):
        t = np.cumsum(rng.exponential(0.5, 500))
        truth = np.sin(t / 5) + 0.4 * np.sin(t / 2.3)
        y = truth + rng.normal(0, 0.12, len(t))
        found = MODEL.filter(y, times=t)
        draw(uneven, "Readings at uneven times", t, truth, y, found, slice(380, 500), "seconds")

        gap, shown = (rows >= 600) & (rows < 645), slice(540, 700)
        truth = np.sin(rows / 5) + 0.4 * np.sin(rows / 2.5)
        y = np.where(gap, np.nan, truth + rng.normal(0, 0.15, len(rows)))
        draw(rhythm, "A rhythm goes on through a gap", rows, truth, y, MODEL.filter(y), shown)

        truth = np.tanh((rows - 622) / 14) + 0.3 * np.sin(rows / 60)
        y = np.where(gap, np.nan, truth + rng.normal(0, 0.08, len(rows)))
        title = "It loses: a change within a gap cannot be foreseen"
        draw(turn, title, rows, truth, y, MODEL.filter(y), shown)
        draw(smoothed, "smooth sees both ends of that gap", rows, truth, y, MODEL.smooth(y), shown)


def spikes(path: Path) -> None:
    rng, rows = np.random.default_rng(0), np.arange(300)
    noise, spiking = rng.normal(0, 0.1, 300), np.isin(rows, [60, 110, 150, 215, 260])
    with panels(path, 3) as (step, first, expected, late, pulses, kept):
        truth = 2.0 * (rows >= 150)
        y = truth + noise
        draw(step, "A first jump is believed", rows, truth, y, MODEL.filter(y), slice(110, 190))

        truth = 0.5 * np.sin(rows / 40)
        y = truth + noise + 3 * spiking
        title = "It loses: the first spike passes, and only later ones are removed"
        draw(first, title, rows, truth, y, MODEL.filter(y))
        found = MODEL.filter(y, expect_outliers=True)
        draw(expected, "expect_outliers=True doubts the first spike too", rows, truth, y, found)

        truth = 2.0 * (rows >= 280)
        y = truth + noise + 3 * spiking
        title = "It loses: after spikes, a real step is followed late"
        draw(late, title, rows, truth, y, MODEL.filter(y), slice(255, 295))

        truth = 3.0 * spiking
        y = truth + noise
        title = "It loses: real pulses of one row are taken for spikes"
        draw(pulses, title, rows, truth, y, MODEL.filter(y))
        found = MODEL.filter(y, keep_outliers=True)
        draw(kept, "keep_outliers=True keeps them", rows, truth, y, found)


def noise(path: Path) -> None:
    rng, t, shown = np.random.default_rng(0), np.arange(2000) / 500, slice(1650, 1900)
    slow, white = np.sin(2 * np.pi * t), rng.standard_normal(len(t))
    coloured = signal.sosfilt(signal.butter(2, 0.3, output="sos"), white)
    band = signal.sosfilt(signal.butter(2, [0.07, 0.13], "bandpass", output="sos"), white)
    tremor = slow + 0.1 * np.sin(2 * np.pi * 23 * t)
    shaken = slow + 0.25 * band / band.std()
    hummed = slow + 0.3 * np.sin(2 * np.pi * 50 * t) + 0.03 * white
    cases = [
        ("Noise that a sensor has already smoothed is reduced", slow, slow + 0.4 * coloured, {}),
        ("A small real tremor is kept", tremor, tremor + 0.02 * white, {}),
        ("It loses: vibration looks like a tremor, and is kept", slow, shaken, {}),
        ("bandwidth=6 removes it, and adds lag", slow, shaken, {"bandwidth": 6}),
        ("It loses: mains hum is kept too", slow, hummed, {}),
        ("tones=[50] removes it", slow, hummed, {"tones": [50]}),
    ]
    with panels(path, 3) as grid:
        for axes, (title, truth, y, options) in zip(grid, cases, strict=True):
            draw(axes, title, t, truth, y, MODEL.filter(y, times=t, **options), shown, "seconds")


def tracking(path: Path) -> None:
    t = np.arange(900) / 60
    phase = np.clip((t[:, None] - [2, 4.5, 7, 9, 13]) / 0.5, 0, 1)
    truth = 200 + phase**3 * (10 - 15 * phase + 6 * phase**2) @ [250, -180, 120, -190, 12]
    y = truth + np.random.default_rng(0).normal(0, 1.5, len(t))
    views = {
        "At rest, steadiness calms the estimate": slice(620, 770),
        "A fast move is still followed": slice(530, 585),
        "It loses: a small move lags": slice(770, 860),
    }
    with panels(path, 1, 3, 2.8) as grid:
        for axes, (title, rows) in zip(grid, views.items(), strict=True):
            axes.plot(t[rows], y[rows], ".", color=GREY, markersize=3.5, label="reading")
            axes.plot(t[rows], truth[rows], "k--", linewidth=0.9, label="truth", zorder=3)
            for steadiness, colour in ((0, BLUE), (0.7, ORANGE)):
                found = MODEL.filter(y, times=t, steadiness=steadiness).value
                axes.plot(t[rows], found[rows], color=colour, label=f"steadiness={steadiness}")
            axes.set(xlabel="seconds", ylabel="pixels")
            name(axes, title)


def gps(path: Path) -> None:
    rng, t = np.random.default_rng(0), np.arange(400.0)
    turns = np.clip((t[:, None] - [100, 220, 300, 345]) / 4, 0, 1)
    heading = np.pi / 2 * turns @ [1, -1, 1, -1]
    truth = np.cumsum(1.5 * np.column_stack([np.cos(heading), np.sin(heading)]), 0)
    white = rng.normal(0, 3, truth.shape)
    wander = signal.sosfilt(signal.butter(2, 0.03, output="sos"), white, axis=0)
    cases = [
        ("filter reduces the scatter", MODEL.filter, truth + white),
        ("smooth reduces it further", MODEL.smooth, truth + white),
        ("It loses: a slow error stays", MODEL.smooth, truth + 9 * wander + white / 9),
    ]
    with panels(path, 1, 3, 3.3) as grid:
        for axes, (title, call, y) in zip(grid, cases, strict=True):
            rows, found = slice(265, 385), call(y, times=t).value
            axes.plot(*y[rows].T, ".", color=GREY, markersize=3.5, label="fix")
            axes.plot(*truth[rows].T, "k--", linewidth=0.9, label="true path", zorder=3)
            axes.plot(*found[rows].T, color=BLUE, label="estimate")
            axes.set(xlabel="metres east", ylabel="metres north")
            axes.set_aspect("equal", adjustable="datalim")
            name(axes, title)


def fleets(path: Path) -> None:
    rng, hours = np.random.default_rng(0), np.arange(24 * 4 * 8) / 4
    truth, last_day = 20 + 3 * np.sin(2 * np.pi * hours / 24), hours >= 24 * 7
    y = truth + rng.normal(0, 0.8, len(hours))
    log = pd.DataFrame({"hour": hours, "tag": "old", "level": y})
    fleet, _ = MODEL.advance_frame(None, log[~last_day], time="hour", group="tag")
    _, out = MODEL.advance_frame(fleet, pd.concat([log, log.assign(tag="new")[last_day]]))
    titles = {
        "old": "A series carries on from the week in its state",
        "new": "It loses: a new series with the same readings must first learn",
    }
    with panels(path, 1, height=2.6) as grid:
        for axes, (tag, title) in zip(grid, titles.items(), strict=True):
            columns = out.loc[out["tag"] == tag, ["level_est", "level_q10", "level_q90"]]
            found = ffm.Estimate(*columns.to_numpy().T, *[np.nan] * 6)
            draw(axes, title, hours[last_day], truth[last_day], y[last_day], found, unit="hours")
        grid[1].sharey(grid[0])


def health(path: Path) -> None:
    rng, rows = np.random.default_rng(0), np.arange(1500)
    y = (np.sin(rows / 50) + 0.5 * np.sin(rows / 21))[:, None] + rng.normal(0, 0.03, (1500, 3))
    y[1200:1260, 0] += 0.5
    y[1350:1420, 0] = y[1350, 0]
    cases = {
        "Beside two related sensors, an offset and a freeze are found": y,
        "It loses: alone, the offset could be a real step": y[:, :1],
    }
    with panels(path, 1, height=2.6) as grid:
        for axes, (title, readings) in zip(grid, cases.items(), strict=True):
            codes, shown = MODEL.filter(readings, health=True).health[:, 0], rows >= 1130
            kinds = (1, GREY, "1: good"), (3, ORANGE, "3: suspect"), (4, RED, "4: failed")
            for code, colour, label in kinds:
                chosen = shown & (codes == code)
                axes.plot(rows[chosen], y[chosen, 0], ".", color=colour, markersize=4, label=label)
            axes.set_xlabel("row")
            name(axes, title)


PICTURES = {draws.__name__: draws for draws in (gaps, spikes, noise, tracking, gps, fleets, health)}
