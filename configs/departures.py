"""The streaming model with one part changed at a time, for 1,000 steps and three seeds each.

Variants: `:cpu` only leaves out each predictor, with one seed, and `:smoke` checks the pipeline.
"""

import dataclasses

from ml_collections import ConfigDict

from configs import pretrain
from configs.recipe import choose
from experiments.studies.settings import CHANGES, Departures


def full() -> Departures:
    base = dataclasses.replace(pretrain.v4(), shards_kept=8, steps=1000, validate_every=1000)
    return Departures(base=base, changes=tuple(CHANGES), seeds=3)


def cpu() -> Departures:
    return dataclasses.replace(full(), changes=tuple(CHANGES)[:-2], seeds=1)


def smoke() -> Departures:
    base = dataclasses.replace(pretrain.smoke(), steps=20, validate_every=20)
    return Departures(base=base, changes=("no LongMemory",))


def get_config(variant: str = "") -> ConfigDict:
    return choose({"": full, "cpu": cpu, "smoke": smoke}, variant)
