"""Puts a trained model in the place of shipped weights: python -m experiments.ship FOLDER NAME."""

import argparse

import jax
import numpy as np

from filterfm_jax.model.storage import PAPERS, read_model, shipped_folder, write_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a run's model folder")
    parser.add_argument("name", choices=("v4", "micro", *PAPERS))
    options = parser.parse_args()
    stored = read_model(options.folder)
    # Half precision halves the wheel, and `ffm.load` widens it again.
    params = jax.tree.map(np.float16 if options.name in PAPERS else np.float32, stored.params)
    write_model(shipped_folder(options.name), stored.config, params)


if __name__ == "__main__":
    main()
