"""Adapts with the default settings to noisy readings alone, and scores the result on fresh ones."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import filterfm_jax as ffm
from experiments.scores import recorded
from experiments.scores.simulated import fitted
from filterfm_jax.evaluation.metrics import coverage, geometric_mean, normalised_rmse, rmse
from filterfm_jax.process.caches import use_compilation_cache
from filterfm_jax.research.report import markdown_table
from filterfm_jax.systems import benchmarks, corpus, signals

_SYSTEMS = benchmarks.names()[:-1]
_MEMORIES = (0.0, 0.1, 0.3, 0.8)  # The lag-1 autocorrelations of the simulated noise.

Known = np.ndarray | None


class _Row(NamedTuple):
    task: str
    values: str
    error: float
    by_rival: float
    by_zero_shot: float
    coverage: float
    minutes: float
    learned: str


def _adapted(
    model: ffm.Model, y: np.ndarray, times: Known = None, inputs: Known = None
) -> tuple[ffm.Model, tuple[float, str]]:
    start, names = time.monotonic(), {"primer": "start", "correction": "equations"}
    adapted = ffm.adapt(model, y, times, inputs)
    learned = ", ".join(name for part, name in names.items() if part in adapted.params)
    return adapted, ((time.monotonic() - start) / 60, learned or "nothing")


def _system(model: ffm.Model, name: str, split: str) -> _Row:
    """The rival is the fitted trend."""
    train, test = (corpus.benchmark_runs(name, *part) for part in (("train", 100), (split, 20)))
    adapted, notes = _adapted(model, np.asarray(train["observations"]))
    x, y = np.asarray(test["states"]), np.asarray(test["observations"])
    found = adapted.filter(y)
    ours, rival, blank = (
        float(rmse(z, x)) for z in (found.value, fitted(y), model.filter(y).value)
    )
    size = f"{train['observations'].size:,}"
    return _Row(name, size, ours, ours / rival, ours / blank, coverage(found, x), *notes)


def _halves(
    model: ffm.Model, name: str, x: np.ndarray, y: np.ndarray, times: Known, inputs: Known
) -> _Row:
    """The second half is a fresh stream. The rival is a zero-shot one that saw the first too."""
    early, late = slice(len(x) // 2), slice(len(x) // 2, None)

    def known(rows: slice) -> list[Known]:
        return [None if z is None else z[rows] for z in (times, inputs)]

    def filtered(each: ffm.Model, rows: slice) -> ffm.Estimate:
        clock, pushes = known(rows)
        return each.filter(y[rows], times=clock, inputs=pushes)

    def error(estimate: ffm.Estimate) -> float:
        value = np.asarray(estimate.value)[-len(x[late]) :]
        bias = 0 if times is None else np.mean(value - x[late], axis=0)  # Real sensors have one.
        return float(normalised_rmse(value - bias, x[late]))

    adapted, notes = _adapted(model, y[early], known(early)[0], known(early)[1])
    found, size = filtered(adapted, late), f"{y[early].size:,}"
    ours, rival, blank = map(error, (found, filtered(model, slice(None)), filtered(model, late)))
    return _Row(name, size, ours, ours / rival, ours / blank, coverage(found, x[late]), *notes)


def _recording(model: ffm.Model, path: Path) -> _Row:
    times, x, y = recorded.read(path)
    if y.size:
        return _halves(model, f"{path.stem}, a real sensor", x, y, times, None)
    inputs = pd.read_csv(path).filter(regex="^u_").to_numpy()
    return _halves(
        model, path.stem, x, recorded.with_noise(x), None, inputs if inputs.size else None
    )


def _coloured(model: ffm.Model, memory: float, split: str) -> _Row:
    rng = np.random.default_rng(corpus.seed_for("coloured", split))
    x = signals.resonant(rng, 20_000, 2, 40)
    noise = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.standard_normal(x.shape), axis=0)
    name = f"resonances, noise of autocorrelation {memory}"
    return _halves(model, name, x, x + 0.3 * noise, None, None)


def _tables(options: argparse.Namespace) -> Iterator[tuple[str, list[_Row]]]:
    model = ffm.load(options.model)
    paths = recorded.files(options.recordings) if options.recordings else []
    sensors = [path for path in paths if recorded.read(path)[2].size]
    for chosen in ([path for path in paths if path not in sensors], sensors):
        yield "one unbroken run", [_recording(model, path) for path in chosen]
    memories = _MEMORIES * ("coloured" in options.only)
    yield "one unbroken run", [_coloured(model, x, options.split) for x in memories]
    yield "fitted trend", [_system(model, x, options.split) for x in _SYSTEMS if x in options.only]


def main() -> None:
    parser, tasks = argparse.ArgumentParser(description=__doc__), [*_SYSTEMS, "coloured"]
    add = parser.add_argument
    add("--model", help="a model folder; the shipped weights by default")
    add("--only", nargs="*", choices=tasks, default=tasks, help="all by default")
    add("--recordings", type=Path, metavar="FOLDER", help="CSVs, as for the scorecard")
    add("--split", choices=("validation", "test"), default="test")
    options = parser.parse_args()
    use_compilation_cache()
    try:
        for rival, rows in _tables(options):
            if rows:
                means = (geometric_mean(np.array([x[n] for x in rows])) for n in (3, 4))
                header = "task", "values", "error", f"÷ {rival}", "÷ zero-shot", *_Row._fields[5:]
                last = "geometric mean", "", "", *means, "", "", ""
                print(markdown_table(header, [*rows, last]), end="\n\n", flush=True)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
