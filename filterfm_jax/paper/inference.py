"""Filters a recording, with the statistics that the weights were trained on and no others."""

import numpy as np
import numpy.typing as npt

from filterfm_jax.interface import arrays
from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.interface.estimate import Estimate, mapped
from filterfm_jax.paper import windows
from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.paper.network import Params
from filterfm_jax.paper.normalisation import Scaling, whole_window

# In deviations. The benchmarks' readings stay under 2 as a whole, and cubic100's, under 60 singly.
_FURTHEST_OF_ALL, _FURTHEST_OF_ONE = 5.0, 100.0


def check_running(config: PaperConfig) -> None:
    """Refuses weights that would give a wrong answer on running statistics."""
    if config.normalisation == "oracle":
        raise ValueError(
            "These weights follow the paper's protocol, which maps the outputs back with the mean "
            "and deviation of the whole true trajectory, and so is not causal. Call "
            "filter(y, state_mean=x.mean(-2), state_std=x.std(-2)) with the true states x, or use "
            'the causal ffm.load("paper").'
        )
    if config.normalisation == "fixed":
        raise ValueError(
            "These weights were trained on fixed statistics, so they run only through filter, "
            "which needs state_mean and state_std unless the checkpoint holds them."
        )


def _scaling(name: str, mean: object, std: object, series: int) -> Scaling | None:
    """The caller's statistics, checked, as [series, 1, columns]."""
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise ValueError(f"{name}_mean and {name}_std must be given together.")
    centre, spread = arrays.as_floats(mean, f"{name}_mean"), arrays.as_floats(std, f"{name}_std")
    if centre.shape != spread.shape or centre.shape[:-1] not in ((), (series,)) or not centre.size:
        raise ValueError(
            f"{name}_mean and {name}_std must both have shape [N] or [{series}, N], but have "
            f"{centre.shape} and {spread.shape}."
        )
    known = not arrays.is_traced(centre, spread)
    if known and not (np.isfinite([centre, spread]).all() and (spread >= 0).all()):
        raise ValueError(f"{name}_mean and {name}_std must be finite, and {name}_std not negative.")
    size = centre.shape[-1] if centre.ndim else 1
    return Scaling(centre.reshape(-1, 1, size), spread.reshape(-1, 1, size))


def _oracle(config: PaperConfig, y: Numbers, states: Scaling) -> windows.Given:
    if len(states.mean) != len(y):
        raise ValueError(
            f"The paper's protocol takes each trajectory's own statistics, of shape [{len(y)}, N]. "
            'For a system\'s typical ones, use ffm.load("paper").'
        )
    if y.shape[1] > config.window:
        raise ValueError(
            f"The paper's protocol takes at most {config.window} steps, but was given "
            f"{y.shape[1]}. Cut the trajectory into pieces, each with its own statistics."
        )
    return windows.Given("oracle", whole_window(y), states)


def _fixed(
    config: PaperConfig, y: Numbers, states: Scaling, readings: Scaling | None
) -> windows.Given:
    channels = y.shape[2]
    readings = readings or Scaling(states.mean[..., :channels], states.std[..., :channels])
    if readings.mean.shape[2] != channels:
        raise ValueError(
            f"y has {channels} channels, but there are statistics for {readings.mean.shape[2]}. "
            "Give reading_mean and reading_std, with one value for each channel."
        )
    if not arrays.is_traced(y, readings):
        distances = np.ma.masked_invalid(np.abs(readings.apply(y)))
        for first in range(0, max(y.shape[1] - config.window, 0) + 1, windows.hop(config)):
            usual = np.ma.median(distances[:, first : first + config.window], axis=1)
            overall = np.ma.median(usual, axis=1)
            if np.ma.any(overall > _FURTHEST_OF_ALL) or np.ma.any(usual > _FURTHEST_OF_ONE):
                raise ValueError(
                    f"From row {first}, a channel's readings lie {usual.max():.3g} deviations from "
                    "the mean that they were given. If the sensors have other units than the "
                    "states, give reading_mean and reading_std. If the state drifts, give wider "
                    "statistics, or none."
                )
    return windows.Given("fixed", readings, states)


def filter(
    config: PaperConfig,
    params: Params,
    y: npt.ArrayLike,
    *,
    state_mean: npt.ArrayLike | None = None,
    state_std: npt.ArrayLike | None = None,
    reading_mean: npt.ArrayLike | None = None,
    reading_std: npt.ArrayLike | None = None,
) -> Estimate:
    """Estimates the state at every row. It is pure, and works under `jit`, `vmap` and `grad`.

    Args:
        config: The network's settings, which say what statistics it was trained on.
        params: Its weights.
        y: Readings of shape [T], [T, M] or [B, T, M]. NaN is a missing one.
        state_mean: With `state_std`, the statistics of the N states, as [N] or [B, N]. Without
            them, each channel is estimated in the running statistics of its own readings.
        reading_mean: With `reading_std`, those of the M channels. By default channel m takes
            those of state m, so hidden states come last.
    """
    batch, shape = arrays.as_batch(y)
    states = _scaling("state", state_mean, state_std, len(batch))
    readings = _scaling("reading", reading_mean, reading_std, len(batch))
    if config.state_mean:
        states = states or _scaling("state", config.state_mean, config.state_std, 1)
        readings = readings or _scaling("reading", config.reading_mean, config.reading_std, 1)
        assert states and readings
        learned = len(config.reading_mean), len(config.state_mean)
        if learned != (asked := (batch.shape[2], states.mean.shape[2])):
            raise ValueError(
                "This model was fine-tuned on {} channels and {} states, but was given {} and "
                "{}.".format(*learned, *asked)
            )
    if readings and (not states or config.normalisation == "oracle"):
        raise ValueError("reading_mean and reading_std go only with fixed statistics of the state.")
    if not states:
        check_running(config)
        given = None
    elif config.normalisation == "running":
        raise ValueError("These weights were trained on running statistics, and take no others.")
    elif config.normalisation == "oracle":
        given = _oracle(config, batch, states)
    else:
        given = _fixed(config, batch, states, readings)
    rows = np.arange(batch.shape[1])[None]
    count = int(windows.window_of(config, rows)[0, -1]) + 1
    found = windows.estimate(config, params, batch, rows, count, given)
    return mapped(lambda x: arrays.like_input(x, shape), found)
