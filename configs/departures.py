"""The first network with one part changed at a time, for 1,000 steps and three seeds each.

Variants: `:v2` is the same, `:cpu` takes only the three parts of least worth, and `:smoke`
checks the pipeline.
"""

import dataclasses

from ml_collections import ConfigDict

from configs import pretrain
from configs.recipe import choose
from experiments.studies.settings import CHANGES, Departures


def full() -> Departures:
    """Three shapes of stream use every predictor: long, wide and driven."""
    shapes = ((3, 1024, 32, 0.6, 0), (32, 384, 8, 0.2, 0), (1, 1536, 48, 0.2, 1))
    base = dataclasses.replace(
        pretrain.first_network(),
        data=pretrain.postfilter().data,
        buckets=shapes,
        shards_kept=2 * len(shapes),
        shard_steps=100,
        batch_size=4,
        steps=1000,
        restarts=(),
        validate_every=1000,
    )
    return Departures(base=base, changes=tuple(CHANGES), seeds=3)


def cpu() -> Departures:
    changes = "none", "no Autoregression", "no LaggedRegression", "no Stacking"
    return dataclasses.replace(full(), changes=changes)


def smoke() -> Departures:
    base = dataclasses.replace(pretrain.smoke(), steps=20, validate_every=20)
    return Departures(base=base, changes=("no LearnedDynamics",))


def get_config(variant: str = "") -> ConfigDict:
    return choose({"": full, "v2": full, "cpu": cpu, "smoke": smoke}, variant)
