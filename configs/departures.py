"""The streaming preset with one part changed at a time. `:cpu` gives each 4 minutes; `:smoke`."""

import dataclasses

from ml_collections import ConfigDict

from configs import pretrain
from configs.recipe import choose
from experiments.studies.settings import CHANGES, Departures


def full() -> Departures:
    base = dataclasses.replace(
        pretrain.shipped(), steps=10**6, restarts=(), max_seconds=1800, validate_every=10**6
    )
    return Departures(base=base, changes=tuple(CHANGES))


def cpu() -> Departures:
    """Two buckets, of long and of wide streams, use every expert and compile much faster."""
    buckets = ((3, 576, 4, 0.7), (64, 192, 1, 0.3))
    base = dataclasses.replace(full().base, max_seconds=240, buckets=buckets, batch_size=2)
    return dataclasses.replace(full(), base=base)


def smoke() -> Departures:
    base = dataclasses.replace(pretrain.smoke(), steps=20, validate_every=20)
    return Departures(base=base, changes=("no LearnedDynamics",))


def get_config(variant: str = "") -> ConfigDict:
    return choose({"": full, "cpu": cpu, "smoke": smoke}, variant)
