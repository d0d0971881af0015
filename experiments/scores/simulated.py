"""The scorecard's rows on simulated data. Each function yields (measure, value) pairs."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np

from filterfm_jax import Model, assess
from filterfm_jax.evaluation.metrics import coverage, geometric_mean, normalised_rmse, rmse
from filterfm_jax.filters.polynomial import fitted_trend
from filterfm_jax.systems import benchmarks, corpus, signals
from filterfm_jax.systems.streams import flow_window

Scores = Iterator[tuple[str, float]]

LONG_SIGNALS = {"resonances": (signals.resonant, 5, 40), "pulses": (signals.pulses, 30, 240)}


def fitted(y: np.ndarray) -> np.ndarray:
    return fitted_trend(y.swapaxes(0, 1)).swapaxes(0, 1)


def _ratio(errors: np.ndarray, reference: np.ndarray) -> float:
    return geometric_mean(errors / reference)


def benchmark_systems(model: Model, split: str) -> Scores:
    """The 13 directly observed systems, at the paper's noise and at 100 times its variance."""
    for name in benchmarks.names()[:-1]:
        run = corpus.benchmark_runs(name, split, 20)
        x, y = np.asarray(run["states"]), np.asarray(run["observations"])
        found = model.filter(y)
        yield f"{name}: error / fitted trend", float(rmse(found.value, x) / rmse(fitted(y), x))
        yield f"{name}: coverage", coverage(found, x)
        yield f"{name}: coverage of the smoother", coverage(model.smooth(y), x)
        yield f"{name}: coverage at OCER 100", coverage(model.filter(x + 10 * (y - x)), x)


@dataclasses.dataclass(frozen=True)
class FlowWindows:
    """Windows of 200 steps and three coordinates, 20 to 100 samples a period, Eq. 22's noise."""

    states: np.ndarray
    rates: np.ndarray
    noise_std: np.ndarray
    readings: np.ndarray


@functools.cache
def flow_windows(split: str) -> FlowWindows:
    flows = corpus.flow_runs(split, *((320, 1, 1024) if split == "test" else (240, 1, 2048)))
    rng, times = np.random.default_rng(0), np.arange(corpus.WINDOW)
    windows = [
        np.array(flow_window(flows, row, times, signals.log_uniform(rng, 20, 100), rng))[..., :3]
        for row in np.flatnonzero(flows.dims >= 3).tolist()
    ]
    states, rates = np.swapaxes(windows, 0, 1)
    least, most = np.log(corpus.FLOW_NOISE)
    levels = np.exp(rng.uniform(least, most, (len(states), 1, 1)))
    noise_std = np.broadcast_to(levels * states.std(1, keepdims=True), states.shape)
    return FlowWindows(
        states, rates, noise_std, states + noise_std * rng.standard_normal(states.shape)
    )


def unseen_flows(model: Model, split: str) -> Scores:
    flows, rng = flow_windows(split), np.random.default_rng(1)
    x, y = flows.states, flows.readings
    found = model.filter(y)
    clean = normalised_rmse(found.value, x)
    yield "unseen flows: error / fitted trend", _ratio(clean, normalised_rmse(fitted(y), x))
    yield "unseen flows: coverage", coverage(found, x)

    smoothed = model.smooth(y)
    yield "unseen flows: smoother / filter", _ratio(normalised_rmse(smoothed.value, x), clean)
    yield "unseen flows: coverage of the smoother", coverage(smoothed, x)

    spikes = (rng.random(y.shape) < 0.02) * rng.choice([-20, 20], y.shape) * flows.noise_std
    spiked = normalised_rmse(model.filter(y + spikes).value, x)
    yield "2% outliers: error / clean error", _ratio(spiked, clean)

    lost = rng.random(y.shape) < 0.3
    lost[:, 0] = False  # There is no estimate to score before a channel's first reading.
    holed = normalised_rmse(model.filter(np.where(lost, np.nan, y)).value, x)
    yield "30% missing: error / clean error", _ratio(holed, clean)

    kept = np.sort(rng.random(y.shape[:2]).argsort(1)[:, :140])
    y_kept, x_kept = (np.take_along_axis(z, kept[..., None], 1) for z in (y, x))
    thinned = normalised_rmse(model.filter(y_kept, times=kept).value, x_kept)
    yield "30% of rows dropped: error / clean error", _ratio(thinned, clean)

    rates = flows.rates[:, 1:]
    by_head, by_difference = found.rate[:, 1:], np.diff(found.value, axis=1)
    ratio = _ratio(normalised_rmse(by_head, rates), normalised_rmse(by_difference, rates))
    yield "rate: error / differencing", ratio

    early = [
        rmse(
            estimate.value[:, :20] / flows.noise_std[:, :20], (x / flows.noise_std)[:, :20], (1, 2)
        )
        for estimate in (model.filter(y, noise_std=flows.noise_std), found)
    ]
    yield "noise_std given: error / without, first 20 steps", _ratio(*early)


