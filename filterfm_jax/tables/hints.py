"""What the user says of a table's channels."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hints:
    """Channels go by name. `angles` gives each one's radians per unit.

    `bounds` is a pair for all the channels, or maps names to pairs.
    """

    noise_std: float | Mapping[Hashable, float] | None = None
    angles: Mapping[Hashable, float] = dataclasses.field(default_factory=dict)
    quaternions: Sequence[Sequence[Hashable]] = ()
    period: float | None = None
    same: Sequence[Sequence[Hashable]] = ()
    keep_outliers: bool = False
    bounds: object = None
    max_rate: float | Mapping[Hashable, float] | None = None
    on_change: Sequence[Hashable] = ()
