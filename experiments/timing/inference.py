"""How fast, and in how much memory, the shipped model filters."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import jax
import numpy as np
from filterpy.kalman import KalmanFilter

import filterfm_jax as ffm
from experiments.timing.stopwatch import Row, seconds

_STEPS = 1000
_FILTER_ROWS = (
    "import numpy as np, filterfm_jax as ffm; "
    "ffm.load().filter(np.random.default_rng(0).standard_normal(({}, 8)))"
)


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape)


def streaming(model: ffm.Model) -> Iterator[Row]:
    rows, peer, blank = _noise(_STEPS, 6), KalmanFilter(dim_x=12, dim_z=6), model.init(6)
    peer.F, peer.H = np.eye(12) + np.eye(12, k=6), np.eye(6, 12)

    def ours() -> None:
        state = blank
        for row in rows:
            state, _ = model.step(state, row)  # A bare step reads its result back to NumPy.

    def theirs() -> None:
        for row in rows:
            peer.predict()
            peer.update(row)

    step, kalman = (1e6 * x / _STEPS for x in seconds(ours, theirs, repeats=5))
    yield Row("step / filterpy", f"{step:.0f} us against {kalman:.0f} us", step / kalman, most=12)


def against_enkf(model: ffm.Model) -> Iterator[Row]:
    system = ffm.systems.get("lorenz96")
    y = np.asarray(system.simulate(jax.random.key(0)).observations)
    enkf = ffm.filters.enkf(system.model)
    ours, theirs = seconds(lambda: model.filter(y), lambda: enkf.filter(y))
    detail = f"{theirs:.2f} s against {ours:.2f} s"
    yield Row("EnKF / filter, 20 Lorenz96 runs", detail, theirs / ours, least=10)


def scaling(model: ffm.Model) -> Iterator[Row]:
    inputs = _noise(2000, 8), _noise(20_000, 8), _noise(400, 1000)
    short, long, wide = seconds(*(functools.partial(model.filter, y) for y in inputs))
    yield Row("20,000 / 2,000 steps", f"{long:.2f} s against {short:.2f} s", long / short, most=12)
    many, few = 1e6 * wide / inputs[2].size, 1e6 * long / inputs[1].size
    detail = f"{many:.1f} us against {few:.1f} us"
    yield Row("1,000 / 8 channels, per value", detail, many / few, most=2)


def memory() -> Iterator[Row]:
    peak = "; print(next(x for x in open('/proc/self/status') if x.startswith('VmHWM')).split()[1])"
    printed = subprocess.check_output([sys.executable, "-c", _FILTER_ROWS.format(10**6) + peak])
    yield Row("1,000,000 x 8, peak GB", "the whole process", int(printed) * 1024 / 1e9, most=1.5)


def cold_start() -> Iterator[Row]:
    addition = "import jax; jax.jit(lambda x: x + 1)(1.0).block_until_ready()"
    with tempfile.TemporaryDirectory() as cache:
        warm = {
            "JAX_COMPILATION_CACHE_DIR": cache,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        run = functools.partial(subprocess.check_call, env={**os.environ, **warm})
        programs = _FILTER_ROWS.format(1000), addition
        ours, bare = seconds(*(functools.partial(run, [sys.executable, "-c", p]) for p in programs))
    yield Row("new process / bare JAX", f"{ours:.2f} s against {bare:.2f} s", ours / bare, most=4)
