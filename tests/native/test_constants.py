"""Each C file follows the Python file of its name, and so do its constants."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import filterfm_jax.core

CORE = Path(filterfm_jax.core.__file__).parent
TWINS = sorted(
    name
    for path in (CORE / "c").rglob("*.c")
    if (CORE / (name := path.relative_to(CORE / "c").with_suffix("")).with_suffix(".py")).exists()
)


def c_constants():
    """By name, from the files in the order in which they are compiled."""
    found = {}
    for name in re.findall(r'#include "(.*\.[ch])"', (CORE / "c/filterfm.c").read_text()):
        text = re.sub(r"/\*.*?\*/", "", (CORE / "c" / name).read_text(), flags=re.S)
        for pattern in (r"#define ([A-Z_]+) ([-\d(].*)", r"float ([A-Z_]+)\[\] = \{([^}]*)\}"):
            for constant, value in re.findall(pattern, text):
                expression = re.sub(r"(?<=[\d.])[fu]\b", "", value).replace("/", "//")
                if set(re.findall(r"[A-Z_]{2,}", expression)) <= set(found):
                    found[constant] = eval(f"({expression})", {}, found)
    return found


C = c_constants()


def python_constants(twin):
    module = importlib.import_module(".".join(("filterfm_jax.core", *twin.parts)))
    text = Path(module.__file__).read_text(encoding="utf-8")
    return {name: getattr(module, name) for name in re.findall(r"^([A-Z][A-Z_]+) = ", text, re.M)}


@pytest.mark.parametrize("twin", TWINS, ids=str)
def test_c_has_each_constant_of_python_with_the_same_value(twin):
    for name, value in python_constants(twin).items():
        np.testing.assert_array_equal(np.float32(C[name]), np.float32(value), err_msg=name)


def test_every_file_with_arithmetic_has_a_twin():
    names = {path.relative_to(CORE).with_suffix("") for path in CORE.glob("**/*.py")}
    alone = {x.name for x in names - set(TWINS) if x.parts[0] != "native"}
    assert alone == {"__init__", "config", "estimator", "state"}
    assert sum(len(python_constants(twin)) for twin in TWINS) > 100
