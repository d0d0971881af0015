"""The streaming preset with one part changed at a time.

Variants: `:v2` gives each change to that architecture 1,000 steps. The others change `v1`'s:
`:cpu` gives each 4 minutes, and `:smoke` checks the pipeline.
"""

import dataclasses

from ml_collections import ConfigDict

from configs import pretrain
from configs.recipe import choose
from experiments.studies.settings import CHANGES, REVISED_CHANGES, Departures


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


def revision_2() -> Departures:
    """Three shapes of stream use every predictor: long, wide and driven."""
    shapes = ((3, 1024, 32, 0.6, 0), (32, 384, 8, 0.2, 0), (1, 1536, 48, 0.2, 1))
    base = dataclasses.replace(
        pretrain.revision_2(),
        buckets=shapes,
        shards_kept=2 * len(shapes),
        shard_steps=100,
        batch_size=4,
        steps=1000,
        restarts=(),
        validate_every=1000,
    )
    kept = ("no Autoregression", "no LearnedDynamics", "no CrossChannelRegression")
    return Departures(base=base, changes=("none", *kept, *REVISED_CHANGES, "half the width"))


def smoke() -> Departures:
    base = dataclasses.replace(pretrain.smoke(), steps=20, validate_every=20)
    return Departures(base=base, changes=("no LearnedDynamics",))


def get_config(variant: str = "") -> ConfigDict:
    return choose({"": full, "cpu": cpu, "v2": revision_2, "smoke": smoke}, variant)
