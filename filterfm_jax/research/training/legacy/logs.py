"""The corpus of the post-filter: ordinary signals, behind real sensors, as loggers keep them."""

import numpy as np
from numpy.random import Generator
from scipy import signal

from filterfm_jax.research.training.legacy import long_streams
from filterfm_jax.research.training.legacy.long_streams import DrivenExample
from filterfm_jax.systems import colours, events, sensors, signals
from filterfm_jax.systems.signals import Signals, log_uniform, standardised
from filterfm_jax.systems.streams import Streams, flow_window, resample, uneven_steps

_KINDS = {"slow": 0.34, "any": 0.16, "flow": 0.07, "calendar": 0.06, "steps": 0.14}
_KINDS |= {"sawtooth": 0.04, "line": 0.06, "waves": 0.09, "peaks": 0.02, "rough": 0.02}
_FAMILIES = (signals.smooth, signals.resonant, signals.harmonic, signals.pulses, signals.walk)
_FAMILIES += (signals.switching, signals.smooth)  # type: ignore[assignment]


def _levels(rng: Generator, steps: int) -> Signals:
    """Set points, at steady or random times, perhaps behind a lag."""
    hold = log_uniform(rng, 10, min(600, steps / 2))
    lengths = hold * np.exp(rng.choice([0, 0.3, 1]) * rng.normal(size=int(3 * steps / hold) + 9))
    count = np.searchsorted(np.cumsum(lengths.clip(5)), np.arange(steps) + rng.uniform(0, hold))
    choices = np.arange(len(lengths) + 1) % 2.0, rng.normal(size=len(lengths) + 1)
    x = [*choices, np.round(1.5 * choices[1]), np.cumsum(choices[1])][rng.integers(4)][count]
    if rng.random() < 0.4:
        x = signal.lfilter([1], [1, -np.exp(-1 / log_uniform(rng, 1, hold))], x - x[0])
    return x[:, None]


def _waves(rng: Generator, steps: int) -> Signals:
    rows, x = np.arange(steps)[:, None], np.zeros((steps, 1))
    for _ in range(rng.integers(1, 4)):
        sweep = 1 + (rng.random() < 0.3) * log_uniform(rng, 0.3, 30) * rows / steps
        cycles = np.cumsum(sweep / sweep.max() + 0 * x, 0) / log_uniform(rng, 15, 1500)
        x += rng.uniform(0.2, 1) * np.sin(2 * np.pi * (cycles + rng.random()))
    return x


def _clean(streams: Streams, rng: Generator, steps: int) -> tuple[Signals, Signals]:
    """One channel of unit deviation, and its rate, to which jumps add nothing."""
    kind, rows = rng.choice(list(_KINDS), p=list(_KINDS.values())), np.arange(steps)[:, None]
    if kind == "slow":
        family = _FAMILIES[rng.integers(len(_FAMILIES))]
        x = family(rng, steps, 1, log_uniform(rng, 30, 2000))
    elif kind == "flow":
        given = rng.integers(len(streams.flows.dims)), rows[:, 0], log_uniform(rng, 25, 800)
        x = flow_window(streams.flows, *given, rng)[0]
        x = x[:, [rng.integers(x.shape[1])]]
    elif kind == "calendar":
        x = events.calendar(rng, steps, 1)
        x = np.maximum(x, rng.normal(0, 0.4)) if rng.random() < 0.3 else x
    elif kind == "line":
        x = (
            rows * rng.choice([0, 1.0, 1.0])
            + (rng.random() < 0.2) * (rows - steps / 2) ** 2 / steps
        )
    elif kind == "rough":
        x = signals.rough(rng, steps, 1, log_uniform(rng, 3, 400))
    elif kind in ("sawtooth", "peaks"):
        x = np.add(*getattr(events, kind)(rng, steps, 1))
    elif kind == "any":
        x = signals.random_signals(rng, steps, 1)
    else:
        x = (_levels if kind == "steps" else _waves)(rng, steps)
    x = standardised(x) * rng.choice([-1, 1])
    if rng.random() < 0.06:  # A tone may be the signal.
        tone = np.sin(2 * np.pi * (rows / log_uniform(rng, 2.1, 40) + rng.random()))
        x = x + log_uniform(rng, 0.02, 1) * tone
    changes = np.pad(np.diff(x, axis=0), ((2, 2), (0, 0)), "edge")
    around = np.stack([changes[n : n + steps] for n in range(4)])
    usual, rate = np.median(around, 0), resample(x, rows[:, 0])[1]
    return x, np.where(np.abs(rate - usual) > 0.02 + np.abs(usual), usual, rate)


