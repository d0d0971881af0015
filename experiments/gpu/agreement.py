"""Whether each filter gives its CPU answer on the default device: bare, jitted and exported."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np

import filterfm_jax as ffm
from experiments.gpu.settings import GpuStudy
from experiments.studies import paper_model
from experiments.studies.ledger import Cell
from filterfm_jax.interface.contract import Filter
from filterfm_jax.paper import network as paper
from filterfm_jax.systems import benchmarks, corpus

TOLERANCE = 0.01
"""In noise deviations. Full float32 stays far below it."""
_ROWS = 40


def _filters(study: GpuStudy) -> dict[str, Callable[[], Filter]]:
    """Each is built anew on each device. The paper's model has seeded, untrained weights."""
    network = dataclasses.replace(paper_model.network_of(study.train), normalisation="running")
    params = jax.device_get(paper.init_params(network, jax.random.key(0)))
    equations = benchmarks.get(study.checked_system).model
    return {
        "streaming model": lambda: ffm.load(backend="jax"),
        "paper's model": lambda: ffm.Model(jax.device_put(params), network, "untrained"),
        "EKF": lambda: ffm.filters.ekf(equations),
        "EnKF": lambda: ffm.filters.enkf(equations, study.members),
    }


def _bare(subject: Filter, y: np.ndarray) -> np.ndarray:
    return np.asarray(subject.filter(y).value)


def _jitted(subject: Filter, y: np.ndarray) -> np.ndarray:
    return np.asarray(jax.jit(subject.filter)(y).value)


def _exported(subject: Filter, y: np.ndarray) -> np.ndarray:
    if not isinstance(subject, ffm.Model):
        return np.asarray(jax.export.export(jax.jit(subject.filter))(y).call(y).value)
    step, unknown, found = subject.export(y.shape[1]), np.full_like(y[0], np.nan), []
    state, call = np.zeros(step.in_avals[0].shape, np.float32), jax.jit(step.call)
    for row in y:
        state, estimate = call(state, row, np.float32(np.nan), unknown)
        found.append(estimate["value"])
    return np.array(found)


WAYS = {"bare": _bare, "jitted": _jitted, "exported": _exported}


def measure(study: GpuStudy) -> Cell:
    """The largest differences, in noise deviations. Threads let the compilations overlap."""
    rows = min(_ROWS, paper_model.network_of(study.train).window)
    y = np.array(corpus.benchmark_runs(study.checked_system, "validation", 2)["observations"])
    y, noise = y[0, :rows], benchmarks.get(study.checked_system).noise_var ** 0.5

    def answer(build: Callable[[], Filter], way: str, device: jax.Device) -> np.ndarray:
        with jax.default_device(device):
            return WAYS[way](build(), y)

    cpu, found = jax.devices("cpu")[0], {}
    with ThreadPoolExecutor() as pool:

        def submit(build: Callable[[], Filter], way: str, device: jax.Device) -> Future:
            return pool.submit(answer, build, way, device)

        jobs = {
            name: (submit(build, "bare", cpu), [submit(build, w, jax.devices()[0]) for w in WAYS])
            for name, build in _filters(study).items()
        }
        for name, (reference, others) in jobs.items():
            misses = [float(np.abs(x.result() - reference.result()).max() / noise) for x in others]
            agrees = all(miss <= TOLERANCE for miss in misses)
            found[name] = {**dict(zip(WAYS, misses, strict=True)), "agrees": agrees}
    return {"filters": found}
