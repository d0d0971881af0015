"""What a sensor adds to one channel.

Its noise is flat from the lowest frequencies up to a corner, and has no lower floor beyond that.
Some sensors also drift a little.
"""

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy import fft, signal

from filterfm_jax.systems import colours
from filterfm_jax.systems.everyday import shapes
from filterfm_jax.systems.everyday.scenes import one_of
from filterfm_jax.systems.everyday.shapes import Curve, Shape, standardised
from filterfm_jax.systems.signals import Signals, log_uniform


def white(rng: Generator, steps: int) -> Curve:
    return rng.standard_normal(steps)


def heavy(rng: Generator, steps: int) -> Curve:
    return rng.standard_t(rng.uniform(2.5, 6), steps)


def lagged(rng: Generator, steps: int) -> Curve:
    return signal.lfilter([1], [1, -rng.uniform(0.25, 0.88)], white(rng, steps + 50))[50:]


def low_passed(rng: Generator, steps: int) -> Curve:
    """The filter may have run at a higher rate than the log's."""
    faster, family = rng.choice([1, 1, 1, 4]), rng.choice(["butter", "butter", "bessel", "cheby1"])
    corner, order = log_uniform(rng, 0.16, 0.9) / faster, rng.choice([1, 2, 2, 3, 4, 4, 8])
    sections = signal.iirfilter(order, corner, 0.1, btype="low", ftype=family, output="sos")
    return signal.sosfilt(sections, white(rng, (steps + 50) * int(faster)))[::faster][50:]


def averaged(rng: Generator, steps: int) -> Curve:
    return np.convolve(white(rng, steps + 8), np.ones(round(log_uniform(rng, 1.6, 8))))[8:][:steps]


def pink(rng: Generator, steps: int) -> Curve:
    gain = fft.rfftfreq(2 * steps).clip(1 / 300) ** -rng.uniform(0.1, 0.55)
    return fft.irfft(gain * fft.rfft(white(rng, 2 * steps)))[:steps]


def drifting(rng: Generator, steps: int) -> Curve:
    """A strong white floor, under error that lasts a few rows."""
    memory = rng.uniform(0.5, 0.95)
    slow = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], white(rng, steps))
    return white(rng, steps) + log_uniform(rng, 0.3, 2) * slow


def named(rng: Generator, steps: int) -> Curve:
    """Noise that would pass for signal, and so comes only with a hint of its size."""
    smooth = shapes.slow(rng, steps, 6, 100)
    if rng.random() < 0.45:
        smooth = shapes.swell(rng, steps) if rng.random() < 0.6 else shapes.waves(rng, steps, 5, 99)
    return standardised(smooth) + log_uniform(rng, 0.02, 1) * white(rng, steps)


WHITE: dict[Shape, float] = {white: 5.5, heavy: 1.5}
COLOURED: dict[Shape, float] = {lagged: 3, low_passed: 4, averaged: 2, colours.differenced: 2}
COLOURED |= {pink: 1.5, drifting: 1.5}


def loudness(rng: Generator, steps: int) -> Curve:
    """Steady as a rule, but it may switch or wander."""
    kind = rng.random()
    if kind < 0.08:
        return log_uniform(rng, 1.4, 6) ** np.sign(shapes.slow(rng, steps, 400)) / 2
    if kind < 0.15:
        return np.exp(rng.uniform(0.2, 0.6) * shapes.slow(rng, steps, 40))
    return np.ones(steps)


def error(
    rng: Generator,
    truth: Signals,
    level: Float[np.ndarray, "channels"],
    step: float | None,
    hinted: bool,
    coloured: bool,
) -> tuple[Signals, Signals]:
    """The sensor's whole error, and its deviation on each row. `step` is its converter's."""
    (steps, channels), kind = truth.shape, rng.random()
    if kind < 0.08 and not (step or coloured):
        return 0 * truth, 0 * truth
    coloured |= kind < (0.44 if level.max() < 0.7 else 0.27)
    colour = one_of(rng, COLOURED if coloured else WHITE)
    colour = named if hinted and rng.random() < 0.35 else colour
    unit = np.column_stack([standardised(colour(rng, steps)) for _ in range(channels)])
    if channels > 1 and rng.random() < 0.1:
        share = rng.uniform(0.1, 0.6)
        unit[:, 1:] = np.sqrt(1 - share) * unit[:, 1:] + np.sqrt(share) * unit[:, :1]
    if (colour is not white or step) and rng.random() < 0.35:  # A slow error, which no filter sees.
        unit += rng.uniform(0.15, 0.6) * shapes.slow(rng, steps, 300)[:, None]
    size = level * loudness(rng, steps)[:, None]
    if hinted and rng.random() < 0.3:  # A better sensor gives some of the rows.
        better = np.arange(steps) % round(log_uniform(rng, 2, 30)) == 0
        size = size * np.where(better, log_uniform(rng, 0.1, 0.8), 1)[:, None]
    if step is None and level.all():
        if channels == 1 and rng.random() < 0.04:
            return colours.counted(rng, truth[:, 0], float(level[0]))[:, None], 0 * truth + level
        step = (rng.random() < 0.15) * float(level.mean()) * log_uniform(rng, 0.4, 4)
    if not step:
        return size * unit, size
    return np.round((truth + size * unit) / step) * step - truth, np.hypot(size, step / 12**0.5)


def glitches(rng: Generator, steps: int, channels: int) -> np.ndarray:
    """In deviations of the noise: alone or in short runs, on one channel or on several at once."""
    share = log_uniform(rng, 0.002, 0.07) if rng.random() < 0.85 else rng.uniform(0.07, 0.3)
    hit = rng.random((steps, rng.choice([1, channels, channels]))) < share
    hit[: rng.choice([3, 10])] = False
    sizes = [rng.standard_normal(hit.shape), rng.lognormal(0, 0.4, hit.shape), np.ones(hit.shape)]
    sizes += [rng.choice([1, -log_uniform(rng, 0.3, 3)], hit.shape)]
    wild = hit * sizes[rng.choice(4, p=[0.5, 0.25, 0.13, 0.12])] * rng.choice([-1, 1], channels)
    if rng.random() < 0.2:
        lasting = rng.uniform(0.2, 0.7)
        for _ in range(rng.integers(1, 5)):
            goes_on = (rng.random((steps - 1, 1)) < lasting) & (wild[1:] == 0)
            wild[1:] += goes_on * wild[:-1] * rng.normal(1, 0.05, wild[1:].shape)
    return wild * log_uniform(rng, *((6, 300) if rng.random() < 0.78 else (300, 1e6)))
