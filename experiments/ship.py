"""Puts a trained model in the place of shipped weights: python -m experiments.ship FOLDER NAME."""

import argparse
from pathlib import Path

import jax
import numpy as np

import filterfm_jax
from filterfm_jax.model.storage import read_model, write_model

_FOLDERS = {"v4": "model", "micro": "model", "paper": "paper", "paper-oracle": "paper"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a run's model folder")
    parser.add_argument("name", choices=_FOLDERS)
    options = parser.parse_args()
    stored, home = read_model(options.folder), _FOLDERS[options.name]
    # Half precision halves the wheel, and `ffm.load` widens it again.
    params = jax.tree.map(np.float16 if home == "paper" else np.float32, stored.params)
    write_model(
        Path(filterfm_jax.__file__).parent / home / "weights" / options.name, stored.config, params
    )


if __name__ == "__main__":
    main()
