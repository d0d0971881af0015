"""A heated tank with a thermometer, read every 10 s. Its time constant is 900 s."""

import numpy as np

PERIOD, NOISE = 10.0, 0.5
TRUTH = {"tau": 900.0, "gain": 0.03, "room": 20.0}


def heat(x, u, dt, params):
    return x + dt * ((params["room"] - x) / params["tau"] + params["gain"] * u)


def run(seed, rows=600, start=25.0, kicks=()):
    """Readings, times, the heater and the truth. `kicks` add degrees at rows."""
    rng, kicks = np.random.default_rng(seed), dict(kicks)
    heater, x = rng.integers(2, size=rows).repeat(60)[:rows] * 1.0, np.full(rows, float(start))
    for n in range(1, rows):
        x[n] = heat(x[n - 1], heater[n], PERIOD, TRUTH) + rng.normal(0, 0.01) + kicks.get(n, 0)
    return x + rng.normal(0, NOISE, rows), PERIOD * np.arange(rows), heater, x
