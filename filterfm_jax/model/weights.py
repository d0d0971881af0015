"""A model's parameters and settings, and what kind of model they make."""

import dataclasses
import functools
import json
from typing import TYPE_CHECKING

from filterfm_jax.stages.core import Network
from filterfm_jax.store.description import Description, ModelConfig

if TYPE_CHECKING:
    from filterfm_jax.stages.physics import Physics
else:
    Physics = object

ADAPTED = ("primer", "correction")  # The stored names of the warm start and the equations.
_NETWORK = ("local", "patch", "decoder", "postfilter")
_LEARNED = ("num_channels", "num_inputs", "num_states", "channel_names", "input_names")
_LEARNED += ("state_names", "period", "adapter_width", "drift_span")  # type: ignore[assignment]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """All that a model's answers depend on. The fingerprint covers `params` and the settings.

    Attributes:
        description: It may be given as a config.
        jax_only: Whether calls keep off the native core.
        is_default: Whether these were loaded as "the newest", and so stand in for earlier ones.
        physics: A fitted model's equations and noises. Its `params` are those of the equations.
    """

    params: dict
    description: Description
    fingerprint: str
    jax_only: bool = False
    is_default: bool = False
    physics: Physics | None = None

    def __init__(
        self,
        params: dict,
        description: "Description | ModelConfig",
        fingerprint: str,
        jax_only: bool = False,
        is_default: bool = False,
        physics: Physics | None = None,
    ) -> None:
        given = params, Description.of(description), fingerprint, jax_only, is_default, physics
        vars(self).update(zip((x.name for x in dataclasses.fields(self)), given, strict=True))

    def __reduce__(self) -> tuple[type["Weights"], tuple[object, ...]]:
        """Without what earlier calls have cached, which would bring JAX to a cluster's workers."""
        return Weights, tuple(getattr(self, x.name) for x in dataclasses.fields(self))

    @property
    def config(self) -> ModelConfig:
        return self.description.config

    @property
    def is_tuned(self) -> bool:
        return self.description.preset == "tuned"

    @functools.cached_property
    def kinds(self) -> list[str]:
        """The rows of `chain.REFUSED` that hold for it."""
        preset, settings = self.description.preset, self.description.settings
        if preset in ("paper", "fitted"):
            return [preset]
        found = {
            "fine-tuned": self.is_tuned,
            "adapted": any(name in self.params for name in ADAPTED),
            "v1": settings["revision"] == 1,
            "v2": not settings.get("postfilter"),
        }
        return [kind for kind, holds in found.items() if holds]

    def without(self, *names: str) -> "Weights":
        """Less those parameters, and the settings of the same names."""
        params = {k: x for k, x in self.params.items() if k not in names}
        settings = {k: x for k, x in self.description.settings.items() if k not in names}
        return Weights(
            params, Description(self.description.preset, json.dumps(settings)), "", self.jax_only
        )

    @functools.cached_property
    def unrefined(self) -> "Weights":
        """With no post-filter."""
        return self.without("postfilter") if "postfilter" in self.params else self

    @functools.cached_property
    def pretrained(self) -> "Weights":
        """The weights that any adapting and fine-tuning began with."""
        if self.description.preset not in ("adapted", "tuned"):
            return self
        params = {k: x for k, x in self.params.items() if k in _NETWORK}
        settings = {k: x for k, x in self.description.settings.items() if k not in _LEARNED}
        return Weights(params, Description("streaming", json.dumps(settings)), "", self.jax_only)

    @functools.cached_property
    def network(self) -> Network:
        return Network(self.pretrained.params, self.pretrained.description, self.jax_only)

    @functools.cached_property
    def backend(self) -> str:
        """What runs the pretrained filter on a CPU: "native" or "jax"."""
        streaming = self.pretrained.description.preset == "streaming"
        return "native" if streaming and not self.jax_only and self.network.fits_native else "jax"

    @functools.cached_property
    def chains(self) -> dict:
        return {}

    def period(self, given: object) -> object:
        """A model that learned at one period keeps to it, unless it is told another."""
        learned = self.description.settings.get("period")
        return learned if given is None and learned else given
