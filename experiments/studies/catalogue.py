"""Every method by name: those that need no equations are here, and a researcher's own."""

import dataclasses
import functools
import pkgutil
from collections.abc import Iterator

import jax
import numpy as np

import filterfm_jax as ffm
from experiments.studies import classical, learned, paper_model
from experiments.studies.method import Method, Ready, bare, on_readings, source_of
from experiments.studies.settings import Study
from filterfm_jax.filters.polynomial import fitted_trend
from filterfm_jax.interface.estimate import Estimate
from filterfm_jax.systems import benchmarks, corpus

ZERO_SHOT = ("raw", "trend", "autoregression", "streaming", "paper_oracle", "paper_causal")
"""The methods that can be prepared with "" for a system."""


def _trend(y: np.ndarray, _: np.ndarray) -> Estimate:
    return bare(fitted_trend(y.swapaxes(0, 1)).swapaxes(0, 1))


def _autoregression(y: np.ndarray, x: np.ndarray) -> Estimate:
    """Told each series' true noise level, which is read off the truth."""
    noise = (y - x).std(1, keepdims=True) + 1e-12
    return jax.tree.map(lambda z: z * noise, ffm.filters.autoregression(1.0).filter(y / noise))


def _finetuned(model: ffm.Model, study: Study, system: str) -> Ready | None:
    if system not in (study.learning.systems or study.systems):
        return None
    run = corpus.benchmark_runs(system, "train", study.learning.trajectories)
    steps = study.learning.steps or None
    tuned = ffm.finetune(model, run["observations"], run["states"], steps=steps)
    return Ready(lambda y, _: tuned.filter(y), {})


def _built_in(study: Study) -> Iterator[Method]:
    model = ffm.load(study.weights)
    yield Method("raw", "causal", "paper", None, on_readings(lambda y, _: bare(y)))
    yield Method("trend", "oracle", "tuned", None, on_readings(_trend))
    yield Method("autoregression", "oracle", "tuned", None, on_readings(_autoregression))
    shipped = on_readings(lambda y, _: model.filter(y))
    yield Method("streaming", "causal", "tuned", model.fingerprint, shipped)
    tuning = functools.partial(_finetuned, model, study)
    yield Method(
        "streaming_finetuned", "causal", "tuned", [model.fingerprint, study.learning], tuning
    )
    for family in (paper_model, classical, learned):
        yield from family.methods(study)


def _own(name: str) -> Method:
    """`factory(system)` returns anything with a causal `filter(y)`, or None."""
    factory = pkgutil.resolve_name(name)

    def prepare(system: str) -> Ready | None:
        built = factory(benchmarks.get(system) if system else None)
        return built and Ready(lambda y, _: built.filter(y), {})

    return Method(name, "causal", "tuned", source_of(name), prepare)


def chosen(study: Study) -> list[Method]:
    """The study's methods. Each remembers the last system that it was prepared for."""
    known = {method.name: method for method in _built_in(study)}
    names = dict.fromkeys([*paper_model.METHODS, *known])
    for name in study.methods:
        if name not in known and ":" not in name:
            raise ValueError(f"There is no method {name!r}; choose from {', '.join(names)}.")
    methods = (known.get(name) or _own(name) for name in study.methods)
    return [dataclasses.replace(m, prepare=functools.lru_cache(1)(m.prepare)) for m in methods]
