"""Runs `python -m experiments.train`, in a fork of a process that has imported the libraries.

Importing them takes longer than a tiny training run. Each fork starts JAX's back end for itself.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["filterfm_jax.research.training.loop", "pytest"])


def _run(arguments, devices, environment, folder):
    import jax

    from experiments.timing import forecast
    from filterfm_jax.process.caches import use_compilation_cache

    os.chdir(ROOT)
    os.environ.update(environment)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    use_compilation_cache()
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)  # The runs are all alike.
    forecast.peak_flops = lambda _: 1e11  # Measuring it takes seconds.
    for number in (1, 2):
        os.dup2(os.open(folder / str(number), os.O_WRONLY | os.O_CREAT), number)
    sys.argv[1:] = arguments
    runpy.run_module("experiments.train", run_name="__main__", alter_sys=True)


class Training(_CONTEXT.Process):
    """It starts at once. `environment` is added to this process's own."""

    def __init__(self, *arguments, devices=1, **environment):
        self._folder = Path(tempfile.mkdtemp(dir=os.environ["FILTERFM_CACHE"]))
        given = arguments, devices, os.environ | environment, self._folder
        super().__init__(target=_run, args=given)
        self.start()

    def printed(self):
        """Waits for the end, and gives the standard output and the standard error."""
        self.join(400)
        self.kill()
        return [(self._folder / name).read_text(encoding="utf-8") for name in "12"]
