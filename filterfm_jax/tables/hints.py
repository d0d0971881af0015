"""What the user says of a table's channels."""

import dataclasses
import math
from collections.abc import Hashable, Mapping

import numpy as np

from filterfm_jax.tables.durations import Unit, short_interval
from filterfm_jax.tables.names import listed
from filterfm_jax.tables.selection import Selection


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hints:
    """Channels go by name, and intervals and frequencies stay as they were given.

    Attributes:
        angles: Each angle's radians per unit.
        told: The model's other options.
        unit: How the table's clock counts.
        interval: The ticks between rows that are close together, if that is known.
        rounded: Whether results lose the digits that mean nothing, as the command's do.
    """

    noise_std: float | Mapping[Hashable, float] | None = None
    angles: Mapping[Hashable, float] = dataclasses.field(default_factory=dict)
    period: object = None
    told: Mapping[str, object] = dataclasses.field(default_factory=dict)
    unit: Unit = Unit()
    interval: float = math.nan
    rounded: bool = False

    def groups(self, name: str) -> list[list[Hashable]]:
        return [listed(x) for x in listed(self.told.get(name))]

    def timed(self, selection: Selection) -> "Hints":
        """These hints for the clock of that table."""
        times, interval = selection.times, math.nan
        if times is not None and self.told.keys() & {"bandwidth", "tones"}:
            interval = short_interval(np.concatenate([np.diff(times[x]) for x in selection.series]))
        unit = selection.unit.with_period(self.period)
        return dataclasses.replace(self, unit=unit, interval=interval)

    @property
    def period_in_ticks(self) -> float | None:
        return None if self.period is None else self.unit.interval(self.period, "period")
