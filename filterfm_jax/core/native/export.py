"""Writes the core's source and a model's weights, for a program that has no Python.

The ports' builds run this file by its path, so it imports only the standard library.
"""

import shutil
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "c"


def weights_source(
    parameters: Mapping[str, Sequence[float]], title: str, symbol: str = "ffm_weights"
) -> str:
    """C that defines `symbol` and `symbol_count`. It is all constant, so it can stay in flash."""
    if not all(
        name.isascii() and name.isprintable() and not {*'"\\'} & {*name} for name in parameters
    ):
        raise ValueError("A parameter of this model has a name that C cannot hold.")
    lines = [f"/* {title} */", '#include "weights.h"', ""]
    for index, values in enumerate(parameters.values()):
        # Nine digits give a float32 back exactly.
        numbers = ", ".join(f"{x:.8e}f" for x in values or [0])
        lines += [f"static const float values{index}[] = {{", *textwrap.wrap(numbers, 100), "};"]
    lines += ["", f"const ffm_parameter {symbol}[] = {{"]
    lines += [f'  {{"{k}", {len(x)}, values{n}}},' for n, (k, x) in enumerate(parameters.items())]
    return "\n".join([*lines, "};", f"const size_t {symbol}_count = {len(parameters)};", ""])


def write_source(folder: Path, parameters: Mapping[str, Sequence[float]], fingerprint: str) -> None:
    weights = weights_source(parameters, f"The model with fingerprint {fingerprint}.")
    shutil.copytree(SOURCE, folder, copy_function=shutil.copyfile)
    (folder / "weights.c").write_text(weights, "ascii")
