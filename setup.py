"""Builds the native core. It is optional: with no C compiler, JAX does its work."""

import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup

CORE = Path("filterfm_jax/core")
# Never -ffast-math, since NaN means no reading, nor -march=native, since a wheel travels.
FLAGS = [
    "-O3",
    "-g0",
    "-fno-wrapv",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fopenmp-simd",
    "-DFFM_OPENMP_SIMD",
]

core = Extension(
    "filterfm_jax.core.native._core",
    sources=sorted(path.as_posix() for path in CORE.glob("native/binding/*.c")),
    depends=sorted(path.as_posix() for path in CORE.rglob("*.[ch]")),
    extra_compile_args=[] if sys.platform == "win32" else FLAGS,
    libraries=[] if sys.platform == "win32" else ["m"],
    py_limited_api=True,
    optional=True,
)
if sysconfig.get_config_var("Py_GIL_DISABLED"):  # A free-threaded Python has no limited API.
    setup()
else:
    setup(ext_modules=[core], options={"bdist_wheel": {"py_limited_api": "cp311"}})
