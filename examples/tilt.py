"""Gets a tilt from a biased gyro, and an accelerometer that sees gravity through vibration."""

import jax.numpy as jnp
import numpy as np

import filterfm_jax as ffm

rng, t = np.random.default_rng(0), np.arange(600) / 5
tilt = 0.6 * np.sin(t / 2) + 0.3 * np.sin(t / 0.7)
gyro = 5 * np.diff(tilt, prepend=0) + 0.05 + rng.normal(0, 0.02, 600)
gravity = 9.81 * np.column_stack([np.sin(tilt), np.cos(tilt)]) + rng.normal(0, 2, (600, 2))

level = ffm.fit(
    gravity,
    t,
    gyro,
    transition=lambda x, u, dt, params: x + dt * (u - params["bias"]),
    observe=lambda x, params: 9.81 * jnp.array([jnp.sin(x[0]), jnp.cos(x[0])]),
    initial_mean=[0],
    params={"bias": 0.0},
)

raw_error = np.std(np.arctan2(*gravity.T) - tilt)
error = np.std(level.filter(gravity, times=t, inputs=gyro).value[:, 0] - tilt)
print(f"The accelerometer alone is off by {raw_error:.3f} rad, and the fit by {error:.3f} rad.")
