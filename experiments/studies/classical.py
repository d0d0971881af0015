"""The filters that know the equations, as the paper runs them and as a careful user would."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np

from experiments.studies.method import Method, Ready
from experiments.studies.settings import Study
from filterfm_jax import filters
from filterfm_jax.evaluation.metrics import rmse
from filterfm_jax.interface.contract import Filter, StateSpaceModel
from filterfm_jax.systems import benchmarks, corpus

_INFLATION = (1.0, 1.01, 1.04)
_THRESHOLDS = (3.0, 10.0, 100.0)  # Large process noise takes sound innovations past 10.
_ROBUST: dict[str, tuple[float, ...]] = {"inflation": _INFLATION[:2], "threshold": _THRESHOLDS}
_GRIDS: dict[str, dict[str, tuple[float, ...]]] = {
    "ekf": {},
    "ukf": {},
    "enkf": {"inflation": _INFLATION},
    "enkfi": _ROBUST,
    "enkfs": _ROBUST,
    "hubenkf": _ROBUST,
    "sqrt_enkf": {"inflation": _INFLATION, "radius": (np.inf, 8.0)},
    "particle": {"jitter": (0.0, 0.05, 0.15, 0.3, 0.6)},
}


def _build(name: str, model: StateSpaceModel, members: int, **options: float) -> Filter:
    if name in ("ekf", "ukf"):
        return getattr(filters, name)(model)
    if name == "sqrt_enkf":
        members = max(members // 10, 2)  # Its purpose is to manage with a small ensemble.
        states, channels = np.arange(model.num_states), np.arange(model.num_channels)
        apart = np.abs(states[:, None] - channels * len(states) / len(channels))
        apart = np.minimum(apart, len(states) - apart)
        options["localisation"] = np.exp(-0.5 * (apart / options.pop("radius", np.inf)) ** 2)
    return getattr(filters, name)(model, members, **options)


def _as_in_the_paper(name: str, members: int, system: str) -> Ready:
    """The three filters that the paper lacks get only its start, N(0, I)."""
    model, options = benchmarks.get(system).model, {"paper": True}
    if name in ("ekf", "ukf", "sqrt_enkf"):
        eye, options = np.eye(model.num_states), {}
        model = dataclasses.replace(model, initial_mean=0 * eye[0], initial_cov=eye)
    built = _build(name, model, members, **options)
    return Ready(lambda y, _: built.filter(y), {})


def _tuned(name: str, members: int, trajectories: int, system: str) -> Ready:
    model, grid = benchmarks.get(system).model, _GRIDS[name]
    choices = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]

    def error(options: dict[str, float]) -> float:
        run = corpus.benchmark_runs(system, "validation", trajectories)
        value = _build(name, model, members, **options).filter(run["observations"]).value
        return float(np.nan_to_num(rmse(value, run["states"]), nan=np.inf))

    best = min(choices, key=error) if grid else {}
    built = _build(name, model, members, **best)
    return Ready(lambda y, _: built.filter(y), {"chosen": best})


def methods(study: Study) -> Iterator[Method]:
    members, count = study.members, study.tuning_trajectories
    for name, grid in _GRIDS.items():
        tuned = functools.partial(_tuned, name, members, count)
        yield Method(name, "causal", "tuned", [members, count, grid], tuned)
        plain = functools.partial(_as_in_the_paper, name, members)
        yield Method(f"{name}_paper", "causal", "paper", members, plain)
