"""The paper's model on each kind of statistics. Only experiments may show it the truth."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from experiments.studies import runs
from experiments.studies.ledger import Cell
from experiments.studies.method import Estimator, Method, Ready, on_readings
from experiments.studies.settings import TRAIN, Study
from filterfm_jax import paper
from filterfm_jax.interface.contract import Params
from filterfm_jax.model.storage import read_model
from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.research.training import workdir
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.store.settings import replaced
from filterfm_jax.systems import benchmarks, corpus, sources

METHODS = {"paper_oracle": "oracle", "paper_causal": "running", "paper_fixed": "fixed"}
"""Each one's kind of statistics."""
_SIMULATED = 200


class Checkpoint(NamedTuple):
    network: PaperConfig
    params: Params
    notes: Cell


class Chosen(NamedTuple):
    """Weights that are opened, or trained, only when a cell needs them."""

    setting: str
    settings: object
    opened: Callable[[], Checkpoint]


def changed(config: TrainConfig, **model: object) -> TrainConfig:
    return dataclasses.replace(config, model=replaced(config.model, model))


def network_of(config: TrainConfig) -> PaperConfig:
    if not isinstance(config.model, PaperConfig):
        raise ValueError(f"This experiment needs the paper's model, not {config.preset!r}.")
    return config.model


def labels(config: TrainConfig) -> dict[str, str]:
    """The setting is the paper's only with its optimiser, and with no limit on time."""
    protocol = "oracle" if network_of(config).normalisation == "oracle" else "causal"
    as_published = config.optimizer == "adamw" and not config.max_seconds
    return {"protocol": protocol, "setting": "paper" if as_published else "tuned"}


def _checkpoint(network: PaperConfig, params: Params, notes: Cell) -> Checkpoint:
    size = sum(leaf.size for leaf in jax.tree.leaves(params))
    return Checkpoint(network, jax.device_put(params), {**notes, "parameters": size})


def trained(config: TrainConfig, untrained: bool = False) -> Checkpoint:
    network = network_of(config)
    if untrained:
        return _checkpoint(network, paper.init_params(network, jax.random.key(0)), {})
    run = runs.trained(config)
    return _checkpoint(network, read_model(run.model).params, run.budget)


def chosen(study: Study, kind: str) -> Chosen | None:
    """The study's weights for that kind of statistics, or None if they were not trained on it."""
    if study.checkpoint == TRAIN:
        if kind == "fixed":
            return None
        config = changed(study.paper, normalisation=kind)
        opened = functools.cache(lambda: trained(config, study.untrained))
        return Chosen(
            labels(config)["setting"], [workdir.identity(config), study.untrained], opened
        )
    stored = read_model(study.checkpoint or ("paper-oracle" if kind == "oracle" else "paper"))
    if not isinstance(network := stored.config, PaperConfig):
        raise ValueError(f"checkpoint must be the paper's model, but {study.checkpoint} is not.")
    if network.normalisation != kind and (network.normalisation != "mixed" or kind == "oracle"):
        return None
    notes = {"checkpoint": stored.fingerprint}
    return Chosen("tuned", notes, lambda: _checkpoint(network, stored.params, notes))


def estimator(network: PaperConfig, params: Params, **fixed: np.ndarray) -> Estimator:
    """Only an oracle's weights are shown the truth."""
    if network.normalisation == "oracle":
        return lambda y, x: paper.filter(
            network, params, y, state_mean=x.mean(1), state_std=x.std(1)
        )
    return lambda y, _: paper.filter(network, params, y, **fixed)


def _statistics(network: PaperConfig, system: str) -> dict[str, np.ndarray] | None:
    """A simulator's. On a benchmark only the state's are given, even behind the cubic sensor."""
    model = benchmarks.get(system).model
    if network.state_mean:
        learned = len(network.reading_mean), len(network.state_mean)
        return {} if learned == (model.num_channels, model.num_states) else None
    run = corpus.benchmark_runs(system, "train", _SIMULATED)
    found = dict(zip(("state_mean", "state_std"), sources.moments(run["states"]), strict=True))
    if system not in benchmarks.names():
        found["reading_mean"], found["reading_std"] = sources.moments(run["observations"])
    return found


def _prepare(weights: Chosen | None, kind: str, system: str) -> Ready | None:
    if weights is None or (kind == "fixed" and not system):
        return None
    model = benchmarks.get(system).model if system else None
    if kind == "running" and model and model.num_states != model.num_channels:
        return None
    network, params, notes = weights.opened()
    if (fixed := _statistics(network, system) if kind == "fixed" else {}) is None:
        return None
    estimate = estimator(network, params, **fixed)
    if kind != "running":
        return Ready(estimate, notes)
    ready = on_readings(estimate)(system)
    return ready and ready._replace(notes=notes)


def methods(study: Study) -> Iterator[Method]:
    for name, kind in METHODS.items():
        if name in study.methods:
            weights, protocol = chosen(study, kind), "oracle" if kind == "oracle" else "causal"
            setting, settings = weights[:2] if weights else ("tuned", None)
            settings = [settings, "on readings"] if kind == "running" else settings
            prepare = functools.partial(_prepare, weights, kind)
            yield Method(name, protocol, setting, settings, prepare)
