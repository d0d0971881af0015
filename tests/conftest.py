import os
import shutil
import tempfile

import pytest

import filterfm_jax as ffm
from filterfm_jax.caches import use_compilation_cache


def pytest_configure(config):
    """Workers and subprocesses share one throwaway cache of corpora and compiled code."""
    if "FILTERFM_CACHE" not in os.environ:
        folder = os.environ["FILTERFM_CACHE"] = tempfile.mkdtemp(prefix="filterfm-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    # Compiling is nearly all of the tests' time, and unoptimised code gives the same answers.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    use_compilation_cache()


@pytest.fixture(scope="session")
def model():
    return ffm.load()
