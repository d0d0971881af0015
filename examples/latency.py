"""Aims at a moving target whose picture arrives 30 ms late."""

import numpy as np

import filterfm_jax as ffm

t = np.arange(2000) / 100
motion = np.sin(2 * t) + 0.5 * np.sin(4.7 * t)
readings = motion + np.random.default_rng(0).normal(0, 0.02, len(t))

stream, aims = ffm.load().stream(1, period=0.01), []
for reading in readings:
    stream.step(reading)
    aims.append(stream.predict(0.03).value[0])

target = motion[103:]  # Three rows on, once the first second has passed.
raw_error, error = np.std(readings[100:-3] - target), np.std(aims[100:-3] - target)
print(f"Aiming at the reading misses by {raw_error:.3f}, and at the prediction by {error:.3f}.")
