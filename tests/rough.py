"""Streams with all that a sensor can do to them, and weights that no training would give."""

import dataclasses

import jax
import numpy as np

from filterfm_jax.systems import plants, signals, streams
from filterfm_jax.systems.sensors import sense

OFFSET = 1e6


def stream(seed, steps, channels, inputs=0):
    """The truth, in noise deviations; readings with an offset; and more arguments of `filter`."""
    rng = np.random.default_rng(seed)
    x, u = plants.driven(rng, steps, channels, max(inputs, 1))
    x = 4 * (x if seed % 2 else signals.random_signals(rng, steps, channels))
    sensed = sense(rng, x, np.ones(channels), ideal=False)
    dt = streams.uneven_steps(rng, steps) if seed % 3 == 0 else np.ones(steps)
    given = {"times": np.cumsum(dt), "noise_std": sensed.hint}
    return x, sensed.readings + OFFSET, given | ({"inputs": u[:, :inputs]} if inputs else {})


def shaken(model, size, seed=0):
    """The same predictors, under weights to which noise of that size is added."""
    rng = np.random.default_rng(seed)
    params = jax.tree.map(lambda x: np.float32(x + rng.normal(0, size, x.shape)), model.params)
    return dataclasses.replace(model, params=params)
