"""A model's parameters and settings, and what kind of model they make."""

import dataclasses
import functools
import json
from typing import TYPE_CHECKING

from filterfm_jax.legacy import v1
from filterfm_jax.model.configs import LEARNED, config_of
from filterfm_jax.stages.core import Pretrained
from filterfm_jax.stages.protocol import Streaming
from filterfm_jax.store.description import Description

if TYPE_CHECKING:
    from filterfm_jax.stages.physics import Physics
else:
    Physics = object

ADAPTED = ("primer", "correction")  # The stored names of the warm start and the equations.
TUNED = ("adapter", "scaling", "fallback", "taught")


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
        description: object,
        fingerprint: str,
        jax_only: bool = False,
        is_default: bool = False,
        physics: Physics | None = None,
    ) -> None:
        given = params, Description.of(description), fingerprint, jax_only, is_default, physics
        vars(self).update(zip((x.name for x in dataclasses.fields(self)), given, strict=True))

    def __reduce__(self) -> tuple[type["Weights"], tuple[object, ...]]:
        """Without what earlier calls have cached, which would bring JAX to a cluster's workers."""
        return type(self), tuple(getattr(self, x.name) for x in dataclasses.fields(self))

    @functools.cached_property
    def _config(self) -> object:
        return config_of(self.description)

    @property
    def config(self) -> object:
        return self._config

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
            "micro": not settings.get("tones", True),
        }
        older = v1.kinds(settings) if self.description.is_legacy else []
        return [kind for kind, holds in found.items() if holds] + older

    def without(self, *names: str) -> "Weights":
        """Less those parameters, and the settings of the same names."""
        params = {k: x for k, x in self.params.items() if k not in names}
        settings = {k: x for k, x in self.description.settings.items() if k not in names}
        return Weights(
            params, Description(self.description.preset, json.dumps(settings)), "", self.jax_only
        )

    @functools.cached_property
    def pretrained(self) -> "Weights":
        """The weights that any adapting and fine-tuning began with."""
        if self.description.preset not in ("adapted", "tuned"):
            return self
        params = {k: x for k, x in self.params.items() if k not in ADAPTED + TUNED}
        settings = {k: x for k, x in self.description.settings.items() if k not in LEARNED}
        return Weights(params, Description("streaming", json.dumps(settings)), "", self.jax_only)

    @functools.cached_property
    def core(self) -> Streaming:
        base = self.pretrained
        if not base.description.is_legacy:
            return Pretrained(base.params, base.description, self.jax_only)
        from filterfm_jax.legacy import stage  # It loads JAX.

        return stage.Pretrained(base.params, base.description)

    @functools.cached_property
    def backend(self) -> str:
        """What runs the pretrained filter on a CPU: "native" or "jax"."""
        streaming = self.pretrained.description.preset == "streaming"
        return "native" if streaming and self.core.in_c else "jax"

    @functools.cached_property
    def chains(self) -> dict:
        return {}

    def period(self, given: object) -> object:
        """A model that learned at one period keeps to it, unless it is told another."""
        learned = self.description.settings.get("period")
        return learned if given is None and learned else given
