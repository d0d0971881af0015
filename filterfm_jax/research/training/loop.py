"""The training loop: update, log, validate, export the best, checkpoint, and resume."""

import contextlib
import dataclasses
import itertools
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

from filterfm_jax.interface.contract import Params
from filterfm_jax.process.progress import progress_bar
from filterfm_jax.research.training import pipeline, plan, reservoir
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.core_task import CoreTask
from filterfm_jax.research.training.step import (
    Trainer,
    TrainState,
    learning_rate,
    make_optimizer,
    shapes_of,
)
from filterfm_jax.research.training.task import Batch, Task
from filterfm_jax.research.training.workdir import Progress, Workdir

_log = logging.getLogger(__name__)
_PREVIEW = 100  # So many batches hold nearly every shape that a run will meet.


def train(
    config: TrainConfig,
    task: Task,
    folder: Path,
    trainer: Trainer | None = None,
    deadline: float = math.inf,
) -> Progress:
    """Runs or resumes `config`, already fitted to the devices, until it ends or is told to stop.

    `trainer` may be one that has already compiled. `deadline` is on the monotonic clock.
    """
    if config.max_seconds and jax.process_count() > 1:
        raise ValueError("max_seconds needs a single process, since each has its own clock.")
    trainer = trainer or Trainer(task, make_optimizer(config), config.accumulation)
    workdir = Workdir(folder, config)
    state, progress = _start(config, trainer, workdir)
    if finished(config, task, progress):
        _log.info("This run is complete; its model is in %s.", workdir.folder / "model")
        return progress
    _log.info(
        "Training on %d device(s) in %d process(es).", jax.device_count(), jax.process_count()
    )
    task.prepare()
    workdir.rewind_log(progress.step)

    meter = _Meter(progress.seconds)
    compiled: set[object] = set()
    with (
        _stop_requests() as stop,
        _batches(config, trainer, progress.step, lambda: state.params) as batches,
        progress_bar(
            total=task.total_steps,
            initial=progress.step,
            unit="step",
            smoothing=0.02,
            disable=not workdir.leader,
        ) as bar,
    ):
        while not finished(config, task, progress):
            began = time.monotonic()
            with meter.waiting():
                batch = trainer.place(next(batches))
            due = stop.is_set() or began > deadline
            flags = trainer.place(np.full(jax.local_device_count(), due))
            rate = learning_rate(config, progress.step, task.total_steps, progress.stepping_seconds)
            state, metrics = trainer.update(state, trainer.frozen, batch, rate, flags)
            metrics = jax.device_get(metrics)
            stopping = metrics.pop("stop")
            meter.add(metrics)
            step, shape = progress.step + 1, shapes_of(batch)
            stepping = progress.stepping_seconds + (shape in compiled) * (time.monotonic() - began)
            compiled.add(shape)
            progress = dataclasses.replace(
                progress, step=step, seconds=meter.seconds(), stepping_seconds=stepping
            )
            bar.update()

            in_a_row = int(state.skipped_in_a_row)
            last, broken = finished(config, task, progress), in_a_row >= config.max_skipped
            if step % config.log_every == 0 or last or broken:
                record = {"step": step, **meter.flush(), "skipped": int(state.skipped)}
                workdir.log(record)
                bar.set_postfix(loss=f"{record['loss']:.4f}", refresh=False)
            if broken:
                raise FloatingPointError(
                    f"The loss was not finite for {config.max_skipped} steps in a row, up to step "
                    f"{step}. The last good checkpoint is intact; try a lower learning_rate."
                )
            if step % task.validate_every == 0 or last:
                progress = _validate(config, trainer, workdir, state, progress)
            due = step % config.checkpoint_every == 0 and in_a_row == 0
            if due or stopping or finished(config, task, progress):
                workdir.save(state, progress)
            if stopping:
                _log.info("Saved step %d and stopped; the same command resumes.", step)
                break
    return progress


@contextlib.contextmanager
def _batches(
    config: TrainConfig, trainer: Trainer, first_step: int, latest: Callable[[], Params]
) -> Iterator[Iterator[Batch]]:
    task = trainer.task
    if config.data_workers and isinstance(task, CoreTask):
        with reservoir.drawn(task, first_step, latest) as batches:
            yield batches
        return
    with pipeline.prefetched(config, task, first_step) as batches:
        # A machine that has cores to spare for data has them for compiling too.
        preview = list(itertools.islice(batches, _PREVIEW if config.data_workers else 0))
        if preview and jax.process_count() == 1:
            checks = task.validation_batches(range(config.batch_size))
            trainer.compile_side_by_side(latest(), preview, checks)
        yield itertools.chain(preview, batches)


def finished(config: TrainConfig, task: Task, progress: Progress) -> bool:
    return (
        progress.step >= task.total_steps
        or progress.validations_since_best >= config.patience
        or 0 < config.max_seconds <= progress.stepping_seconds
    )


def _start(config: TrainConfig, trainer: Trainer, workdir: Workdir) -> tuple[TrainState, Progress]:
    key = jax.random.key(config.seed)
    initialise = jax.jit(trainer.init, out_shardings=trainer.replicated)
    restored = workdir.restore(initialise.eval_shape(jax.eval_shape(trainer.task.init_params, key)))
    if restored is None:
        params = plan.starting_params(config) or trainer.task.init_params(key)
        return initialise(jax.device_get(params)), Progress(step=config.first_step)
    _log.info("Resuming from step %d.", restored[1].step)
    return restored


def _validate(
    config: TrainConfig, trainer: Trainer, workdir: Workdir, state: TrainState, progress: Progress
) -> Progress:
    batches = trainer.task.validation_batches(pipeline.local_rows(config.batch_size))
    params = {**state.params, **trainer.frozen}
    parts = [jax.device_get(trainer.score(params, trainer.place(b))) for b in batches]
    total, count = np.sum(parts, axis=0)
    score = float(total / count)
    workdir.log({"step": progress.step, "validation": score})
    if not score < (np.inf if progress.best_score is None else progress.best_score):
        stale = progress.validations_since_best + 1
        return dataclasses.replace(progress, validations_since_best=stale)
    if workdir.leader:
        trainer.task.export(jax.device_get(state.params), workdir.folder / "model")
    return dataclasses.replace(progress, best_score=score, validations_since_best=0)


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns SIGTERM and Ctrl-C into a flag, so that the step in hand is finished and saved."""
    stop = threading.Event()
    signals = (signal.SIGTERM, signal.SIGINT)
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in signals}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Meter:
    """Averages the finite metrics between log lines, and times the waits for data."""

    def __init__(self, earlier_seconds: float) -> None:
        self._zero = time.monotonic() - earlier_seconds
        self._since, self._waited = time.monotonic(), 0.0
        self._records: list[dict[str, np.ndarray]] = []

    def seconds(self) -> float:
        return time.monotonic() - self._zero

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._waited += time.monotonic() - start

    def add(self, metrics: dict[str, np.ndarray]) -> None:
        self._records.append(metrics)

    def flush(self) -> dict[str, float]:
        records = [r for r in self._records if np.isfinite(r["loss"])] or self._records
        means = {name: float(np.mean([r[name] for r in records])) for name in records[0]}
        now = time.monotonic()
        timing = {"seconds": self.seconds(), "data_wait": self._waited / (now - self._since)}
        self._records, self._since, self._waited = [], now, 0.0
        return means | timing
