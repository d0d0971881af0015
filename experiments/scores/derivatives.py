"""The smoother's rate and acceleration, against the filter that motion capture usually uses."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import butter, sosfiltfilt

from experiments.scores.simulated import Scores, flow_windows
from filterfm_jax import Model
from filterfm_jax.evaluation.metrics import geometric_mean, rmse

NOISE_LEVELS = (0.01, 0.05, 0.3)
_FLOWS = 60


def _differenced(x: np.ndarray) -> np.ndarray:
    return np.gradient(x, axis=1, edge_order=2)


def against_butterworth(model: Model, x: np.ndarray, rate: np.ndarray, bend: np.ndarray) -> Scores:
    """On [series, steps, channels], with the true rate and acceleration per row.

    Each channel and derivative gets the zero-phase filter, of order 2 or 4 and any cut-off, that
    suits its truth best. Central differences follow it.
    """
    rng = np.random.default_rng(0)
    designs = [butter(n, cut, output="sos") for n in (2, 4) for cut in np.geomspace(0.01, 0.95, 36)]
    for level in NOISE_LEVELS:
        y = x + level * x.std(1, keepdims=True) * rng.standard_normal(x.shape)
        found, rivals = model.smooth(y), [sosfiltfilt(design, y, axis=1) for design in designs]
        for name, truth in (("rate", rate), ("acceleration", bend)):
            rivals = [_differenced(z) for z in rivals]
            best = np.min([rmse(z, truth, 1) for z in rivals], axis=0)
            ours, theirs = (
                rmse(error / truth.std(1), 0, 1)
                for error in (rmse(getattr(found, name), truth, 1), best)
            )
            yield f"{level:.0%} noise: smoothed {name} / Butterworth", geometric_mean(ours / theirs)


def on_flows(model: Model, split: str) -> Scores:
    flows = flow_windows(split)
    chosen = np.linspace(0, len(flows.states) - 1, _FLOWS).astype(int)
    x, rate, rows = flows.states[chosen], flows.rates[chosen], np.arange(flows.states.shape[1])
    for name, value in against_butterworth(
        model, x, rate, CubicSpline(rows, rate, axis=1)(rows, 1)
    ):
        yield f"unseen flows at {name}", value


def on_recording(model: Model, x: np.ndarray) -> Scores:
    """The truth is the clean recording's central differences."""
    rate = _differenced(x[None])
    return against_butterworth(model, x[None], rate, _differenced(rate))
