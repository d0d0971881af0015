"""The calls whose answers are pinned. They use only the public surface of every release."""

import jax
import numpy as np

CHANNELS = (1, 3, 12)
ROWS = 150
STEPPED = 70
FIELDS = ("value", "lower", "upper", "rate", "surprise")


def assert_pinned(actual, expected):
    """To a five-hundredth of the noise."""
    np.testing.assert_allclose(actual, expected, atol=2e-3, rtol=1e-6)


def recording(channels):
    """Readings with unit noise, gaps, spikes, a level shift and a held channel; uneven times."""
    rng = np.random.default_rng(channels)
    intervals = rng.choice([0, 0.3, 0.5, 0.5, 0.5, 0.5, 1], ROWS)
    intervals[[0, 1, -1]] = 0.5
    times = np.cumsum(intervals)
    sources = np.sin(times[:, None] * [0.13, 0.31, 0.57] + [0, 1, 2])
    y = 4 * sources @ rng.standard_normal((3, channels)) + rng.standard_normal((ROWS, channels))
    y[[25, 101], 0] += [30, -400]
    y[120:, -1] += 50
    y[1:][rng.random((ROWS - 1, channels)) < 0.05] = np.nan
    y[50:62, 0] = np.nan
    if channels > 3:
        y[:, 5] = y[np.arange(ROWS) // 4 * 4, 5]
    return y + 1000, times


def stacked(estimate):
    fields = estimate if isinstance(estimate, dict) else vars(estimate)
    return np.concatenate([np.asarray(fields[name], float) for name in FIELDS], axis=-1)


def stepped(model, state, channels, rows):
    y, times = recording(channels)
    intervals, found = np.diff(times, prepend=0), []
    for row in rows:
        state, estimate = model.step(state, y[row], intervals[row])
        found.append(stacked(estimate))
    return state, np.array(found)


def exported(model, channels):
    y, times = recording(channels)
    step = jax.export.deserialize(model.export(channels).serialize())
    state, call, found = np.zeros(step.in_avals[0].shape, np.float32), jax.jit(step.call), []
    unknown = np.full(channels, np.nan, np.float32)
    for row, dt in zip(
        np.float32(y[:STEPPED]), np.float32(np.diff(times, prepend=0)), strict=False
    ):
        state, estimate = jax.device_get(call(state, row, dt, unknown))
        found.append(stacked(estimate))
    return np.array(found)


def answer(model, call, channels):
    y, times = recording(channels)
    if call == "step":
        return stepped(model, model.init(channels), channels, range(STEPPED))[1]
    if call == "export":
        return exported(model, channels)
    if call == "options":
        hint = np.where(np.arange(channels) % 2, np.nan, 0.1)
        return stacked(model.filter(y / 10, times=times, period=0.4, noise_std=hint, angles=[0]))
    arguments = (12,) if call == "forecast" else ()
    return stacked(getattr(model, call)(y, *arguments, times=times))


CALLS = ("filter", "options", "step", "smooth", "forecast", "export")
