"""Measures speed and memory against this project's targets, and gives the paper's Table 5."""

import argparse
import functools
import os
import platform
from collections.abc import Callable, Iterator
from pathlib import Path

import jax

import filterfm_jax as ffm
from experiments.timing import inference, training
from experiments.timing.stopwatch import Row
from filterfm_jax.caches import use_compilation_cache
from filterfm_jax.evaluation.report import markdown_table


def _cells(row: Row) -> tuple[object, ...]:
    target = f"at least {row.least:g}" if row.least else f"at most {row.most:g}"
    verdict = "met" if row.least <= row.value <= row.most else "missed"
    judged = (target, verdict) if row.least or row.most < float("inf") else ("", "")
    return row.measure, row.detail, float(row.value), *judged


def main() -> None:
    model = ffm.load()
    parts: dict[str, Callable[[], Iterator[Row]]] = {
        "step": functools.partial(inference.streaming, model),
        "enkf": functools.partial(inference.against_enkf, model),
        "scaling": functools.partial(inference.scaling, model),
        "memory": inference.memory,
        "start": inference.cold_start,
        "pretrain": lambda: training.shipped_preset(options.workdir),
        "main": training.paper_preset,
        "gpu-memory": training.paper_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*parts, "table5"], help="all by default")
    parser.add_argument("--trajectories", type=int, default=20, help="per system, in Table 5")
    parser.add_argument("--workdir", type=Path, help="time this pretraining run, not a new one")
    options = parser.parse_args()
    chosen = options.only or [*parts, "table5"]
    use_compilation_cache()
    device = jax.devices()[0].device_kind
    print(f"{os.cpu_count()} cores, {platform.machine()}, {device}, JAX {jax.__version__}\n")
    rows = [_cells(row) for name in chosen if name in parts for row in parts[name]()]
    if rows:
        print(markdown_table(("measure", "detail", "value", "target", "verdict"), rows), flush=True)
    if "table5" in chosen:
        print("Milliseconds per step:\n")
        print(markdown_table(*inference.per_system(model, options.trajectories)))


if __name__ == "__main__":
    main()
