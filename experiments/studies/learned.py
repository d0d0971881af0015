"""The learned baselines as methods: trained per system, with choices made on validation."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import cast

import jax
import numpy as np

from experiments.studies import runs
from experiments.studies.ledger import Cell
from experiments.studies.method import Method, Ready, bare
from experiments.studies.settings import Learning, Study
from filterfm_jax.evaluation.metrics import rmse
from filterfm_jax.interface.estimate import Estimate
from filterfm_jax.research.baselines import kalmannet
from filterfm_jax.research.baselines.base import LearnedFilter
from filterfm_jax.research.baselines.config import TABLE_2, BaselineConfig, recipe
from filterfm_jax.research.training.baseline_task import BaselineTask
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.systems import benchmarks, corpus

_PROCESS_SHARES = (1e-5, 1e-4, 1e-3, 1e-2)


def training_config(name: str, systems: tuple[str, ...], learning: Learning) -> TrainConfig:
    """Table 2's settings, but for what `learning` changes."""
    table = recipe(name, len(benchmarks.get(systems[0]).initial_mean))
    backbone = learning.backbone if name == "llmfilter" else ""
    return TrainConfig(
        preset="baseline",
        model=BaselineConfig(name=name, width_share=learning.width_share, backbone=backbone),
        data=corpus.CorpusSize(systems=systems, benchmark_train=learning.trajectories),
        batch_size=learning.batch_size or table.batch_size,
        epochs=table.epochs,
        steps=learning.steps,
        max_seconds=learning.max_seconds,
        learning_rate=table.learning_rate,
        final_learning_rate=table.learning_rate if name == "fmukf" else 0.0,
        patience=10,
    )


def _trained(name: str, study: Study, system: str) -> tuple[LearnedFilter, Cell] | None:
    learning, model = study.learning, benchmarks.get(system).model
    chosen = learning.systems or study.systems
    if system not in chosen or (name == "kalmannet" and kalmannet.too_wide(model)):
        return None
    alike = [s for s in chosen if benchmarks.get(s).model.num_states == model.num_states]
    config = training_config(name, tuple(alike) if name == "fmukf" else (system,), learning)
    if study.untrained:
        task = BaselineTask(config, config.model, config.data)  # type: ignore[arg-type]
        params = {**task.init_params(jax.random.key(0)), **task.frozen_params}
        return _for_system(LearnedFilter(task.module, params), system), {}

    finished = {}
    for rate in learning.learning_rates or (config.learning_rate,):
        final = rate if config.final_learning_rate and not learning.learning_rates else 0.0
        try:
            finished[rate] = runs.trained(
                dataclasses.replace(config, learning_rate=rate, final_learning_rate=final)
            )
        except FloatingPointError:
            continue
    if not finished:
        raise FloatingPointError("Training diverged at every learning rate.")
    rate = min(finished, key=lambda rate: finished[rate].progress.best_score or 0)
    task = cast(BaselineTask, finished[rate].task)
    notes = {"learning_rate": rate, **finished[rate].budget}
    found = _for_system(task.load(finished[rate].model), system)
    if name == "fmukf":
        found, notes["process_share"] = _best_process_share(found, system, study)
    return found, notes


def _for_system(found: LearnedFilter, system: str) -> LearnedFilter:
    """A pooled predictor is run with each system's own sensor, noise and start."""
    setting = dataclasses.replace(found.module.setting, system=benchmarks.get(system))
    return LearnedFilter(found.module.clone(setting=setting), found.params)


def _best_process_share(
    found: LearnedFilter, system: str, study: Study
) -> tuple[LearnedFilter, float]:
    run = corpus.benchmark_runs(system, "validation", study.tuning_trajectories)
    options = [
        (LearnedFilter(found.module.clone(process_share=share), found.params), share)
        for share in _PROCESS_SHARES
    ]
    errors = [rmse(each.filter(run["observations"]).value, run["states"]) for each, _ in options]
    return options[np.nan_to_num(errors, nan=np.inf).argmin()]


def _causal(name: str, study: Study, system: str) -> Ready | None:
    found = _trained(name, study, system)
    return found and Ready(lambda y, _: found[0].filter(y), found[1])


def _by_windows(study: Study, system: str) -> Ready | None:
    """LLMFilter as the paper runs it: each window of 40 steps at once."""
    if (found := _trained("llmfilter", study, system)) is None:
        return None
    module, params = found[0].module, found[0].params
    apply = jax.jit(jax.vmap(functools.partial(module.apply, method="window"), (None, 0)))

    def estimate(y: np.ndarray, _: np.ndarray) -> Estimate:
        windows = y.reshape(-1, module.setting.config.window, y.shape[2])
        return bare(np.reshape(apply({"params": params}, windows), (*y.shape[:2], -1)))

    return Ready(estimate, found[1])


def methods(study: Study) -> Iterator[Method]:
    learning = study.learning
    setting = "tuned" if learning.learning_rates else "paper"
    settings = [learning, learning.systems or study.systems, study.untrained]
    for name in TABLE_2:
        own = [*settings, name == "fmukf" and study.tuning_trajectories]
        yield Method(name, "causal", setting, own, functools.partial(_causal, name, study))
    prepare = functools.partial(_by_windows, study)
    yield Method("llmfilter_windows", "oracle", setting, settings, prepare)
