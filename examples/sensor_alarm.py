"""Finds which of three thermometers has begun to read too high."""

import numpy as np
import pandas as pd

import filterfm_jax as ffm

t = np.arange(2000) / 100
process = np.sin(2 * t) + 0.5 * np.sin(4.7 * t)
noise = np.random.default_rng(0).normal(0, 0.03, (len(t), 3))
log = pd.DataFrame(process[:, None] + noise, columns=["a", "b", "c"])
log.loc[1500:1600, "b"] += 0.5

out = ffm.load().filter_frame(log, health=True)

for name in log:
    failed = out[out[f"{name}_health"] == 4]
    for fault, rows in failed.groupby(f"{name}_fault", observed=True):
        print(f"Sensor {name} has the fault '{fault}' in rows {rows.index[0]} to {rows.index[-1]}.")
