"""Run as `python record_fleet1.py FOLDER` with `v3` as the default, this wrote `fleet1/`.

The files there stand for what users have stored. If a test on them fails, write a migration.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import tanks
from fleet_logs import log

import filterfm_jax as ffm

SAVED_AT, OPTIONS = 200, {"health": True, "bounds": (-3, 3)}
LOG = log(2, 130).drop(columns="b")
FUTURE = pd.DataFrame({"t": [pd.Timestamp("2099-01-01")], "id": "tag1", "a": 0.0})
Y, TIMES, HEATER, _ = tanks.run(0)


def record(folder):
    model, found = ffm.load(), {}
    fleet = model.advance_frame(None, pd.concat([LOG[:SAVED_AT], FUTURE]), "t", "id", **OPTIONS)[0]
    model.save_state(fleet, folder / "fleet.state")
    found["fleet"] = model.advance_frame(fleet, LOG, **OPTIONS)[1][["a_est", "a_health"]]

    guess = {"tau": 700.0, "gain": 0.04, "room": 18.0}
    tank = ffm.fit(Y, TIMES, HEATER, transition=tanks.heat, params=guess)
    tank.save(folder / "tank")
    state = tank.init(1, tanks.PERIOD, health=True, bounds=(0, 100))
    state = tank.advance(state, Y[:SAVED_AT], inputs=HEATER[:SAVED_AT])[0]
    tank.save_state(state, folder / "tank.state")
    later = tank.advance(state, Y[SAVED_AT:300], inputs=HEATER[SAVED_AT:300])[1]
    found["tank"] = np.stack([later.value, later.upper, later.health], 1)
    np.savez_compressed(folder / "answers.npz", **found)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
