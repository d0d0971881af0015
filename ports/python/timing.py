"""Times the installed filterfm_lite. Each figure is the best of many runs."""

import os
import subprocess
import sys
import timeit

import filterfm_lite
import numpy as np


def start(code: str) -> float:
    """The processor's seconds from a new interpreter to the end of `code`."""
    command = [sys.executable, "-I", "-c", f"{code}; import time; print(time.process_time())"]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return float(subprocess.check_output(command, env=one_thread))


def row(model: str) -> float:
    """Seconds for a step of two channels."""
    stream = filterfm_lite.Filter(2, model)
    rows = iter(np.random.default_rng(0).normal(size=(20_000, 2)))
    stream.advance([next(rows) for _ in range(10_000)])
    return min(timeit.repeat(lambda: stream.step(next(rows)), number=50, repeat=200)) / 50


if __name__ == "__main__":
    models = "v4", "micro"
    answers = [f"import filterfm_lite; filterfm_lite.Filter(2, {x!r}).step([1, 2])" for x in models]
    bare, *firsts = np.min([[start(x) for x in ("import numpy", *answers)] for _ in range(20)], 0)
    print(f"importing NumPy: {bare * 1e3:.0f} ms")
    for model, first in zip(models, firsts, strict=True):
        print(
            f"{model}: first answer {first / bare:.2f} times that, a row {row(model) * 1e6:.0f} us"
        )
