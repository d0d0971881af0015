"""Places one series' rows of a piece in time, by the rule of a live stream.

Rows that are sent again are left out, and so are late ones. But two that are far behind show that
the clock was wrong or has been reset, and the series goes on from them.
"""

import zlib
from collections.abc import Iterable
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from filterfm_jax.tables import spans
from filterfm_jax.tables.live_clock import FAR, LiveClock

if TYPE_CHECKING:
    from filterfm_jax.tables.stamps import Stamps
else:
    Stamps = object

_MOST_SEEN, _RECENT = 1000, 5
_MOSTLY = 0.9  # The share of steps that go forwards, in a table that is in the order of arrival.


class Past(NamedTuple):
    """`seen` has a checksum for each of the rows at the clock's last time."""

    clock: LiveClock = LiveClock()
    seen: tuple[int, ...] = ()
    covered: spans.Spans = ()

    @classmethod
    def stored(cls, clock: dict, seen: Iterable[int] = (), covered: list | None = None) -> "Past":
        """From JSON. A lone stream's state has no spans, and nor has a fleet of version 1."""
        own = LiveClock.from_dict(clock)
        return cls(own, tuple(seen), spans.from_lists(covered) if covered else spans.of_clock(own))


class Placed(NamedTuple):
    """The new rows in the order of filtering, and the time before each, or NaN for one period.

    `late` counts the rows that were left out, though they are not known to have come before.
    """

    rows: np.ndarray
    dt: np.ndarray
    past: Past
    late: int = 0
    went_back: bool = False


def checksum(values: np.ndarray) -> int:
    """Of one row's readings and inputs."""
    return zlib.crc32(np.where(np.isnan(values), np.nan, values).tobytes())


def noted(seen: tuple[int, ...], sums: Iterable[int]) -> tuple[int, ...]:
    return (*seen, *sums)[-_MOST_SEEN:]


def stretches(rows: np.ndarray, times: np.ndarray) -> list[np.ndarray] | None:
    """Rows in the order of their arrival, cut where the clock is reset, and each part then sorted.

    None if they are in no order at all.
    """
    steps = np.diff(own := times[rows])
    if not len(back := np.flatnonzero(steps < 0) + 1):
        return [rows]
    if not (steps > 0).any() and len(back) > (len(steps) > 1):
        return [rows[::-1]]
    if len(back) > max(2, (1 - _MOSTLY) * len(steps)):
        return None
    back, usual = back[back < len(own) - 1], np.median(steps[steps > 0]) if steps.max() > 0 else 0
    far = (own[back - 1] - own[back] > FAR * usual) | ((own[back] <= own[0]) & (back > 3))
    parts = np.split(rows, back[far & (own[back + 1] < own[back - 1])])
    return [part[np.argsort(times[part], kind="stable")] for part in parts]


def _arrived(stamps: Stamps, values: np.ndarray, rows: np.ndarray) -> spans.Arrived:
    return spans.Arrived(
        lambda time: stamps.since(rows, time), lambda n: spans.rough_checksum(values[rows[n]])
    )


def placed(past: Past, stamps: Stamps, values: np.ndarray, parts: list[np.ndarray]) -> Placed:
    """Each of the `parts` is in time order. Those before the last row that was taken are old."""
    if len(parts) > 1 and past.covered and (marks := past.covered[-1].marks):
        held = (_arrived(stamps, values, x).place_of(marks[-1]) is not None for x in parts)
        parts = parts[next((n for n, x in enumerate(held) if x), 0) :]
    found = []
    for part in parts:
        found.append(_sifted(past, stamps, values, part))
        past = found[-1].past
    rows, dt, _, late, went_back = zip(*found, strict=True)
    return Placed(np.concatenate(rows), np.concatenate(dt), past, sum(late), any(went_back))


def _sifted(past: Past, stamps: Stamps, values: np.ndarray, rows: np.ndarray) -> Placed:
    if (last := past.clock.last) is None:
        return _taken(past, stamps, values, rows)
    arrived, since, seen = _arrived(stamps, values, rows), stamps.since(rows, last), list(past.seen)
    repeated = []
    for place in np.flatnonzero(since == 0):
        if (found := checksum(values[rows[place]])) in seen:
            seen.remove(found)
            repeated.append(place)
    known = {len(past.covered) - 1} if repeated else set()
    again, perhaps = spans.covered(past.covered, past.clock, arrived, known)
    again[since == 0], added = False, np.zeros_like(again)
    again[repeated] = True
    if repeated:
        anchor = repeated[-1]
        # What stands above the last row that was taken, and before all spans, is no new clock.
        earliest = min((x.first for x in past.covered), key=Decimal)
        perhaps |= (rows < rows[anchor]) & (stamps.since(rows, earliest) < 0)
        if (np.diff(rows) > 0).sum() >= _MOSTLY * (len(rows) - 1) - 1:
            own = (stamps.since(rows, past.covered[-1].first) >= 0) & (since < 0)
            added = own & again & (rows > rows[anchor])
    new, stray = ~again & ~perhaps, past.clock.stray
    behind, went_back = rows[new & (since < 0)], False
    if len(behind) and past.clock.is_far_behind(now := Decimal(stamps.text(behind[0]))):
        went_back = len(behind) > 1 or (stray is not None and now > Decimal(stray))
        stray = str(now)
    new &= went_back | (since >= 0)
    late = int((~new & ~again | added).sum())
    if new.any():
        return _taken(past, stamps, values, rows[new])._replace(late=late, went_back=went_back)
    clock = LiveClock(last, past.clock.earliest, stray, past.clock.recent)
    return Placed(rows[:0], np.zeros(0), past._replace(clock=clock), late)


def _taken(past: Past, stamps: Stamps, values: np.ndarray, rows: np.ndarray) -> Placed:
    """All of the `rows`, which are in time order."""
    dt, last = stamps.intervals(rows, past.clock.last), stamps.text(rows[-1])
    dt[dt < 0], moved = np.nan, np.flatnonzero(dt != 0)
    latest = values[rows[moved[-1] if len(moved) else 0 :][-_MOST_SEEN:]]
    seen = noted(() if len(moved) else past.seen, map(checksum, latest))
    steps = dt[dt > 0]
    steps = steps[steps <= FAR * np.median(steps)] if len(steps) > _RECENT else steps
    recent = (*past.clock.recent, *steps[-_RECENT:].tolist())[-_RECENT:]
    clock = LiveClock(last, past.clock.earliest or stamps.text(rows[0]), None, recent)

    # Only the rows that can end up as marks are noted.
    leaps = np.flatnonzero(dt > FAR * clock.usual)[1 - spans.MOST_SPANS :].tolist()
    starts, covered = {*leaps, *[0] * bool(np.isnan(dt[0]))}, past.covered
    ends = {n - 1 - spans.STRIDE * k for n in (*leaps, len(rows)) for k in range(3)}
    for n in sorted(x for x in starts | ends if x >= 0):
        mark = stamps.text(rows[n]), spans.rough_checksum(values[rows[n]])
        covered = spans.extended(covered, mark, clock.usual, n in starts)
    return Placed(rows, dt, Past(clock, seen, covered))


def later(past: Past, stamps: Stamps, rows: np.ndarray) -> Placed:
    """For a log that is read once, in time order: only the last time is remembered."""
    last = LiveClock(stamps.text(rows[-1]))
    return Placed(rows, stamps.intervals(rows, past.clock.last), Past(last))
