"""The settings that fine-tuning adds to a model's."""

import dataclasses
from collections.abc import Mapping

from filterfm_jax.interface.requirements import require, require_at_least
from filterfm_jax.store.settings import added, from_dict


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdapterConfig:
    """An adapter from a model's channels to other states.

    Attributes:
        channel_names: Empty if the training data had no names; likewise the other names.
        period: The usual time between the training data's rows, or 0 if it had no times.
        drift_span: The rows over which its departure from the sensors is averaged, to be kept
            within what it was taught; 0 leaves it free.
        activation: A function of `jax.nn`.
    """

    num_channels: int
    num_states: int
    channel_names: tuple[str, ...] = ()
    state_names: tuple[str, ...] = ()
    period: float = 0.0
    adapter_width: int = 48
    num_inputs: int = added(0)
    input_names: tuple[str, ...] = added(())
    drift_span: float = added(0.0)
    activation: str = added("relu")

    def __post_init__(self) -> None:
        require_at_least(self, 1, "num_channels", "num_states", "adapter_width")
        require_at_least(self, 0, "period", "drift_span")
        for kind in ("channel", "state"):
            names = getattr(self, f"{kind}_names")
            distinct = not names or len(set(names)) == len(names) == getattr(self, f"num_{kind}s")
            require(distinct, f"{kind}_names", f"one distinct name per {kind}", names)

    @classmethod
    def of(cls, settings: Mapping[str, object]) -> "AdapterConfig":
        """From all of a model's settings."""
        own = (field.name for field in dataclasses.fields(cls))
        return from_dict(cls, {name: settings[name] for name in own if name in settings})
