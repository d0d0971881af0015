"""Compiles the repository's core and weights into one module."""

import runpy
import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup

GENERATED, SHIPPED = Path("generated"), Path("../shipped.py")
# Never -ffast-math, since NaN means no reading, nor -march=native, since a wheel travels.
FLAGS = "-O2 -g0 -fno-wrapv -fno-math-errno -fno-trapping-math -fopenmp-simd -DFFM_OPENMP_SIMD"

if not Path("PKG-INFO").exists():  # A source distribution has these files already.
    shipped = runpy.run_path(str(SHIPPED))
    GENERATED.mkdir(exist_ok=True)
    shutil.copy(shipped["REPOSITORY"] / "LICENSE", GENERATED)
    for header in shipped["CORE"].glob("*.h"):
        shutil.copy(header, GENERATED)
    (GENERATED / "filterfm.c").write_text(shipped["core_source"](), "utf-8")
    for model in ("v4", "micro"):
        (GENERATED / f"{model}.c").write_text(shipped["weights_source"](model, f"ffm_{model}"))

core = Extension(
    "filterfm_lite._core",
    sources=["binding.c", *(f"{GENERATED}/{name}.c" for name in ("filterfm", "v4", "micro"))],
    include_dirs=[str(GENERATED)],
    extra_compile_args=[] if sys.platform == "win32" else [*FLAGS.split(), "-fvisibility=hidden"],
    libraries=[] if sys.platform == "win32" else ["m"],
    py_limited_api=True,
)
setup(ext_modules=[core], options={"bdist_wheel": {"py_limited_api": "cp311"}})
