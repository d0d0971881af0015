"""The experiments' settings, checked before any work. docs/experiments.md describes them."""

import dataclasses

from filterfm_jax.core.config import CoreConfig
from filterfm_jax.interface.requirements import require, require_at_least
from filterfm_jax.model.storage import DEFAULTS
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.systems import benchmarks
from filterfm_jax.systems.corpus import CorpusSize

TRAIN = "train"

_PREDICTORS = CoreConfig().predictors
CHANGES: dict[str, dict[str, object]] = {
    "none": {},
    **{
        f"no {left.name}": {"predictors": tuple(x for x in _PREDICTORS if x is not left)}
        for left in _PREDICTORS
    },
    "no pooling": {"pooled": False},
    "half the width": {"encoder": (56, 32), "hidden": 32},
}
"""What `experiments.departures` can do to the streaming model."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learning:
    """How the learned baselines are trained. Zeros and empty values mean Table 2's."""

    systems: tuple[str, ...] = ()
    trajectories: int = 480
    learning_rates: tuple[float, ...] = ()
    batch_size: int = 0
    steps: int = 0
    max_seconds: int = 0
    width_share: float = 1.0
    backbone: str = "huggyllama/llama-7b"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    """A comparison of methods on systems.

    Attributes:
        checkpoint: The paper's model: a folder, "" for the shipped ones, or "train" for `paper`.
        weights: The streaming model, for the methods of that name.
    """

    paper: TrainConfig
    methods: tuple[str, ...]
    checkpoint: str = ""
    systems: tuple[str, ...] = benchmarks.names()
    trajectories: int = 20
    tuning_trajectories: int = 20
    members: int = 1000
    weights: str = DEFAULTS[-1]
    learning: Learning = Learning()
    untrained: bool = False
    ratios: tuple[int, ...] = (1, 25, 50, 75, 100)
    recordings: str = ""

    def __post_init__(self) -> None:
        require_at_least(self, 2, "trajectories", "members")
        require_at_least(self, 1, "tuning_trajectories")
        require(len(self.systems) > 0, "systems", "non-empty", self.systems)
        require(min(self.ratios, default=0) > 0, "ratios", "positive", self.ratios)
        for name in (*self.systems, *self.learning.systems):
            benchmarks.get(name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ablation:
    paper: TrainConfig
    switches: tuple[str, ...]
    prior_weights: tuple[float, ...]
    patch_lengths: tuple[int, ...]
    trajectories: int = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scaling:
    """`diversity`: (systems, trajectories each). `capacity`: (width, heads, added depth)."""

    base: TrainConfig
    zero_shot: CorpusSize
    diversity: tuple[tuple[int, int], ...]
    capacity: tuple[tuple[int, int, int], ...]
    trajectories: tuple[int, ...]
    seeds: int = 1

    def __post_init__(self) -> None:
        require_at_least(self, 1, "seeds")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Departures:
    base: TrainConfig
    changes: tuple[str, ...]
    seeds: int = 1

    def __post_init__(self) -> None:
        require_at_least(self, 1, "seeds")
        rule = f"among {', '.join(CHANGES)}"
        require(set(self.changes) <= set(CHANGES), "changes", rule, self.changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Runtime:
    """`pretraining_run` is a workdir to read the pretraining speed from, instead of a new run."""

    parts: tuple[str, ...]
    study: Study
    pretraining: TrainConfig
    paper: TrainConfig
    colab: TrainConfig
    pretraining_run: str = ""