def long_flows(model: Model, earlier: Model, split: str) -> Scores:
    ratio = late_on_flows(model, split, lambda y: np.asarray(earlier.filter(y).value))
    yield "long flows: late error / v1's", ratio


def late_on_flows(
    model: Model, split: str, rival: Callable[[np.ndarray], np.ndarray] = fitted
) -> float:
    """Error / the rival's on the last 1,000 of 4,000 steps, at 20 to 100 samples a period."""
    flows, rng = corpus.flow_runs(split, 48, 1, 20_480), np.random.default_rng(0)
    windows = (
        flow_window(flows, row, np.arange(4000), signals.log_uniform(rng, 20, 100), rng)
        for row in np.flatnonzero(flows.dims >= 3)[:40].tolist()
    )
    x = np.array([states[:, :3] for states, _ in windows])
    least, most = np.log(corpus.FLOW_NOISE)
    levels = np.exp(rng.uniform(least, most, (len(x), 1, 1)))
    y = x + levels * x.std(1, keepdims=True) * rng.standard_normal(x.shape)
    estimates = model.filter(y).value, rival(y)
    return _ratio(*(normalised_rmse(z[:, 3000:], x[:, 3000:]) for z in estimates))


def assessed_flows(model: Model, split: str) -> Scores:
    flows = flow_windows(split)
    pairs = zip(flows.readings[::4], flows.states[::4], strict=True)
    close = np.concatenate([assessed_closely(model, y, x) for y, x in pairs])
    yield "unseen flows: assessed error within 25%, share", float(close.mean())


def assessed_closely(model: Model, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Whether `assess` is within 25% of each channel's true error, after the first 8 rows."""
    true = rmse(model.filter(y).value[8:], x[8:], 0)
    return np.abs(assess(model, y)["error"].to_numpy() / true - 1) < 0.25


def many_channels(model: Model, split: str) -> Scores:
    """100 channels over 1,000 steps, with noise of 0.3 deviations, together against one by one."""
    rng = np.random.default_rng(corpus.seed_for("channels", split))

    def smooth(channels: int) -> np.ndarray:
        return signals.smooth(rng, 1000, channels, signals.log_uniform(rng, 40, 200))

    cases = {
        "100 mixtures of 3 signals": [smooth(3) @ rng.standard_normal((3, 100)) for _ in range(4)],
        "100 independent channels": [smooth(100) for _ in range(4)],
    }
    for name, series in cases.items():
        x = np.array(series)
        y = x + 0.3 * x.std(1, keepdims=True) * rng.standard_normal(x.shape)
        singly = model.filter(y.swapaxes(1, 2).reshape(-1, 1000, 1)).value
        alone = normalised_rmse(singly.reshape(4, 100, 1000).swapaxes(1, 2), x)
        yield (
            f"{name}: error / each alone",
            _ratio(normalised_rmse(model.filter(y).value, x), alone),
        )


def long_signals(model: Model, split: str) -> Scores:
    """Three channels over 2,000 steps, of kinds that reward learning in context."""
    rng = np.random.default_rng(corpus.seed_for("signals", split))
    for name, (family, shortest, longest) in LONG_SIGNALS.items():
        periods = np.geomspace(shortest, longest, 16)
        x = np.array([family(rng, 2000, 3, period) for period in periods])
        y = x + 0.3 * rng.standard_normal(x.shape)
        yield name, _ratio(*(normalised_rmse(z, x) for z in (model.filter(y).value, fitted(y))))


def delayed_copies(model: Model, split: str) -> float:
    """Error / fitted trend on three channels that see one signal, up to 12 rows apart."""
    rng = np.random.default_rng(corpus.seed_for("delays", split))
    sources = [signals.smooth(rng, 2012, 1, period)[:, 0] for period in np.geomspace(8, 80, 16)]
    x = np.array([z[np.arange(2000)[:, None] + rng.integers(13, size=3)] for z in sources])
    y = x + 0.3 * rng.standard_normal(x.shape)
    return _ratio(*(normalised_rmse(z, x) for z in (model.filter(y).value, fitted(y))))


def long_run(model: Model, split: str) -> Scores:
    """64 stationary series of 200,000 steps."""
    rng = np.random.default_rng(corpus.seed_for("long", split))
    families = [signals.smooth, signals.resonant] * 32
    x = np.array(
        [family(rng, 200_000, 1, signals.log_uniform(rng, 20, 200)) for family in families]
    )
    value = model.filter(x + 0.3 * rng.standard_normal(x.shape)).value
    late, early = (
        rmse(value[:, s], x[:, s], (1, 2)) for s in (slice(-2000, None), slice(200, 2200))
    )
    yield "200,000 steps: late error / early error", _ratio(late, early)
