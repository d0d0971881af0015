"""The exported C core in a loop of its own: its slowest steps, and its share of the peak."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

import filterfm_jax as ffm
from experiments.timing.stopwatch import Row
from filterfm_jax.core.native import export

_FLAGS = ("-O3", "-march=native", "-mprefer-vector-width=512", "-ffp-contract=fast")
_LOOP_FLAGS = ("-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd", "-DFFM_OPENMP_SIMD")


def loops(models: Mapping[str, ffm.Model]) -> Iterator[Row]:
    for name, model in models.items():
        yield from _loop(name, model)


def _loop(name: str, model: ffm.Model) -> Iterator[Row]:
    """It needs `cc` on x86-64, and a model that the core runs."""
    if model.core.parameters is None:
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder, program = Path(scratch, "core"), f"{scratch}/loop"
        numbers = {name: x.ravel().tolist() for name, x in model.core.parameters.items()}
        export.write_source(folder, numbers, model.fingerprint)
        sources = Path(__file__).with_name("core_loop.c"), folder / "weights.c"
        flags = *_FLAGS, *_LOOP_FLAGS, f"-I{folder}"
        subprocess.run(["cc", *flags, *sources, "-lm", "-o", program], check=True)
        product, peak, *steps = map(float, subprocess.check_output([program], text=True).split())
    median, slow = np.quantile(steps, [0.5, 0.999])
    detail = f"{slow:.0f} us against {median:.0f} us"
    yield Row(f"{name}: the C loop's 99.9th percentile / its median", detail, slow / median, most=3)
    detail = f"{product:.0f} against {peak:.0f} GFLOP/s"
    yield Row(f"{name}: its matrix product / bare multiply-adds", detail, product / peak, least=0.5)
