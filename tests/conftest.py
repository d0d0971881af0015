import gc
import os
import shutil
import tempfile

import jax
import pytest
import typechecker
from hypothesis import settings

typechecker.install()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # Tracing makes millions of objects that live on.


def pytest_configure(config):
    """Workers and subprocesses share one throwaway cache of corpora and compiled code."""
    if "FILTERFM_CACHE" not in os.environ:
        folder = os.environ["FILTERFM_CACHE"] = tempfile.mkdtemp(prefix="filterfm-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    # Compiling is nearly all of the tests' time, and unoptimised code gives the same answers.
    flags = "--xla_backend_optimization_level=0"
    if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it no longer knows.
        flags += " --xla_cpu_use_fusion_emitters=false --xla_llvm_disable_expensive_passes=true"
        flags += " --xla_cpu_parallel_codegen_split_count=1"
        flags += " --xla_cpu_opt_preset=CPU_OPT_PRESET_FAST_COMPILE"
    os.environ.setdefault("XLA_FLAGS", flags)
    from filterfm_jax.process.allocator import keep_freed_memory
    from filterfm_jax.process.caches import use_compilation_cache

    keep_freed_memory()
    use_compilation_cache()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Files with slow tests come first, so that no worker is left with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_runtest_setup():
    typechecker.calls.clear()


@pytest.fixture(scope="session")
def model():
    import filterfm_jax as ffm

    return ffm.load()


@pytest.fixture(scope="session")
def micro():
    import filterfm_jax as ffm

    return ffm.load("micro")


@pytest.fixture(scope="session", params=["model", "micro"])
def either(request):
    """Each of the two streaming models."""
    return request.getfixturevalue(request.param)