def _noise(rng: Generator, x: Signals, level: float) -> Signals:
    steps, kind = len(x), rng.random()
    if kind < 0.04:
        return colours.counted(rng, x[:, 0], level)[:, None]
    noise = colours.coloured_noise(rng, steps)[:, None] if kind < 0.78 else rng.normal(size=x.shape)
    return level * noise


def _channel(streams: Streams, rng: Generator, times: np.ndarray) -> list[Signals]:
    steps, rows = len(times), np.round(times).astype(int)
    clean, rates = _clean(streams, rng, int(rows[-1]) + 4)
    level = log_uniform(rng, *((0.008, 0.5) if rng.random() < 0.92 else (0.3, 3)))
    states, rates = clean[rows] if (times == rows).all() else resample(clean, times)[0], rates[rows]
    gain = np.full((steps, 1), 1.0 * (rng.random() > 0.13 or not clean.any()))
    if rng.random() < 0.06:
        gain[rng.integers(steps) :] *= log_uniform(rng, 0.06, 16)
    elif rng.random() < 0.12:
        gain *= np.exp(
            rng.uniform(0.2, 1) * signals.smooth(rng, steps, 1, log_uniform(rng, 60, 2e3))
        )
    readings, noise_std = states + gain * _noise(rng, clean, level)[rows], gain * level
    if rng.random() < 0.1:
        step = level * log_uniform(rng, 0.1, 6)
        readings = step * np.round(readings / step + 1e-9)
        noise_std = np.hypot(noise_std, step / 12**0.5)
    if rng.random() < 0.15:
        readings += noise_std * sensors.spikes(rng, steps, 1)
    sensors.hold_or_lose(rng, readings)
    if rng.random() < 0.06:
        every, held = np.arange(steps) % rng.integers(2, 9), rng.random() < 0.5
        readings = np.where(
            held | (every == 0)[:, None], readings[np.arange(steps) - every], np.nan
        )
    for first in rng.integers(steps // 6, steps, (rng.random() < 0.2) * (1 + steps // 700)):
        readings[first : first + round(log_uniform(rng, 10, min(600, steps / 3)))] = np.nan
    hint = noise_std * rng.lognormal(0, 0.08) if rng.random() < 0.12 else np.nan * noise_std
    return [readings, hint, states, rates, noise_std]


def draw(streams: Streams, rng: Generator, steps: int, channels: int) -> DrivenExample:
    """Unrelated channels, of which the last may be the first in another unit.

    A part are drawn from the first network's corpus, so that what it does well is kept.
    """
    if rng.random() < (0.15, 0.6, 1)[(channels > 1) + (channels > 4)]:
        return long_streams.draw(streams, rng, steps, channels, 0)
    dt = np.ones(steps) if rng.random() < 0.9 else uneven_steps(rng, steps)
    parts = [_channel(streams, rng, np.cumsum(dt) - dt[0]) for _ in range(channels)]
    if channels > 1 and rng.random() < 0.3:
        parts[-1] = [2.54 * x for x in parts[0]]
    readings, hint, states, rates, noise_std = np.concatenate(parts, 2)
    spans = np.maximum(np.gradient(np.cumsum(dt)), 0.1)[:, None]
    return DrivenExample(
        readings=readings,
        hint=hint,
        dt=dt[:, None] + 0 * states,
        states=states,
        rates=rates,
        noise_std=noise_std,
        inputs=np.zeros((steps, 0)),
        accelerations=np.gradient(rates, axis=0) / spans,
    )
