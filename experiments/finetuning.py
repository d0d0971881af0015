"""Fine-tunes with the default settings, and scores the result against this project's targets."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import filterfm_jax as ffm
from experiments.scores import recorded
from filterfm_jax.evaluation.metrics import coverage, rmse
from filterfm_jax.process.allocator import keep_freed_memory
from filterfm_jax.process.caches import use_compilation_cache
from filterfm_jax.research.report import markdown_table
from filterfm_jax.systems import corpus

# the system, the channels that are read, and the RMSE to reach; None is 1.5 times the EKF's
_TASKS = {
    "pendulum-angles": ("pendulum", slice(None, None, 2), None),
    "pendulum": ("pendulum", slice(None), 0.084),
    "lorenz96": ("lorenz96", slice(None), 1.17),
    "cubic100": ("cubic100", slice(None), 0.150),
}


def _simulated(model: ffm.Model, task: str, split: str) -> tuple[float, float, float]:
    system, read, target = _TASKS[task]
    train, test = (corpus.benchmark_runs(system, *part) for part in (("train", 480), (split, 20)))
    tuned = ffm.finetune(model, train["observations"][..., read], train["states"])
    found, x = tuned.filter(test["observations"][..., read]), test["states"]
    if target is None:
        y = np.full(x.shape, np.nan)
        y[..., read] = test["observations"][..., read]
        target = 1.5 * rmse(ffm.filters.ekf(ffm.systems.get(system).model).filter(y).value, x)
    return float(rmse(found.value, x)), float(target), coverage(found, x)


def _recorded(model: ffm.Model, path: Path) -> tuple[float, float, float]:
    """Fitted on the first half and scored on the second. The model is thrown away."""
    times, x, y = recorded.read(path)
    if not y.size:
        raise ValueError(f"{path} has no columns y_* of a real sensor.")
    half = len(x) // 2
    tuned = ffm.finetune(model, y[:half], x[:half], times[:half])
    found = tuned.filter(y[half:], times=times[half:])
    unbiased = y[half:] - np.nanmean(y[:half] - x[:half], axis=0)
    target = 0.9 * np.sqrt(np.nanmean((unbiased - x[half:]) ** 2))
    return float(rmse(found.value, x[half:])), float(target), coverage(found, x[half:])


def _rows(options: argparse.Namespace) -> Iterator[tuple[object, ...]]:
    model = ffm.load(options.model)
    for task in [*options.recording, *options.only]:
        start = time.monotonic()
        real = isinstance(task, Path)
        found = _recorded(model, task) if real else _simulated(model, task, options.split)
        verdict = "met" if found[0] <= found[1] else "missed"
        yield task.stem if real else task, *found, (time.monotonic() - start) / 60, verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", help="a model folder; the shipped weights by default")
    add("--only", nargs="*", choices=_TASKS, default=list(_TASKS), help="all by default")
    add("--recording", nargs="+", type=Path, default=[], help="CSVs of a sensor beside its truth")
    add("--split", choices=("validation", "test"), default="test")
    options = parser.parse_args()
    keep_freed_memory()
    use_compilation_cache()
    try:
        header = "task", "RMSE", "target", "coverage", "minutes", "verdict"
        print(markdown_table(header, _rows(options)))
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
