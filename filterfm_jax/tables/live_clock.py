"""Places a live stream's rows in time, though some come late and the clock may be set anew."""

import dataclasses
import statistics
from decimal import Decimal

FAR = 32  # In usual intervals. A row that is further behind may be the first of a new clock.
_RECENT = 15
_STUCK = 100  # Rows. A coarse clock ticks before this.


@dataclasses.dataclass(frozen=True)
class LiveClock:
    """Times are exact decimals, so that a restart finds the same intervals as an unbroken run.

    Attributes:
        last: The time of the last row that was placed.
        earliest: That of the first.
        stray: That of the row before, if it was far behind.
        recent: The latest positive intervals.
        still: For how many rows from the start the clock has not moved.
    """

    last: str | None = None
    earliest: str | None = None
    stray: str | None = None
    recent: tuple[float, ...] = ()
    still: int = 0

    @classmethod
    def from_dict(cls, values: dict) -> "LiveClock":
        return dataclasses.replace(cls(**values), recent=tuple(values.get("recent", ())))

    @property
    def is_stuck(self) -> bool:
        return not self.recent and self.still >= _STUCK

    @property
    def usual(self) -> float:
        """Zero until there are two intervals, since a lone one may lead to a wrong stamp."""
        return statistics.median_low(self.recent) if len(self.recent) > 1 else 0.0

    def placed(self, now: Decimal) -> tuple["LiveClock", bool, float | None]:
        """The next clock, whether the row has a place, and its interval (None for one period)."""
        if self.last is None:
            return LiveClock(str(now), str(now)), True, None
        dt = float(now - Decimal(self.last))
        if dt < 0:
            doubted = self.is_far_behind(now)
            if not doubted or self.stray is None or now < Decimal(self.stray):
                return dataclasses.replace(self, stray=str(now) if doubted else None), False, None
            dt = float(now - Decimal(self.stray))
        recent = (*self.recent, dt)[-_RECENT:] if dt > 0 else self.recent
        still = min(self.still + 1, _STUCK)
        moved = LiveClock(str(now), self.earliest, None, recent, still)
        return moved, True, None if moved.is_stuck else dt

    def is_far_behind(self, now: Decimal) -> bool:
        """Also where the clock starts again from its first time, however soon."""
        if float(Decimal(self.last or now) - now) > FAR * self.usual:
            return True
        back_to = Decimal(self.stray or now)
        return self.earliest is not None and back_to <= Decimal(self.earliest)
