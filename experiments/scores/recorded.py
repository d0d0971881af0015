"""The scorecard's rows on real recordings.

Each CSV has a time column `t` and the truth in `x_*`. One with `y_*` holds a real sensor beside
it; to the others, white noise of 0.3 times each channel's deviation is added. Known inputs are
in `u_*`, and get no noise.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import savgol_filter

from experiments.scores.chronos import chronos_bolt
from experiments.scores.simulated import Scores, assessed_closely
from filterfm_jax import Estimate, Model
from filterfm_jax.evaluation.metrics import coverage, normalised_rmse, rmse
from filterfm_jax.filters.autoregressive import autoregression
from filterfm_jax.filters.polynomial import hindsight_trend
from filterfm_jax.model.chain import REFUSED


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


def with_noise(x: np.ndarray) -> np.ndarray:
    return x + 0.3 * x.std(0) * np.random.default_rng(0).standard_normal(x.shape)


def takes_inputs(model: Model) -> bool:
    return not any("inputs" in REFUSED[kind] for kind in model.kinds)


def behind_a_quiet_sensor(model: Model, folder: Path) -> Scores:
    """Real detail that a filter could take for noise. Each channel is in its own deviations.

    The harm is the estimate's error over the readings', on all of a recording's channels.
    """
    for path in files(folder):
        _, x, y = read(path)
        if y.size or path.stem.endswith("_io"):
            continue
        x, rows = (x - x.mean(0)) / x.std(0), np.arange(len(x))[:, None]
        noise = 0.05 * np.random.default_rng(0).standard_normal(x.shape)
        for name, slow in (("alone", 0), ("on slow motion", 15 * 2**0.5 * np.sin(rows / 150))):
            harm = rmse(model.filter(x + slow + noise).value, x + slow) / rmse(noise, 0 * x)
            yield f"{path.stem}, {name}: harm behind a quiet sensor", float(harm)


def scores(
    model: Model,
    path: Path,
    smoother: bool = False,
    chronos: bool = False,
    earlier: Model | None = None,
) -> Scores:
    """`earlier` is `v1`, to be scored on the same noise."""
    times, x, y = read(path)
    if y.size:
        return _real_sensor(model, times, x, y, earlier)
    y = with_noise(x)
    inputs = pd.read_csv(path).filter(regex="^u_").to_numpy()
    if inputs.size and takes_inputs(model):
        return _driven(model, x, y, inputs, earlier)
    return iter(()) if inputs.size else _clean(model, x, y, smoother, chronos, earlier)


def _alarms(found: Estimate) -> tuple[str, float]:
    return "share of surprises above 3", float(np.mean(np.abs(found.surprise) > 3))


def _driven(
    model: Model, x: np.ndarray, y: np.ndarray, inputs: np.ndarray, earlier: Model | None
) -> Scores:
    found = model.filter(y, inputs=inputs)
    error = normalised_rmse(found.value, x)
    yield "with inputs / readings", float(error / normalised_rmse(y, x))
    yield "with inputs / without", float(error / normalised_rmse(model.filter(y).value, x))
    yield "coverage with inputs", coverage(found, x)
    yield _alarms(found)
    if earlier:
        yield "with inputs / v1 without", float(error / normalised_rmse(earlier.filter(y).value, x))


def _clean(
    model: Model, x: np.ndarray, y: np.ndarray, smoother: bool, chronos: bool, earlier: Model | None
) -> Scores:
    found, noise_std = model.filter(y), 0.3 * x.std(0)
    error = normalised_rmse(found.value, x)
    rivals = hindsight_trend(y, x), autoregression(noise_std).filter(y).value
    yield "error / raw", float(error / normalised_rmse(y, x))
    yield "error / best classical", float(error / min(normalised_rmse(z, x) for z in rivals))
    yield "coverage", coverage(found, x)
    yield _alarms(found)
    if earlier:
        yield "filtered / v1's", float(error / normalised_rmse(earlier.filter(y).value, x))
    if smoother:
        yield "assessed error within 25%, share", float(assessed_closely(model, y, x).mean())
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
    if earlier:
        yield "smoothed / v1's", float(smoothed_error / normalised_rmse(earlier.smooth(y).value, x))


def _best_savgol(y: np.ndarray, x: np.ndarray) -> float:
    """The error when each channel gets the window and order that suit its truth best."""
    windows = np.unique(np.geomspace(2, min(200, len(y) // 3), 30).astype(int)) * 2 + 1
    grid = [(window, order) for window in windows for order in (1, 2, 4, 6) if order < window]
    errors = [rmse(savgol_filter(y, *setting, axis=0), x, 0) for setting in grid]
    return float(rmse(np.min(errors, axis=0) / x.std(0), 0))


def _real_sensor(
    model: Model, times: np.ndarray, x: np.ndarray, y: np.ndarray, earlier: Model | None
) -> Scores:
    period = float(np.median(np.diff(times)))
    found = model.filter(y, times=times, period=period)
    filtered, raw = (np.nanstd(z - x, axis=0) / x.std(0) for z in (found.value, y))
    yield "error spread / raw", float(np.linalg.norm(filtered) / np.linalg.norm(raw))
    yield "worst channel's error spread / raw", float((filtered / raw).max())
    smoothed = np.nanstd(model.smooth(y, times=times, period=period).value - x, 0) / x.std(0)
    yield "smoothed spread / raw", float(np.linalg.norm(smoothed) / np.linalg.norm(raw))
    yield "coverage, bias included", coverage(found, x)
    yield "coverage, bias aside", coverage(found, x + np.nanmean(found.value - x, 0))
    yield _alarms(found)
    if earlier:
        before = np.nanstd(earlier.filter(y, times=times, period=period).value - x, 0) / x.std(0)
        yield "error spread / v1's", float(np.linalg.norm(filtered) / np.linalg.norm(before))
