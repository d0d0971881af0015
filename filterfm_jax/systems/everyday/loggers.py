"""When readings are taken, when they are stamped, and which of them reach the log."""

import numpy as np
from jaxtyping import Bool
from numpy.random import Generator

from filterfm_jax.systems.everyday.shapes import Curve
from filterfm_jax.systems.signals import log_uniform


def true_intervals(rng: Generator, steps: int) -> Curve:
    """Uneven ones, of about one row each."""
    rates = np.exp(rng.uniform(0, 4.2, rng.integers(2, 5))).round()
    if rng.random() < 0.3:
        rates = np.repeat(rng.choice(rates, steps), rng.integers(5, 100))[:steps]
    else:
        rates = rng.choice(rates, steps)
    silences = np.where(rng.random(steps) < log_uniform(rng, 0.002, 0.008), 1, 0)
    kinds = [
        rng.exponential(1, steps) + rng.choice([0, 0.01, 0.2]),
        rates / rates.mean(),
        rng.lognormal(0, rng.uniform(0.05, 1), steps),
        1.0 * rng.geometric(1 - rng.uniform(0.02, 0.4), steps),
        1 + silences * log_uniform(rng, 8, 400),
    ]
    return kinds[rng.choice(5, p=[0.2, 0.2, 0.15, 0.2, 0.25])]


def false_intervals(rng: Generator, steps: int) -> Curve:
    """Those of even readings that are stamped as they arrive: late, or in bursts."""
    rows, size = np.arange(steps + 1), round(log_uniform(rng, 1.6, 30))
    stamps = rows + rng.exponential(log_uniform(rng, 0.1, 2), steps + 1)
    if rng.random() < 0.6:
        stamps = rows // size * size + rows % size * rng.choice([0, log_uniform(rng, 1e-3, 0.1)])
    return np.diff(np.maximum.accumulate(stamps))


def logged(rng: Generator, steps: int) -> tuple[Bool[np.ndarray, "steps"], bool]:
    """The rows that have a new reading, and whether the others repeat the last one."""
    rows, kind = np.arange(steps), rng.random()
    if kind < 0.2:
        every = rng.integers(2, 8) if rng.random() < 0.8 else log_uniform(rng, 2, 60)
        return np.diff(rows // every, prepend=-1) > 0, kind < 0.1
    fresh = np.ones(steps, bool)
    if kind < 0.3:
        fresh = rng.random(steps) > rng.uniform(0.03, 0.55)
    elif kind < 0.42:
        for first in rng.integers(10, steps, 1 + steps // 600):
            fresh[first : first + round(log_uniform(rng, 4, 600))] = False
    fresh[0] = True
    return fresh, False
