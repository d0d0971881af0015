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
_FIRST_CALL = (
    "import numpy as np, filterfm_jax as ffm; "
    "ffm.load({}, backend='jax').filter(np.random.default_rng(0).standard_normal((200, 6)))"
)
_FIRST_JIT = (
    "import jax, numpy as np, filterfm_jax as ffm; "
    "jax.block_until_ready(jax.jit(ffm.load().filter)(np.ones((200, 6))))"
)


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape)


def streaming(model: ffm.Model) -> Iterator[Row]:
    rows, peer = _noise(_STEPS, 6), KalmanFilter(dim_x=12, dim_z=6)
    full = model.advance(model.init(6), _noise(5000, 6))[0]
    peer.F, peer.H = np.eye(12) + np.eye(12, k=6), np.eye(6, 12)

    def ours() -> None:
        state = full
        for row in rows:
            state, _ = model.step(state, row)  # A bare step reads its result back to NumPy.

    def theirs() -> None:
        for row in rows:
            peer.predict()
            peer.update(row)

    step, kalman = (1e6 * x / _STEPS for x in seconds(ours, theirs, repeats=5))
    yield Row("step / filterpy", f"{step:.0f} us against {kalman:.0f} us", step / kalman, most=2)


def against_enkf(model: ffm.Model) -> Iterator[Row]:
    system = ffm.systems.get("lorenz96")
    y = np.asarray(system.simulate(jax.random.key(0)).observations)
    enkf = ffm.filters.enkf(system.model)
    ours, theirs = seconds(lambda: model.filter(y), lambda: enkf.filter(y))
    detail = f"{theirs:.2f} s against {ours:.2f} s"
    yield Row("EnKF / filter, 20 Lorenz96 runs", detail, theirs / ours, least=35)


def scaling(model: ffm.Model) -> Iterator[Row]:
    inputs = _noise(2000, 8), _noise(20_000, 8), _noise(400, 1000)
    short, long, wide = seconds(*(functools.partial(model.filter, y) for y in inputs))
    yield Row("20,000 / 2,000 steps", f"{long:.2f} s against {short:.2f} s", long / short, most=12)
    many, few = 1e6 * wide / inputs[2].size, 1e6 * long / inputs[1].size
    detail = f"{many:.1f} us against {few:.1f} us"
    yield Row("1,000 / 8 channels, per value", detail, many / few, most=2)
    y, first = _noise(100_000), ffm.load("v1")
    ours, theirs = seconds(lambda: model.filter(y), lambda: first.filter(y))
    detail = f"{1e6 * ours / y.size:.1f} us against {1e6 * theirs / y.size:.1f} us"
    yield Row("one channel, values a second / v1's", detail, theirs / ours, least=3)
    y, second = _noise(5000, 6), ffm.load("v2")
    calls = (
        functools.partial(x.filter, y, same=same)
        for x, same in ((model, []), (second, []), (model, [(0, 1)]))
    )
    ours, theirs, fused = (1e6 * x / len(y) for x in seconds(*calls, repeats=5))
    yield Row(
        "6 channels / v2's", f"{ours:.1f} us a row against {theirs:.1f}", ours / theirs, most=1
    )
    yield Row("the same with two fused / without", f"{fused:.1f} us a row", fused / ours, most=2)


def under_jit(model: ffm.Model) -> Iterator[Row]:
    y, traced = _noise(5000, 6), jax.jit(model.filter)
    ours, bare = seconds(lambda: traced(y), lambda: model.filter(y), repeats=5)
    yield Row("jitted filter / bare", f"{ours:.3f} s against {bare:.3f} s", ours / bare, most=1.3)
    full, scanned = (
        model.advance(model.init(6), y)[0],
        jax.jit(functools.partial(jax.lax.scan, model.step)),
    )

    def stepped() -> None:
        state = full
        for row in y[:_STEPS]:
            state, _ = model.step(state, row)

    ours, bare = (
        1e6 * x / _STEPS for x in seconds(lambda: scanned(full, y[:_STEPS]), stepped, repeats=5)
    )
    yield Row("step in scan / bare", f"{ours:.0f} us against {bare:.0f} us", ours / bare, most=1.3)
    programs = _FIRST_JIT, "import pandas"
    runs = (functools.partial(subprocess.check_call, [sys.executable, "-c", x]) for x in programs)
    ours, bare = seconds(*runs)
    yield Row(
        "a new process's first jitted filter / import pandas",
        f"{ours:.2f} s against {bare:.2f} s",
        ours / bare,
        most=3,
    )


def memory() -> Iterator[Row]:
    peak = "; print(next(x for x in open('/proc/self/status') if x.startswith('VmHWM')).split()[1])"
    printed = subprocess.check_output([sys.executable, "-c", _FILTER_ROWS.format(10**6) + peak])
    yield Row("1,000,000 x 8, peak GB", "the whole process", int(printed) * 1024 / 1e9, most=1)


def cold_start() -> Iterator[Row]:
    """New processes, each with an empty cache."""

    def run(*arguments: str) -> None:
        with tempfile.TemporaryDirectory() as cache:
            settings = {**os.environ, "FILTERFM_CACHE": cache}
            subprocess.run(
                [sys.executable, *arguments], check=True, capture_output=True, env=settings
            )

    with tempfile.TemporaryDirectory() as folder:
        command, noisy = ("-m", "filterfm_jax.cli"), f"{folder}/noisy.csv"
        run(*command, "example", "-o", noisy)
        ours, bare = seconds(
            lambda: run(*command, "filter", noisy), lambda: run("-c", "import pandas")
        )
    yield Row(
        "the command / import pandas", f"{ours:.2f} s against {bare:.2f} s", ours / bare, most=4
    )
    programs = [_FIRST_CALL.format(name) for name in (None, '"v1"')]
    ours, theirs = seconds(*(functools.partial(run, "-c", x) for x in programs), repeats=1)
    yield Row(
        "JAX's first call / v1's", f"{ours:.0f} s against {theirs:.0f} s", ours / theirs, most=1
    )
