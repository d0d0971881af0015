"""The scorecard's rows on noise that is not white, and on the band where nothing is read."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal

from experiments.scores import recorded
from experiments.scores.simulated import Scores
from filterfm_jax import Model
from filterfm_jax.evaluation.metrics import coverage, normalised_rmse, rmse
from filterfm_jax.filters.polynomial import hindsight_trend
from filterfm_jax.systems import signals

_SETTLED = 1000


def _mean(ratios: list[float]) -> float:
    return float(np.exp(np.mean(np.log(ratios))))


def _shaped(rng: np.random.Generator, shape: tuple[int, ...], b: object, a: object) -> np.ndarray:
    noise = signal.lfilter(b, a, rng.standard_normal((shape[0] + 200, *shape[1:])), axis=0)[200:]
    return noise / noise.std(0)


def _slow(rng: np.random.Generator, steps: int) -> Iterator[np.ndarray]:
    rows = np.arange(steps)[:, None]
    yield signals.standardised(np.sin(rows / 40) + 0.7 * np.sin(rows / 113 + rng.uniform(0, 6)))
    for family in (signals.smooth, signals.harmonic, signals.walk, signals.switching):
        yield family(rng, steps, 1, 400)


def simulated(model: Model, split: str) -> Scores:
    rng, close = np.random.default_rng(split == "test"), []
    colours = (
        ([1], [1, -0.5]),
        ([1], [1, -0.8]),
        signal.butter(4, 0.4),
        ([1] * 4, [1]),
        ([1, -1], [1]),
    )
    for colour in colours * 2:
        for x in _slow(rng, 2000):
            noise = model.filter(x + 0.1 * _shaped(rng, x.shape, *colour)).noise
            close.append(abs(np.median(noise[_SETTLED:]) / 0.1 - 1) < 0.25)
    yield "coloured noise on slow signals: share whose noise is within 25%", float(np.mean(close))

    x = np.stack([x for _ in range(8) for x in _slow(rng, 3000)])
    y = x + 0.1 * rng.standard_normal(x.shape)
    for length in (50, 200):
        gap = np.arange(3000) % 750 >= 750 - length
        found = model.filter(np.where(gap[:, None], np.nan, y))
        inside = (found.lower <= x) & (x <= found.upper)
        yield f"coverage in gaps of {length} rows", float(inside[:, gap].mean())
    found, rate = model.filter(y), np.gradient(x, axis=1)
    yield (
        "coverage of the rate",
        float(np.mean((found.rate_lower <= rate) & (rate <= found.rate_upper))),
    )
    ramps = np.geomspace(0.003, 3, 16)[:, None, None] * np.arange(2000)[:, None]
    yield (
        "coverage on a straight ramp",
        coverage(model.filter(ramps + rng.standard_normal(ramps.shape)), ramps),
    )


def _best_butterworth(y: np.ndarray, x: np.ndarray) -> float:
    """Forwards and backwards, with the order and cut-off that suit each channel's truth best."""
    designs = [
        signal.butter(n, w, output="sos") for n in (1, 2, 4) for w in np.geomspace(0.004, 0.9, 28)
    ]
    errors = [rmse(signal.sosfiltfilt(design, y, axis=0), x, 0) for design in designs]
    return float(rmse(np.min(errors, axis=0) / x.std(0), 0))


def real(model: Model, folder: Path) -> Scores:
    rng, ratios = np.random.default_rng(0), list[list[float]]()
    for path in recorded.files(folder):
        _, x, y = recorded.read(path)
        if not y.size and not path.stem.endswith("_io"):
            y = x + 0.3 * x.std(0) * _shaped(rng, x.shape, *signal.butter(4, 0.4))
            filtered, smoothed = (
                normalised_rmse(z(y).value, x) for z in (model.filter, model.smooth)
            )
            ratios.append(
                [
                    filtered / normalised_rmse(hindsight_trend(y, x), x),
                    smoothed / _best_butterworth(y, x),
                ]
            )
    for name, column in zip(
        ("/ hindsight trend", "smoothed / hindsight Butterworth"),
        zip(*ratios, strict=True),
        strict=False,
    ):
        yield f"clean recordings in low-passed noise: {name}", _mean([*column])

    at_rest = []
    for path in sorted(folder.glob("at-rest/*.csv")):
        noise = signals.standardised(pd.read_csv(path).filter(regex="^y_").to_numpy()[:, :1])
        for x in _slow(rng, len(noise)):
            y = x + 0.3 * noise
            at_rest.append(rmse(model.filter(y).value, x) / rmse(hindsight_trend(y, x), x))
    if at_rest:
        yield "slow signals in the noise of sensors at rest: / hindsight trend", _mean(at_rest)
