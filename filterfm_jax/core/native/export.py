"""Writes the core's source and a model's weights, for a program that has no Python."""

import shutil
import textwrap
from pathlib import Path

from filterfm_jax.atomic import staged
from filterfm_jax.core.native.filter import Parameters

SOURCE = Path(__file__).parents[1] / "c"


def _weights_source(parameters: Parameters, fingerprint: str) -> str:
    lines = [f"/* The model with fingerprint {fingerprint}. */", '#include "weights.h"', ""]
    for index, values in enumerate(parameters.values()):
        # Nine digits give a float32 back exactly.
        numbers = ", ".join(f"{x:.8e}f" for x in values.tolist() or [0])
        lines += [f"static const float values{index}[] = {{", *textwrap.wrap(numbers, 100), "};"]
    lines += ["", "const ffm_parameter ffm_weights[] = {"]
    lines += [f'  {{"{k}", {x.size}, values{n}}},' for n, (k, x) in enumerate(parameters.items())]
    return "\n".join([*lines, "};", f"const size_t ffm_weights_count = {len(parameters)};", ""])


def write_source(folder: Path, parameters: Parameters, fingerprint: str) -> None:
    """`folder` appears whole, and must not hold anything yet."""
    if not all(
        name.isascii() and name.isprintable() and not {*'"\\'} & {*name} for name in parameters
    ):
        raise ValueError("A parameter of this model has a name that C cannot hold.")
    with staged(folder) as scratch:
        shutil.copytree(SOURCE, scratch, copy_function=shutil.copyfile)
        (scratch / "weights.c").write_text(_weights_source(parameters, fingerprint), "ascii")
