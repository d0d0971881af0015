"""A model's parameters and settings, and the choice of the back end that runs them."""

import dataclasses
import functools
import json

from filterfm_jax.arrays import is_traced
from filterfm_jax.model.adapted import backend as adapted
from filterfm_jax.model.backends.native import NativeBackend
from filterfm_jax.model.backends.protocol import Backend
from filterfm_jax.model.description import Description, ModelConfig
from filterfm_jax.model.tensors import flattened
from filterfm_jax.native import core


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """All that a model's answers depend on. The fingerprint covers `params` and the settings.

    Attributes:
        description: It may be given as a config.
        jax_only: Whether bare calls keep off the native core.
        is_default: Whether these were loaded as "the newest", and so stand in for earlier ones.
    """

    params: dict
    description: Description
    fingerprint: str
    jax_only: bool = False
    is_default: bool = False

    def __init__(
        self,
        params: dict,
        description: "Description | ModelConfig",
        fingerprint: str,
        jax_only: bool = False,
        is_default: bool = False,
    ) -> None:
        given = params, Description.of(description), fingerprint, jax_only, is_default
        vars(self).update(zip((x.name for x in dataclasses.fields(self)), given, strict=True))

    @property
    def config(self) -> ModelConfig:
        return self.description.config

    @property
    def is_tuned(self) -> bool:
        return self.description.preset == "tuned"

    @functools.cached_property
    def unadapted(self) -> "Weights":
        """The weights that `adapt` began with, or else these."""
        if self.description.preset != "adapted":
            return self
        params = {k: x for k, x in self.params.items() if k not in adapted.PARAMS}
        settings = {k: x for k, x in self.description.settings.items() if k not in adapted.SETTINGS}
        return Weights(params, Description("streaming", json.dumps(settings)), "", self.jax_only)

    def period(self, given: object) -> object:
        """A model that learned at one period keeps to it, unless it is told another."""
        learned = self.description.settings.get("period")
        return learned if given is None and learned else given

    @functools.cached_property
    def core_parameters(self) -> core.Parameters | None:
        """None unless the native core can run this model, whether or not it was compiled."""
        if self.description.preset != "streaming" or is_traced(self.params):
            return None
        return core.parameters(self.description.settings, flattened(self.params))

    @functools.cached_property
    def backend(self) -> str:
        """What bare calls use: "native" or "jax"."""
        accepted = not self.jax_only and core.accepts(self.unadapted.core_parameters)
        return "native" if accepted else "jax"

    @functools.cached_property
    def _backends(self) -> dict[tuple[int, int, bool], Backend]:
        return {}

    def backend_for(self, channels: int, inputs: int = 0, traced: bool = False) -> Backend:
        key = channels, inputs, not traced and self.backend == "native"
        if key not in self._backends:
            if self.unadapted is not self:
                base = self.unadapted.backend_for(channels, inputs, traced)
                given = self.params, self.description.settings, channels, inputs
                self._backends[key] = adapted.AdaptedBackend.of(base, *given)
            elif key[2] and self.core_parameters:
                self._backends[key] = NativeBackend(core.Core(self.core_parameters, *key[:2]))
            else:
                from filterfm_jax.model.backends.compiled import JaxBackend

                self._backends[key] = JaxBackend.of(self.config, self.params, channels, inputs)
        return self._backends[key]
