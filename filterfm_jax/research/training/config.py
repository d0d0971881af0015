"""Everything that defines a training run, checked before any work starts."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping

from filterfm_jax.core.config import CoreConfig
from filterfm_jax.interface.requirements import require, require_at_least, require_one_of
from filterfm_jax.legacy.network.config import StreamingConfig
from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.research.baselines.config import BaselineConfig
from filterfm_jax.store.settings import added, from_dict
from filterfm_jax.systems.corpus import CorpusSize
from filterfm_jax.systems.everyday.streams import EverydaySize
from filterfm_jax.systems.long_flows import LongSize
from filterfm_jax.systems.mixture import Mixture
from filterfm_jax.systems.streams import PoolSize

_PRESETS: dict[str, tuple[type, type]] = {
    "paper": (PaperConfig, CorpusSize),
    "scaling": (PaperConfig, LongSize),
    "mixture": (PaperConfig, Mixture),
    "core": (CoreConfig, EverydaySize),
    "streaming": (StreamingConfig, PoolSize),
    "postfilter": (StreamingConfig, PoolSize),
    "baseline": (BaselineConfig, CorpusSize),
}
OPERATIONAL = frozenset(
    {"accumulation", "checkpoint_every", "cpu_workers", "log_every", "max_skipped", "remat"}
    | {"cpu_bfloat16", "gpu_bfloat16", "fused_attention", "shard_threads", "data_workers"}
)
"""Settings that change how a run is carried out but not what it computes; a resume may differ."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """A training run. docs/training.md describes every setting."""

    preset: str
    model: PaperConfig | CoreConfig | StreamingConfig | BaselineConfig
    data: CorpusSize | LongSize | Mixture | EverydaySize | PoolSize
    buckets: tuple = ()
    channel_sample: int = 0
    window: int = added(192)
    shard_steps: int = added(32)
    shards_kept: int = added(20)
    shard_threads: int = 1
    seed: int = 0
    init_from: str = ""

    batch_size: int = 2
    epochs: int = 20
    steps: int = 0
    restarts: tuple[int, ...] = ()
    first_step: int = 0
    max_seconds: int = 0
    optimizer: str = "adamw"
    learning_rate: float = 1e-4
    final_learning_rate: float = 1e-8
    schedule: str = "cosine"
    warmup_steps: int = 0
    weight_decay: float = 1e-5
    clip_norm: float = 1.0

    prior_weight: float = 1.0
    huber_weight: float = 0.5
    huber_delta: float = 0.5
    orthogonality_weight: float = 1e-3

    validate_every: int = 0
    validation_batches: int = 24
    patience: int = 15
    checkpoint_every: int = 500
    log_every: int = 50
    max_skipped: int = 20

    accumulation: int = 1
    remat: bool = False
    cpu_bfloat16: bool = False
    gpu_bfloat16: bool = True
    fused_attention: bool = True
    cpu_workers: int = 1
    data_workers: int = 0

    def __post_init__(self) -> None:
        require_at_least(self, 1, "batch_size", "epochs", "patience", "validation_batches")
        require_at_least(self, 1, "checkpoint_every", "log_every", "max_skipped")
        require_at_least(self, 1, "accumulation", "cpu_workers")
        require_at_least(self, 1, "window", "shard_steps", "shards_kept", "shard_threads")
        require_at_least(self, 0, "seed", "steps", "warmup_steps", "validate_every")
        require_at_least(self, 0, "first_step", "max_seconds", "channel_sample", "data_workers")
        rising = all(a < b for a, b in itertools.pairwise((0, *self.restarts, self.steps or 1)))
        require(rising, "restarts", f"rising, and below steps={self.steps}", self.restarts)
        require(self.first_step < (self.steps or 1), "first_step", "below steps", self.first_step)
        require_at_least(self, 0, "weight_decay", "final_learning_rate")
        require_at_least(self, 0, "prior_weight", "huber_weight", "orthogonality_weight")
        for name in ("learning_rate", "clip_norm", "huber_delta"):
            require(0 < getattr(self, name) < float("inf"), name, "positive", getattr(self, name))
        require_one_of(self, "optimizer", ("adamw", "muon", "stacked_muon", "soap"))
        require_one_of(self, "schedule", ("cosine", "linear"))
        needless = self.preset in ("baseline", "mixture", "core")
        require(needless or len(self.buckets) > 0, "buckets", "non-empty", self.buckets)

    @classmethod
    def from_dict(cls, settings: Mapping) -> "TrainConfig":
        preset = settings["preset"]
        require(preset in _PRESETS, "preset", f"one of {', '.join(_PRESETS)}", preset)
        model, data = _PRESETS[preset]
        parts: dict = {
            "model": getattr(model, "from_dict", functools.partial(from_dict, model))(
                settings["model"]
            ),
            "data": from_dict(data, settings["data"]),
        }
        return from_dict(cls, {**settings, **parts})
