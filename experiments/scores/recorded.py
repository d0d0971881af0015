"""The scorecard's rows on real recordings.

Each CSV has a time column `t` and the truth in `x_*`. One with `y_*` holds a real sensor beside
it; to the others, white noise of 0.3 times each channel's deviation is added.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import savgol_filter

from experiments.scores.chronos import chronos_bolt
from experiments.scores.simulated import Scores
from filterfm_jax import Model
from filterfm_jax.evaluation.metrics import coverage, normalised_rmse, rmse
from filterfm_jax.filters.autoregressive import autoregression
from filterfm_jax.filters.polynomial import hindsight_trend


def files(folder: Path) -> list[Path]:
    paths = sorted(folder.glob("*.csv"))
    if not paths:
        raise FileNotFoundError(f"There are no CSV recordings in {folder}.")
    return paths


def read(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Times, the truth, and the sensor, which has no columns in a clean recording."""
    table = pd.read_csv(path)
    x, y = (table.filter(regex=f"^{prefix}_").to_numpy() for prefix in "xy")
    if "t" not in table or not x.size:
        raise ValueError(f"{path} is not a recording: it needs a column t and columns x_*.")
    return table["t"].to_numpy(), x, y


def scores(model: Model, path: Path, smoother: bool = False, chronos: bool = False) -> Scores:
    times, x, y = read(path)
    return _real_sensor(model, times, x, y) if y.size else _clean(model, x, smoother, chronos)


def _clean(model: Model, x: np.ndarray, smoother: bool, chronos: bool) -> Scores:
    noise_std = 0.3 * x.std(0)
    y = x + noise_std * np.random.default_rng(0).standard_normal(x.shape)
    found = model.filter(y)
    error = normalised_rmse(found.value, x)
    rivals = hindsight_trend(y, x), autoregression(noise_std).filter(y).value
    yield "error / raw", float(error / normalised_rmse(y, x))
    yield "error / best classical", float(error / min(normalised_rmse(z, x) for z in rivals))
    yield "coverage", coverage(found, x)
    if chronos:
        peer = normalised_rmse(chronos_bolt(y, noise_std), x)
        yield "error / Chronos-Bolt's", float(error / peer)
    if not smoother:
        return
    smoothed = model.smooth(y)
    smoothed_error = normalised_rmse(smoothed.value, x)
    yield "smoothed / filtered", float(smoothed_error / error)
    yield "smoothed / hindsight Savitzky-Golay", float(smoothed_error / _best_savgol(y, x))
    yield "coverage of the smoother", coverage(smoothed, x)


def _best_savgol(y: np.ndarray, x: np.ndarray) -> float:
    """The error when each channel gets the window and order that suit its truth best."""
    windows = np.unique(np.geomspace(2, min(200, len(y) // 3), 30).astype(int)) * 2 + 1
    grid = [(window, order) for window in windows for order in (1, 2, 4, 6) if order < window]
    errors = [rmse(savgol_filter(y, *setting, axis=0), x, 0) for setting in grid]
    return float(rmse(np.min(errors, axis=0) / x.std(0), 0))


def _real_sensor(model: Model, times: np.ndarray, x: np.ndarray, y: np.ndarray) -> Scores:
    found = model.filter(y, times=times, period=float(np.median(np.diff(times))))
    filtered, raw = (np.nanstd(z - x, axis=0) / x.std(0) for z in (found.value, y))
    yield "error spread / raw", float(np.linalg.norm(filtered) / np.linalg.norm(raw))
    yield "worst channel's error spread / raw", float((filtered / raw).max())
    yield "coverage, bias included", coverage(found, x)
