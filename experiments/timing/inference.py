"""How fast, and in how much memory, the shipped models filter."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
from filterpy.kalman import KalmanFilter
from threadpoolctl import threadpool_limits

import filterfm_jax as ffm
from experiments.timing.stopwatch import Row, seconds
from filterfm_jax.model.live import Stream

_STEPS = 1000
_FILTER_ROWS = (
    "import numpy as np, filterfm_jax as ffm; "
    "ffm.load().filter(np.random.default_rng(0).standard_normal(({}, 8)))"
)
_FULL_MEMORY = 4200  # In rows. A step costs most from then on.
_FACE_MESH = 1434  # 478 points in three dimensions.
_FRAME_MS = 33  # At 30 frames a second.
_COMPILING = """
import sys, time, jax, numpy as np, filterfm_jax as ffm
model, y, start = ffm.load(sys.argv[1]), np.ones((200, 6), np.float32), time.perf_counter()
if sys.argv[2] == "a gradient":
    jax.jit(jax.grad(lambda y: model.filter(y).value.sum())).lower(y).compile()
else:
    step = model.export(6)
    jax.jit(step.call).lower(*step.in_avals).compile()
print(time.perf_counter() - start)
"""
_FIRST_JIT = (
    "import jax, numpy as np, filterfm_jax as ffm; "
    "jax.block_until_ready(jax.jit(ffm.load().filter)(np.ones((200, 6))))"
)


class Targets(NamedTuple):
    over_filterpy: float
    speed_up: float
    compile_seconds: float


Models = Mapping[str, ffm.Model]
"""By the names that load them."""


def _targets(model: ffm.Model) -> Targets:
    return Targets(0.5, 100, 15) if "micro" in model.kinds else Targets(1, 30, 30)


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape)


def streaming(models: Models) -> Iterator[Row]:
    """Six channels. The peer is a Kalman filter of their levels and velocities."""
    rows, peer = _noise(_STEPS, 6), KalmanFilter(dim_x=12, dim_z=6)
    peer.F, peer.H = np.eye(12) + np.eye(12, k=6), np.eye(6, 12)

    def ours(stream: Stream) -> None:
        for row in rows:
            stream.step(row)

    def theirs() -> None:
        for row in rows:
            peer.predict()
            peer.update(row)

    for name, model in models.items():
        stream = model.stream(6)
        stream.advance(_noise(_FULL_MEMORY, 6))
        taken = seconds(functools.partial(ours, stream), theirs, repeats=9)
        step, kalman = (1e6 * x / _STEPS for x in taken)
        detail, most = f"{step:.1f} us against {kalman:.1f} us", _targets(model).over_filterpy
        yield Row(f"{name}: stream.step / filterpy", detail, step / kalman, most=most)


def frames(models: Models) -> Iterator[Row]:
    """Some frames cost more than others, since costly work is done once in a patch of rows."""
    for name, model in models.items():
        stream, rng, taken = model.stream(_FACE_MESH), np.random.default_rng(0), []
        for _ in range(_FULL_MEMORY // 100):
            stream.advance(rng.standard_normal((100, _FACE_MESH)))
        for row in rng.standard_normal((160, _FACE_MESH)):
            start = time.perf_counter()
            stream.step(row)
            taken.append(1e3 * (time.perf_counter() - start))
        detail = f"median {np.median(taken):.1f} ms, slowest {max(taken):.1f} ms"
        measure = f"{name}: a frame of {_FACE_MESH:,} channels, mean ms"
        yield Row(measure, detail, float(np.mean(taken)), most=_FRAME_MS)


def against_enkf(models: Models) -> Iterator[Row]:
    system = ffm.systems.get("lorenz96")
    y = np.asarray(system.simulate(jax.random.key(0)).observations)
    filters: list[Callable] = [ffm.filters.enkf(system.model).filter]
    filters += [model.filter for model in models.values()]
    with threadpool_limits(1, "blas"):  # More threads slow the ensemble filter's small solves.
        theirs, *taken = seconds(*(functools.partial(x, y) for x in filters))
    for (name, model), ours in zip(models.items(), taken, strict=True):
        detail, least = f"{theirs:.2f} s against {ours:.3f} s", _targets(model).speed_up
        yield Row(f"{name}: EnKF / filter, 20 Lorenz96 runs", detail, theirs / ours, least=least)


def compiling(models: Models) -> Iterator[Row]:
    """Tracing and compiling for six channels, each in a new process with no cache."""
    settings = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    for (name, model), what in itertools.product(models.items(), ("a gradient", "an export")):
        taken = subprocess.check_output(
            [sys.executable, "-c", _COMPILING, name, what], env=settings
        )
        most = _targets(model).compile_seconds
        yield Row(f"{name}: seconds to compile {what}", "6 channels", float(taken), most=most)


def scaling(model: ffm.Model) -> Iterator[Row]:
    inputs = _noise(2000, 8), _noise(20_000, 8), _noise(400, 1000)
    short, long, wide = seconds(*(functools.partial(model.filter, y) for y in inputs))
    yield Row("20,000 / 2,000 steps", f"{long:.2f} s against {short:.2f} s", long / short, most=12)
    many, few = 1e6 * wide / inputs[2].size, 1e6 * long / inputs[1].size
    detail = f"{many:.1f} us against {few:.1f} us"
    yield Row("1,000 / 8 channels, per value", detail, many / few, most=2)
    y = _noise(5000, 6)
    calls = (functools.partial(model.filter, y, same=same) for same in ([], [(0, 1)]))
    ours, fused = (1e6 * x / len(y) for x in seconds(*calls, repeats=5))
    yield Row(
        "6 channels with two fused / without",
        f"{fused:.1f} us a row against {ours:.1f}",
        fused / ours,
        most=2,
    )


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
