"""The experiments' settings, checked before any work. docs/experiments.md describes them."""

import dataclasses

from filterfm_jax.requirements import require, require_at_least
from filterfm_jax.systems import benchmarks
from filterfm_jax.systems.corpus import CorpusSize
from filterfm_jax.training.config import TrainConfig

CHANGES: dict[str, dict[str, object]] = {
    "none": {},
    "attention within patches": {"mixer": "attention"},
    "no LearnedDynamics": {"muted_experts": ("LearnedDynamics",)},
    "no Autoregression": {"muted_experts": ("Autoregression",)},
    "no NearestNeighbours": {"muted_experts": ("NearestNeighbours",)},
    "no CrossChannelRegression": {"muted_experts": ("CrossChannelRegression",)},
    "no signed weights": {"signed_weights": False},
    "no patch level": {"cross_scale": False},
    "half the width": {"width": 32, "ffn_width": 48},
}
"""What `experiments.departures` can do to revision 1 of the streaming preset."""
REVISED_CHANGES: dict[str, dict[str, object]] = {
    **{
        f"no {name}": {"muted_experts": (name,)}
        for name in ("LongMemory", "LaggedRegression", "LearnedPlant", "Stacking")
    },
    "no pooling": {"variable_interaction": False},
}
"""What it can do to revision 2 as well."""
ALL_CHANGES = CHANGES | REVISED_CHANGES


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
    """A comparison of methods on systems."""

    paper: TrainConfig
    methods: tuple[str, ...]
    systems: tuple[str, ...] = benchmarks.names()
    trajectories: int = 20
    tuning_trajectories: int = 20
    members: int = 1000
    weights: str = "v1"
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

    def __post_init__(self) -> None:
        rule = f"among {', '.join(CHANGES | REVISED_CHANGES)}"
        require(set(self.changes) <= set(ALL_CHANGES), "changes", rule, self.changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Runtime:
    """`pretraining_run` is a workdir to read the pretraining speed from, instead of a new run."""

    parts: tuple[str, ...]
    study: Study
    pretraining_run: str = ""
