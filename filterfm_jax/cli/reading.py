"""Says how a table was read, so that a misreading cannot be silent."""

from collections.abc import Iterable, Iterator

import numpy as np

from filterfm_jax.interface.estimate import VERDICTS
from filterfm_jax.tables import clock, suspects
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.names import some
from filterfm_jax.tables.selection import Selection

_MOST_LISTED = 24


def described(
    selection: Selection, role: str = "filtered", most: int | None = _MOST_LISTED
) -> Iterator[str]:
    time = " + ".join(map(str, selection.time_columns))
    turned = any(len(rows) > 1 and (np.diff(rows) < 0).all() for rows in selection.series)
    yield f"time: {time or 'none; rows are taken as evenly spaced'}{' (newest first)' * turned}"
    times, unit = selection.times, selection.unit
    if unit.per != 1:
        yield f"the clock counts in units of {unit.tick:g} s, and rates are per second"
    elif unit.name in ("day", "month", "year"):
        yield f"the clock counts in {unit.name}s, and rates are per {unit.name}"
    if times is not None and any(clock.in_bursts(times[rows]) for rows in selection.series):
        yield "rows come in bursts, and count as evenly spaced unless the readings show otherwise"
    series = f" in {len(selection.series)} series" if len(selection.series) > 1 else ""
    yield f"{role}{series}: {some(selection.channels, most)}"
    if selection.input_columns:
        yield f"inputs: {some(selection.input_columns, most)}"
    if selection.left_alone:
        reasons = (f"{name} ({reason})" for name, reason in selection.left_alone.items())
        yield f"left alone: {some(reasons, most)}"
    yield from (f"left out: {what}" for what in selection.left_out)


def doubts(selection: Selection, hints: Hints) -> Iterator[str]:
    return (f"warning: {doubt}" for doubt in suspects.warnings_about(selection, hints))


def treated(
    selection: Selection, hints: Hints, as_is: bool, rotations: bool = True
) -> tuple[Selection, Hints, list[str]]:
    """Acts on clear evidence in a whole file. Also gives what to say, with any doubts left."""
    notes: list[str] = []
    if not as_is:
        selection, notes = suspects.without_sentinels(selection)
        hints, more = suspects.with_rotations(selection, hints) if rotations else (hints, [])
        notes += more
    said = [f"taken so, unless --as-is is passed: {note}" for note in notes]
    return selection, hints.timed(selection), [*said, *doubts(selection, hints)]


def fault_counts(verdicts: np.ndarray) -> np.ndarray:
    """Of [rows, channels], as [channels, verdicts]."""
    return (verdicts[..., None] == np.arange(len(VERDICTS))).sum(0)


def faults(channels: Iterable[object], counts: np.ndarray) -> Iterator[str]:
    found = [
        f"{name} {count} {fault}"
        for name, row in zip(channels, counts, strict=True)
        for (fault, _), count in zip(VERDICTS, row, strict=True)
        if fault and count
    ]
    yield f"readings flagged: {some(found) or 'none'}"
