"""Checks, times and trains on a GPU, and carries on where it stopped when it is run again.

python -m experiments.gpu --config=configs/gpu.py[:smoke] --workdir=DIR [--config.KEY=VALUE]
"""

import argparse
import functools
import importlib.util
import logging
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax

from experiments.gpu import agreement, flows, report, scoring, speed
from experiments.gpu.resident import ResidentTask
from experiments.gpu.settings import GpuStudy, from_flags
from experiments.studies import paper_model
from experiments.studies.ledger import Cell, Ledger
from filterfm_jax.process.caches import use_compilation_cache
from filterfm_jax.research.training import loop, plan, workdir
from filterfm_jax.research.training.step import Trainer, make_optimizer

STARTED = time.monotonic()


class _OutOfTimeError(Exception):
    """The time limit has passed, or a signal has stopped the training."""


def _cells(study: GpuStudy, ledger: Ledger, device: str, score_now: bool) -> Iterator[Cell]:
    deadline = STARTED + study.time_limit
    fitted = plan.fit_to_devices(
        study.train, jax.device_count(), plan.has_bfloat16(jax.local_devices()[0])
    )
    configs = {
        name: paper_model.changed(fitted, normalisation=name) for name in study.normalisations
    }

    def in_time() -> None:
        if time.monotonic() > deadline:
            raise _OutOfTimeError

    def cell(labels: Cell, settings: object, compute: Callable[[], Cell]) -> Cell:
        def begun() -> Cell:
            in_time()
            return compute()

        tags = {"protocol": "causal", "setting": "paper", **labels, "device": device}
        return ledger.cell(tags, settings, begun)

    @functools.cache
    def compiled(name: str) -> tuple[Trainer, ResidentTask]:
        config = configs[name]
        task = ResidentTask(config, paper_model.network_of(config), study.corpus)
        trainer = Trainer(task, make_optimizer(config), config.accumulation)
        trainer.compile_side_by_side(
            task.init_params(jax.random.key(0)),
            task.one_batch_of_each_width(),
            task.validation_batches(range(config.batch_size)),
        )
        return trainer, task

    def trained(name: str) -> Cell:
        trainer, task = compiled(name)
        progress = loop.train(configs[name], task, ledger.folder / name, trainer, deadline)
        if not loop.finished(configs[name], task, progress):
            raise _OutOfTimeError
        return {"steps": progress.step, "minutes": progress.stepping_seconds / 60}

    network = paper_model.network_of(fitted)
    yield cell(
        {"part": "agreement"},
        [network, study.checked_system, study.members],
        lambda: agreement.measure(study),
    )
    for system in study.timed_systems:
        labels = {"part": "inference", "system": system, "protocol": "oracle"}
        settings = [network, study.members, study.trajectories, study.large_batch]
        yield cell(labels, settings, functools.partial(speed.inference, study, network, system))

    if Path(study.flows).exists():
        flows.unpack(study.corpus, Path(study.flows))
    first = study.normalisations[0]
    yield cell(
        {"part": "training speed"},
        [fitted, study.timed_steps],
        lambda: speed.training(study, *compiled(first)),
    )
    for name, config in configs.items():
        folder, tags = ledger.folder / name, paper_model.labels(config)
        if score_now:
            if not (folder / "model").exists():
                break
            progress = workdir.Workdir(folder, config).progress()
            budget: Cell = {"steps": progress.step, "minutes": progress.stepping_seconds / 60}
        else:
            labels = {"part": "training", "trained_with": name, **tags}
            found = cell(labels, workdir.identity(config), functools.partial(trained, name))
            yield found
            if found.get("diverged"):
                continue
            budget = {key: found[key] for key in ("steps", "minutes")}
        for protocol in ("oracle", "causal") if name == "oracle" else ("causal",):
            labels = {
                "part": "accuracy",
                "trained_with": name,
                **tags,
                "protocol": protocol,
                **budget,
            }
            compute = functools.partial(scoring.measure, study, folder / "model", protocol)
            yield cell(labels, [workdir.identity(config), study.trajectories], compute)


def _run(study: GpuStudy, folder: Path, score_now: bool) -> None:
    if not Path(study.flows).exists() and importlib.util.find_spec("dysts") is None:
        print(
            f"warning: training needs dysts or {study.flows}. Make that with --pack where dysts is "
            "installed, and bring it along.",
            file=sys.stderr,
        )
    device = f"{jax.devices()[0].device_kind} x {jax.device_count()}, JAX {jax.__version__}"
    ledger, found, ending = Ledger(folder), [], "Everything is finished."
    try:
        for cell in _cells(study, ledger, device, score_now):
            found.append(cell)
    except _OutOfTimeError:
        ending = "Stopped early; the same command goes on from here."
    ledger.finish(*report.sections(device, found))
    print("Scored the models so far." if score_now else ending)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--config", required=True, help="configs/gpu.py, or configs/gpu.py:smoke")
    parser.add_argument("--workdir", type=Path, default=Path("runs/gpu"), help="where results go")
    parser.add_argument("--pack", action="store_true", help="only write the file of flows")
    parser.add_argument("--score", action="store_true", help="train no more; score the best so far")
    options, overrides = parser.parse_known_args()
    log = logging.getLogger("filterfm_jax")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        study = from_flags(options.config, overrides)
        use_compilation_cache()
        if options.pack:
            flows.pack(study.corpus, Path(study.flows))
        else:
            _run(study, options.workdir, options.score)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
