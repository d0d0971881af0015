"""A model's settings as plain values. Its config is built on demand, since that loads JAX."""

import dataclasses
import functools
import json
from typing import TYPE_CHECKING

from filterfm_jax.settings import EXECUTION, from_dict, to_dict

if TYPE_CHECKING:
    from filterfm_jax.network.config import ModelConfig
else:
    ModelConfig = object

PRESETS = {name: f"{name.title()}Config" for name in ("paper", "streaming", "tuned", "adapted")}


@dataclasses.dataclass(frozen=True)
class Description:
    """`text` is the settings in JSON, which makes this hashable."""

    preset: str
    text: str

    @classmethod
    def of(cls, config: "Description | ModelConfig") -> "Description":
        if isinstance(config, Description):
            return config
        preset = next(name for name, kind in PRESETS.items() if type(config).__name__ == kind)
        return cls(preset, json.dumps(to_dict(config)))

    def __reduce__(self) -> tuple[type["Description"], tuple[str, str]]:
        return Description, (self.preset, self.text)

    @functools.cached_property
    def settings(self) -> dict:
        """What the model is, leaving out how it is run."""
        return {name: x for name, x in json.loads(self.text).items() if name not in EXECUTION}

    @functools.cached_property
    def config(self) -> ModelConfig:
        from filterfm_jax.network import config

        return from_dict(getattr(config, PRESETS[self.preset]), json.loads(self.text))
