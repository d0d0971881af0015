"""The pictures that the command itself draws of its example."""

import contextlib
import functools
import tempfile
from pathlib import Path

from filterfm_jax.cli.main import main


def _plotted(command: str, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main(["example", "-o", "noisy.csv"])
        if main([*command.split(), "--plot", str(path)]):
            raise RuntimeError(f"The command failed: filterfm {command}")


_COMMANDS = {
    "example": "filter noisy.csv -o clean.csv",
    "rate": "filter noisy.csv -o clean.csv --columns level --rate",
    "smoothed": "filter noisy.csv -o clean.csv --columns level --rate --smooth",
    "assess": "assess noisy.csv",
}
PICTURES = {name: functools.partial(_plotted, command) for name, command in _COMMANDS.items()}
