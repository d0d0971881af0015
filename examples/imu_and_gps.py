"""Follows a train from a biased accelerometer at 5 Hz and one satellite fix each second."""

import jax.numpy as jnp
import numpy as np

import filterfm_jax as ffm

rng, t = np.random.default_rng(0), np.arange(600) / 5
push = np.sin(t / 2) + np.sin(t / 0.9)
speed = np.cumsum(push) / 5
place = np.cumsum(speed) / 5
imu = push + 0.2 + rng.normal(0, 0.1, 600)
fixes = np.where(np.arange(600) % 5, np.nan, place + rng.normal(0, 1, 600))


def coast(x, u, dt, params):
    """The state is the place along the rail, and the speed."""
    velocity = x[1] + dt * (u[0] - params["bias"])
    return jnp.array([x[0] + dt * velocity, velocity])


guess = {"initial_mean": [0, 0], "params": {"bias": 0.0}}
train = ffm.fit(fixes, t, imu, transition=coast, observe=lambda x, params: x[0], **guess)

found = train.filter(fixes[:, None], times=t, inputs=imu).value
raw_error = np.nanstd(fixes - place)
error, speed_error = np.std(found - np.column_stack([place, speed]), 0)
print(f"The accelerometer's bias is {train.params['bias']:.3f} m/s².")
print(f"A fix is off by {raw_error:.2f} m, and the estimate by {error:.2f} m.")
print(f"The speed is off by {speed_error:.2f} m/s.")
