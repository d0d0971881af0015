"""The settings that a run was started with, to resume it whatever has become of its recipe.

python -m experiments.train --config=configs/stored.py:runs/old --workdir=runs/old
"""

from pathlib import Path

from ml_collections import ConfigDict

from configs.recipe import choose
from filterfm_jax.research.training.workdir import stored_config


def get_config(folder: str = "") -> ConfigDict:
    return choose({folder: lambda: stored_config(Path(folder))}, folder)
