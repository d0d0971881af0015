"""What the user says of a table's channels."""

import dataclasses
from collections.abc import Hashable, Mapping

from filterfm_jax.tables.names import listed


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hints:
    """Channels go by name. `angles` gives each one's radians per unit.

    `told` has the model's other options.
    """

    noise_std: float | Mapping[Hashable, float] | None = None
    angles: Mapping[Hashable, float] = dataclasses.field(default_factory=dict)
    period: float | None = None
    told: Mapping[str, object] = dataclasses.field(default_factory=dict)

    def groups(self, name: str) -> list[list[Hashable]]:
        return [listed(x) for x in listed(self.told.get(name))]
