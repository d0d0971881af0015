"""Locates a robot from its speed and turning, and from ranges to three radios.

The ranges are too long by an unknown factor, which the fit finds.
"""

import jax.numpy as jnp
import numpy as np

import filterfm_jax as ffm

rng, t = np.random.default_rng(0), np.arange(600) / 5
turning = 0.2 + 0.2 * np.sin(t / 4)
heading = np.cumsum(turning) / 5
track = np.cumsum(np.column_stack([np.cos(heading), np.sin(heading)]), 0) / 5
radios = np.array([[-20, 0], [20, -10], [5, 25]])
ranges = 1.05 * np.linalg.norm(track[:, None] - radios, axis=2) + rng.normal(0, 0.5, (600, 3))
odometry = np.column_stack([np.ones(600), turning]) + rng.normal(0, 0.05, (600, 2))


def drive(x, u, dt, params):
    """The state is east, north and heading. The inputs are speed and turning."""
    angle = x[2] + dt * u[1]
    return x + dt * jnp.array([u[0] * jnp.cos(angle), u[0] * jnp.sin(angle), u[1]])


def sense(x, params):
    return params["scale"] * jnp.linalg.norm(x[:2] - radios, axis=1)


guess = {"initial_mean": [0, 0, 0], "params": {"scale": 1.0}}
robot = ffm.fit(ranges, t, odometry, transition=drive, observe=sense, **guess)

raw_error = np.std(ranges - np.linalg.norm(track[:, None] - radios, axis=2))
error = np.std(robot.filter(ranges, times=t, inputs=odometry).value[:, :2] - track)
print(f"The scale is {robot.params['scale']:.4f} ± {robot.standard_errors['scale']:.4f}.")
print(f"A range is off by {raw_error:.2f} m, and the position by {error:.2f} m.")
