"""A model's settings as plain values, which need no JAX."""

import dataclasses
import functools
import json

from filterfm_jax.store.settings import EXECUTION, to_dict

_PRESETS = {"CoreConfig": "streaming"} | {
    f"{name.title()}Config": name for name in ("paper", "streaming", "tuned", "adapted")
}


@dataclasses.dataclass(frozen=True)
class Description:
    """`text` is the settings in JSON, which makes this hashable."""

    preset: str
    text: str

    @classmethod
    def of(cls, config: object) -> "Description":
        if isinstance(config, Description):
            return config
        return cls(_PRESETS[type(config).__name__], json.dumps(to_dict(config)))

    def __reduce__(self) -> tuple[type["Description"], tuple[str, str]]:
        return Description, (self.preset, self.text)

    @functools.cached_property
    def settings(self) -> dict:
        """What the model is, leaving out how it is run."""
        return {name: x for name, x in json.loads(self.text).items() if name not in EXECUTION}

    @property
    def is_legacy(self) -> bool:
        """Whether the weights are `v1` to `v3`, or were trained or learned from one of those."""
        return "revision" in self.settings
