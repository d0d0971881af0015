"""The settings of `experiments.gpu`, and its flags. A GPU machine may lack ml-collections."""

import ast
import dataclasses
import runpy
from collections.abc import Sequence

from filterfm_jax.interface.requirements import require, require_at_least
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.store.settings import replaced
from filterfm_jax.systems import benchmarks
from filterfm_jax.systems.corpus import CorpusSize


@dataclasses.dataclass(frozen=True, kw_only=True)
class GpuStudy:
    """What to check, time and train.

    Attributes:
        flows: The file of simulated flows that travels with the tree.
        time_limit: Seconds after which nothing new is begun, and training saves and stops.
        normalisations: A model is trained for each, in this order.
        large_batch: How many trajectories the throughput is measured on.
    """

    train: TrainConfig
    flows: str
    time_limit: float = 480.0
    checked_system: str = "pendulum"
    timed_systems: tuple[str, ...] = ("pendulum", "lorenz96")
    members: int = 1000
    trajectories: int = 20
    large_batch: int = 256
    timed_steps: int = 60
    normalisations: tuple[str, ...] = ("oracle", "running")

    def __post_init__(self) -> None:
        require_at_least(self, 2, "members", "trajectories", "large_batch")
        require_at_least(self, 1, "timed_steps")
        require_at_least(self, 0, "time_limit")
        require(self.train.preset == "paper", "train.preset", "paper", self.train.preset)
        require(not self.train.channel_sample, "channel_sample", "0", self.train.channel_sample)
        known = self.normalisations and set(self.normalisations) <= {"oracle", "running"}
        require(bool(known), "normalisations", "among oracle and running", self.normalisations)
        for name in (self.checked_system, *self.timed_systems):
            benchmarks.get(name)

    @property
    def corpus(self) -> CorpusSize:
        assert isinstance(self.train.data, CorpusSize)
        return self.train.data


def _overridden(config: object, path: Sequence[str], value: object) -> object:
    if not hasattr(config, path[0]):
        raise ValueError(f"{type(config).__name__} has no setting {path[0]}.")
    old = getattr(config, path[0])
    new = _overridden(old, path[1:], value) if path[1:] else value
    if not isinstance(new, int | float if type(old) is float else type(old)):
        raise ValueError(f"{path[0]} must be of type {type(old).__name__}, but is {new!r}.")
    return replaced(config, {path[0]: new})


def from_flags(recipe: str, overrides: Sequence[str]) -> GpuStudy:
    """`recipe` is FILE or FILE:VARIANT, and each override is --config.KEY=VALUE."""
    path, _, variant = recipe.partition(".py:")
    study = runpy.run_path(path.removesuffix(".py") + ".py")["get_config"](variant)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not (key.startswith("--config.") and equals):
            raise ValueError(f"Unexpected argument {override!r}.")
        try:
            value = ast.literal_eval(text)
        except (SyntaxError, ValueError):
            value = text
        study = _overridden(study, key.split(".")[1:], value)
    if not isinstance(study, GpuStudy):
        raise ValueError(f"{recipe} is a recipe for another experiment.")
    return study
