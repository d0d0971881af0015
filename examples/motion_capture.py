"""Gets the acceleration of a marker from two recorded trials of different lengths."""

import numpy as np

import filterfm_jax as ffm

rng, t = np.random.default_rng(0), np.arange(2000) / 100
motion = np.sin(2 * t) + 0.5 * np.sin(4.7 * t)
acceleration = -4 * np.sin(2 * t) - 0.5 * 4.7**2 * np.sin(4.7 * t)

# The shorter trial is padded with NaN, in its readings and in its times.
trials, times = np.full((2, 2000, 1), np.nan), np.full((2, 2000), np.nan)
for trial, rows in enumerate([2000, 1200]):
    trials[trial, :rows, 0] = motion[:rows] + rng.normal(0, 0.005, rows)
    times[trial, :rows] = t[:rows]

# The record is complete, so the smoother may use later rows.
found = ffm.load().smooth(trials, times=times)

raw_error = np.std(np.diff(trials[1, :1200, 0], 2) * 100**2 - acceleration[1:1199])
error = np.std(found.acceleration[1, :1200, 0] - acceleration[:1200])
print(f"Second differences are off by {raw_error:.2f}, and the smoother by {error:.2f}.")
