"""The corpus of revision 2: that of `streams`, with driven plants, real events and calendars."""

import dataclasses

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from filterfm_jax.systems import events, plants, signals
from filterfm_jax.systems.sensors import Sensed, sense
from filterfm_jax.systems.signals import Signals, log_uniform
from filterfm_jax.systems.streams import (
    Example,
    Streams,
    noise_levels,
    resample,
    set_points,
    uneven_steps,
)

KINDS = {"events": 0.17, "calendar": 0.09, "repeating": 0.1, "quantised": 0.09}
KINDS |= {"exact": 0.04, "rough": 0.11, "plain": 0.4}
_FUSED = 0.1
_BENCHMARKS = {3: 0.25, 4: 0.55, 5: 0.85}  # By channels, where 5 stands for any more.


@dataclasses.dataclass(frozen=True)
class DrivenExample(Example):
    inputs: Float[np.ndarray, "steps inputs"]
    accelerations: Signals


def _example(sensed: Sensed, dt: np.ndarray, states: Signals, rates: Signals) -> Example:
    parts = sensed.readings, sensed.hint, dt[:, None] + 0 * states, states, rates, sensed.noise_std
    return Example(*(np.asarray(part, np.float32) for part in parts))


def _clock(rng: Generator, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Intervals, and times on a signal that has four rows to spare."""
    dt = np.ones(steps) if rng.random() < 0.85 else uneven_steps(rng, steps)
    if rng.random() < 0.12:  # Rows that `_read` may leave empty, as a look ahead does.
        leaps = np.flatnonzero(rng.random(steps - 1) < 0.04) + 1
        dt[leaps] = np.exp(rng.uniform(np.log(0.3), np.log(20), len(leaps)))
    return dt, np.cumsum(dt) - dt[0] + 2


def _read(rng: Generator, clean: Signals, dt: np.ndarray, times: np.ndarray) -> Example:
    states, rates = resample(clean, times)
    states -= states[0]
    level = noise_levels(rng, states.shape[1]) * (states.std(0) + 1e-6)
    sensed = sense(rng, states, level, rng.random() < 0.6)
    if rng.random() < 0.2:  # Gaps of a few cycles, through which an oscillation should go on.
        for first in rng.integers(len(dt) // 4, len(dt), 1 + len(dt) // 400):
            sensed.readings[first : first + round(log_uniform(rng, 8, 100))] = np.nan
    if np.mean(dt == 1) > 0.9:
        sensed.readings[(dt != 1) & (rng.random(len(dt)) < 0.7)] = np.nan
    return _example(sensed, dt, states, rates)


def _rough(rng: Generator, steps: int, channels: int) -> Signals:
    """Unrelated rough channels, or any signal with the fine texture that real ones have."""
    texture = signals.rough(rng, steps, channels, log_uniform(rng, 10, 400))
    if rng.random() < 0.4:
        return texture
    return signals.random_signals(rng, steps, channels) + log_uniform(rng, 0.03, 0.5) * texture


def _with_events(rng: Generator, steps: int, channels: int) -> Example:
    family = (events.loads, events.sawtooth, events.peaks)[rng.choice(3, p=[0.3, 0.1, 0.6])]
    background, jumps = family(rng, steps, channels)
    states = background + jumps - (background + jumps)[0]
    sensed = sense(rng, states, np.ones(channels), rng.random() < 0.7)
    return _example(sensed, np.ones(steps), states, np.gradient(background, axis=0))


def _quantised(rng: Generator, steps: int, channels: int) -> Example:
    """A slow signal through a coarse converter with hardly any noise, which may glitch."""
    pace = log_uniform(rng, 0.01, 0.6)
    shape = signals.smooth(rng, steps, channels, log_uniform(rng, 300, 4000))
    rates = np.gradient(shape, axis=0)
    rates *= pace / np.sqrt(np.mean(rates**2, axis=0))
    rates = 0 * rates + pace * rng.choice([-1, 1], channels) if rng.random() < 0.5 else rates
    states = np.cumsum(rates, axis=0) + rng.random(channels)
    noise = rng.choice([0, log_uniform(rng, 0.02, 0.3)])
    readings = np.round(states + noise * rng.standard_normal(states.shape))
    glitches = rng.random(states.shape) < rng.choice([0, log_uniform(rng, 0.003, 0.03)])
    glitches[rng.integers(8, 100) % steps] |= rng.random(channels) < 0.6  # Before any history.
    readings += glitches * np.round(rng.choice([-1, 1]) * log_uniform(rng, 20, 3000))
    sensed = Sensed(readings, np.full_like(states, np.hypot(noise, 12**-0.5)), np.nan * states)
    return _example(sensed, np.ones(steps), states, rates)


def _exact(rng: Generator, steps: int, channels: int) -> Example:
    """Set points with no noise at all, beside ramps with corners. They are no coarse sensor's."""
    slopes = set_points(rng, steps, channels) * (rng.random(channels) < 0.4 * (channels > 1))
    slopes *= log_uniform(rng, 0.01, 1)
    states = np.where(slopes.any(0), np.cumsum(slopes, axis=0), set_points(rng, steps, channels))
    return _example(Sensed(states, 0 * states, np.nan * states), np.ones(steps), states, slopes)


def _fused(rng: Generator, example: Example) -> Example:
    """A better sensor gives some of the rows, for all or part of the time. The hint says which."""
    steps, channels = example.states.shape
    every, rows = round(log_uniform(rng, 2, 40)), np.arange(steps)
    better = rows % every == rng.integers(every)
    better = better if rng.random() < 0.7 else rng.random(steps) < 1 / every
    if rng.random() < 0.3:
        better &= (rows < rng.integers(steps)) == (rng.random() < 0.5)
    factor = np.where(better[:, None], log_uniform(rng, 0.02, 0.6), 1).astype(np.float32)
    noise_std, noise = factor * example.noise_std, example.readings - example.states
    return dataclasses.replace(
        example,
        readings=np.where(better[:, None], example.states + factor * noise, example.readings),
        noise_std=noise_std,
        hint=noise_std * np.asarray(rng.lognormal(0, 0.1, channels), np.float32),
    )


def _logged(rng: Generator, inputs: np.ndarray) -> np.ndarray:
    """Inputs as a user gives them: some noisy, constant or partly missing."""
    inputs = signals.standardised(inputs)
    for column in inputs.T:
        fault = rng.random()
        if fault < 0.08:
            column += log_uniform(rng, 0.02, 0.5) * rng.standard_normal(len(column))
        elif fault < 0.11:
            column[:] = 1
        elif fault < 0.19:
            column[rng.random(len(column)) < rng.uniform(0.05, 0.5)] = np.nan
    return inputs


def draw(streams: Streams, rng: Generator, steps: int, channels: int, inputs: int) -> DrivenExample:
    """A quarter of the inputs have nothing to do with their stream."""
    dt, times = _clock(rng, steps)
    length, kind = int(times[-1]) + 6, rng.choice(list(KINDS), p=list(KINDS.values()))
    # Short streams stand for the benchmark systems and the flows.
    kind = "plain" if steps < 400 and rng.random() < 0.78 else kind
    kind = "plain" if channels > 16 and kind != "rough" and rng.random() < 0.75 else kind
    if inputs and rng.random() < 0.75:
        clean, known = plants.driven(rng, length, channels, inputs, rng.random() < 0.6)
        example, known = _read(rng, clean, dt, times), known[times.astype(int)]
    else:
        commands = [plants.command(rng, steps, log_uniform(rng, 6, 600)) for _ in range(inputs)]
        known = np.reshape(commands, (inputs, steps)).T
        if kind == "calendar":
            example = _read(rng, events.calendar(rng, length, channels), dt, times)
        elif kind == "repeating":
            family = (signals.pulses, signals.harmonic, signals.resonant)[rng.integers(3)]
            example = _read(rng, family(rng, length, channels, log_uniform(rng, 8, 250)), dt, times)
        elif kind == "rough":
            example = _read(rng, _rough(rng, length, channels), dt, times)
        elif kind == "plain":
            example = streams.draw(rng, steps, channels, _BENCHMARKS.get(min(channels, 5)))
        else:
            example = {"events": _with_events, "quantised": _quantised, "exact": _exact}[kind](
                rng, steps, channels
            )
    example = (
        _fused(rng, example)
        if kind not in ("quantised", "exact") and rng.random() < _FUSED
        else example
    )
    accelerations = np.zeros_like(example.rates)
    spans = np.maximum(example.dt[1:-1] + example.dt[2:], 0.1)
    accelerations[1:-1] = (example.rates[2:] - example.rates[:-2]) / spans
    logged = _logged(rng, known).astype(np.float32)
    return DrivenExample(**vars(example), inputs=logged, accelerations=accelerations)
