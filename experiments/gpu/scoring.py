"""A trained paper model on Table 1's test trajectories and on the zero-shot set."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np

from experiments.gpu.padded import Padded
from experiments.gpu.settings import GpuStudy
from experiments.studies import cells
from experiments.studies.ledger import Cell
from experiments.studies.method import scored, scored_pairs
from filterfm_jax.model.storage import read_model
from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.systems import corpus


def measure(study: GpuStudy, folder: Path, protocol: str) -> Cell:
    """In float32. Causally, a state is estimated in its own reading's running scale."""
    stored, buckets = read_model(folder), study.train.buckets
    assert isinstance(stored.config, PaperConfig)
    params, oracle = jax.device_put(stored.params), protocol == "oracle"
    estimate = Padded(stored.config, params, buckets, study.trajectories, oracle)

    @jax.default_matmul_precision("highest")
    def warm(width: int) -> None:
        estimate(*np.ones((2, 1, corpus.WINDOW, width)))

    with ThreadPoolExecutor() as pool:
        list(pool.map(warm, buckets))
    found = {}
    with jax.default_matmul_precision("highest"):
        for system in study.corpus.systems:
            y, x = cells.test_set(system, study.trajectories)
            found[system] = scored(estimate(y, x), x)
        zero_shot = scored_pairs(estimate, corpus.zero_shot_corpus(study.corpus))
    return {"systems": found, "zero_shot": zero_shot}
