"""The corpus's chaotic flows as one file, for a machine that has no dysts to grow them from."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

from filterfm_jax.store.atomic import staged
from filterfm_jax.systems import cache, corpus, skew


def pack(size: corpus.CorpusSize, path: Path) -> None:
    arrays = {
        f"{corpus.flow_name(*request)}/{part}": array
        for request in size.flow_requests
        for part, array in vars(corpus.flow_runs(*request)).items()
    }
    with staged(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def unpack(size: corpus.CorpusSize, path: Path) -> None:
    """Puts them in the cache, where the corpus looks first. It leaves out any that do not fit."""
    parts = [field.name for field in dataclasses.fields(skew.Flows)]
    with np.load(path, allow_pickle=False) as stored:
        for name in (corpus.flow_name(*request) for request in size.flow_requests):
            if f"{name}/states" in stored:
                cache.cached(
                    name, functools.partial(dict, {x: stored[f"{name}/{x}"] for x in parts})
                )
