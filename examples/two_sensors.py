"""Fuses a good sensor that reads at 10 Hz with a noisy, offset one that reads at 100 Hz."""

import numpy as np

import filterfm_jax as ffm

rng, t = np.random.default_rng(0), np.arange(2000) / 100
motion = np.sin(2 * t) + 0.5 * np.sin(4.7 * t)
noisy = motion + 0.8 + rng.normal(0, 0.3, len(t))
good = np.full(len(t), np.nan)
good[::10] = motion[::10] + rng.normal(0, 0.05, len(t) // 10)

# The good sensor is named first, so the other's offset is measured from it.
fused = ffm.load().filter(np.column_stack([good, noisy]), times=t, same=[(0, 1)])

raw_error = np.abs(good[::10].repeat(10) - motion)[200:].mean()
error = np.abs(fused.value[:, 0] - motion)[200:].mean()
print(f"The good sensor's last reading is off by {raw_error:.3f}, and the fusion by {error:.3f}.")
