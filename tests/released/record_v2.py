"""The pinned calls of `v2` and `v3`. Run as `python record_v2.py FOLDER`, it wrote `format4/`.

The files there and in `v2/`, whose states have format 3, stand for what users have stored. If a
test on them fails, write a migration.
"""

import sys
from pathlib import Path

import calls
import numpy as np

import filterfm_jax as ffm

FIELDS = (*calls.FIELDS, "acceleration", "noise")
CALLS = "memory", "filter1", "filter2", "filter20", "options", "forecast", "outliers kept", "fused"
SAVED_AT, LAST = 600, 640
SOURCES = {"v2": "v2", "v3": "v3", "adapted": Path(__file__).with_name("v2") / "adapted"}


def stacked(estimate):
    return np.concatenate([getattr(estimate, name) for name in FIELDS], axis=-1)


def spring(rows):
    """The place and speed of a hardening spring in unit noise, and the force that drives it."""
    rng = np.random.default_rng(0)
    force = rng.standard_normal(rows).repeat(6)[:rows]
    place, speed, states = 0.0, 0.0, []
    for push in force:
        for _ in range(10):
            speed += 0.02 * (push - place - 0.5 * place**3 - 0.1 * speed)
            place += 0.02 * speed
        states.append((place, speed))
    return 4 * np.array(states) + rng.standard_normal((rows, 2)), force[:, None]


def recurring(rows):
    """An odd shape with a brief peak, every 130 rows: only the long memory can foresee it."""
    rng = np.random.default_rng(0)
    shape = np.convolve(rng.standard_normal(134), np.ones(5), "valid") + 25 * (np.arange(130) == 9)
    return np.resize(shape, rows)[:, None] + rng.standard_normal((rows, 1))


def answer(model, call):
    if call == "memory":
        return stacked(model.filter(recurring(1200)))[-200:]
    y, times = calls.recording(int(call.removeprefix("filter")) if "filter" in call else 3)
    if call in ("options", "forecast"):
        return calls.answer(model, call, 3)
    told = {"outliers kept": {"keep_outliers": True}, "fused": {"same": [(0, 1)]}}.get(call, {})
    return stacked(model.filter(y, times=times, **told))


def resumed(model, path):
    y, force = (x[SAVED_AT:] for x in spring(LAST))
    return stacked(model.advance(model.load_state(path), y, inputs=force)[1])


def record(folder):
    (y, force), found = spring(LAST), {call: answer(ffm.load("v2"), call) for call in CALLS}
    found |= {f"v3 {call}": answer(ffm.load("v3"), call) for call in CALLS}
    for name, source in SOURCES.items():
        model = ffm.load(source)
        state = model.advance(model.init(2, num_inputs=1), y[:SAVED_AT], inputs=force[:SAVED_AT])[0]
        model.save_state(state, folder / f"{name}.state")
        found[name] = stacked(model.filter(y, inputs=force))[SAVED_AT:]
    np.savez_compressed(folder / "answers.npz", **{k: np.float32(x) for k, x in found.items()})


if __name__ == "__main__":
    record(Path(sys.argv[1]))
