"""The spans of time that a series has covered, by which rows that are sent again are known.

A time alone cannot tell such a row from one whose clock was set back, so each span also keeps the
checksums of a few of its rows.
"""

import itertools
import zlib
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from filterfm_jax.tables.live_clock import FAR, LiveClock

MOST_SPANS = 6
STRIDE = 12  # Usual intervals between a span's latest marks, since its last rows may be revised.
_FIRST_PIECE, _LARGEST = 100_000, Decimal(2**61)

Mark = tuple[str, int]
"""A row's time, and the checksum of its values."""


class Span(NamedTuple):
    """Rows that followed each other with no leap of the clock. `marks` are in time order."""

    first: str
    last: str
    marks: tuple[Mark, ...] = ()

    def holds(self, time: Decimal) -> bool:
        return Decimal(self.first) <= time <= Decimal(self.last)


Spans = tuple[Span, ...]
"""The clock is at the end of the last one."""


def rough_checksum(values: np.ndarray) -> int:
    """In float32, since another reader may find another last digit."""
    with np.errstate(over="ignore"):
        return zlib.crc32(np.where(np.isnan(values), np.nan, values + 0.0).astype("f4").tobytes())


def from_lists(stored: Iterable[list]) -> Spans:
    return tuple(Span(first, last, tuple(map(tuple, marks))) for first, last, marks in stored)


def of_clock(clock: LiveClock) -> Spans:
    """What a clock alone shows: one span, and another if its last row leapt.

    A fleet of version 1 noted the end of its first piece as the earliest time, so room is left.
    """
    if clock.last is None:
        return ()
    step, last = Decimal(min(clock.recent, default=0)), Decimal(clock.last)
    leapt = len(clock.recent) > 1 and clock.recent[-1] > FAR * step
    end = last - Decimal(clock.recent[-1]) + step / 2 if leapt else last
    first = max(min(Decimal(clock.earliest or last), end) - _FIRST_PIECE * step, -_LARGEST)
    return Span(str(first), str(end)), *[Span(clock.last, clock.last)] * leapt


def extended(spans: Spans, mark: Mark, usual: float, anew: bool) -> Spans:
    """With one more row, which begins a span if the clock has leapt `anew`."""
    if anew or not spans:
        return _fewer((*spans, Span(mark[0], mark[0], (mark,))))
    marks = spans[-1].marks
    if (
        len(marks) > 1
        and not float(Decimal(marks[-1][0]) - Decimal(marks[-2][0])) >= STRIDE * usual
    ):
        marks = marks[:-1]
    return (*spans[:-1], Span(spans[-1].first, mark[0], (*marks[:1], *marks[1:][-2:], mark)))


def _fewer(spans: Spans) -> Spans:
    """Joins the earliest two that lie behind the clock, or else forgets the oldest other one."""
    if len(spans) <= MOST_SPANS:
        return spans
    behind = [n for n, x in enumerate(spans[:-1]) if Decimal(x.last) <= Decimal(spans[-1].last)]
    behind.sort(key=lambda n: Decimal(spans[n].first))
    for a, b in itertools.pairwise(behind):
        early, late = spans[a], spans[b]
        if Decimal(early.last) <= Decimal(late.first):
            joined = Span(early.first, late.last, early.marks[:1] + late.marks[-1:])
            return tuple(
                joined if n == max(a, b) else x for n, x in enumerate(spans) if n != min(a, b)
            )
    gone = next((n for n in range(len(spans) - 1) if n not in behind), 0)
    return spans[:gone] + spans[gone + 1 :]


class Arrived(NamedTuple):
    """Some rows in time order: their distances from any time, and the checksum of any one."""

    since: Callable[[str], Float[np.ndarray, "rows"]]
    checksum: Callable[[int], int]

    def place_of(self, mark: Mark) -> int | None:
        places = np.flatnonzero(self.since(mark[0]) == 0).tolist()
        return next((n for n in reversed(places) if self.checksum(n) == mark[1]), None)


def covered(
    spans: Spans, clock: LiveClock, rows: Arrived, known: set[int]
) -> tuple[Bool[np.ndarray, "rows"], Bool[np.ndarray, "rows"]]:
    """The rows that are known to be sent again, and those that may be.

    The first lie in a span of which a marked row came too; its number is added to `known`. The
    others lie behind the clock, in a span that nothing shows to be another clock's.
    """
    behind = rows.since(spans[-1].last) < 0
    again, perhaps = np.zeros_like(behind), np.zeros_like(behind)
    for n, span in enumerate(spans):
        if (inside := (rows.since(span.first) >= 0) & (rows.since(span.last) <= 0)).any():
            if n in known or any(rows.place_of(x) is not None for x in span.marks):
                known.add(n)
                again |= inside
            elif not _is_contradicted(span, clock, rows) and not _overlaps(span, spans[n + 1 :]):
                perhaps |= inside & behind
    return again, perhaps


def _is_contradicted(span: Span, clock: LiveClock, rows: Arrived) -> bool:
    """Whether rows that hold none of its marks pass over one, or follow a row that did."""
    if clock.stray and 0 < rows.since(clock.stray)[0] <= FAR * clock.usual:
        return True
    if (
        span.marks
        and span.marks[0][0] == span.first
        and rows.since(span.first)[0] <= clock.usual / 2
    ):
        return True
    return any((x := rows.since(time))[0] < 0 < x[-1] for time, _ in span.marks)


def _overlaps(span: Span, others: Spans) -> bool:
    first, last = Decimal(span.first), Decimal(span.last)
    return any(Decimal(x.first) <= last and first <= Decimal(x.last) for x in others)
