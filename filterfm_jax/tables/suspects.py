"""Readings that are not what they seem: treated where the evidence is clear, and else warned of."""

import dataclasses
import os
from collections.abc import Collection, Hashable, Iterable, Iterator

import numpy as np
from jaxtyping import Float

from filterfm_jax.tables import conventions, roles
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.names import flag, resolved
from filterfm_jax.tables.selection import Selection

_USUAL_SENTINELS = (99, 999, 9999, 99999, 999999, 999.9, 9999.9, 32767, 32768, 65535, 9.9e37)
_NEGATIVE_MARKS = (-1, -9, -127, -200)
_TURNS = {"deg": 360, "rad": 2 * np.pi}


def _numbers(selection: Selection, names: Iterable[Hashable]) -> list[int]:
    return [selection.channels.index(x) for x in resolved(selection.channels, list(names))]


def without_sentinels(selection: Selection) -> tuple[Selection, list[str]]:
    """Also says what was taken for no reading."""
    readings, notes = selection.readings, []
    for index, name in enumerate(selection.channels):
        for value, count in [x[:2] for x in _sentinels(readings[:, index]) if x[2]]:
            readings = readings.copy() if readings is selection.readings else readings
            readings[readings[:, index] == value, index] = np.nan
            notes.append(f"{value:g} in {count} rows of {name!r} means no reading")
    return dataclasses.replace(selection, readings=readings), notes


@np.errstate(all="ignore")
def with_rotations(selection: Selection, hints: Hints) -> tuple[Hints, list[str]]:
    """Adds the angles and the quaternions that are seen to wrap or flip, and says so."""
    rotating = hints.groups("quaternions")
    named = (*hints.angles, *(x for group in (*rotating, *hints.groups("same")) for x in group))
    taken, angles, groups, notes = set(_numbers(selection, named)), {}, [], []
    for members in _quaternions(selection, taken):
        rows = selection.readings[:, members]
        if ((rows[1:] * rows[:-1]).sum(1) < -0.9).any():
            groups.append([selection.channels[n] for n in members])
            notes.append(f"{', '.join(map(str, groups[-1]))} are a quaternion")
            taken |= set(members)
    for index, name in enumerate(selection.channels):
        for unit, clear in () if index in taken else _wraps(name, selection.readings[:, index]):
            if clear:
                angles[name] = 2 * np.pi / _TURNS[unit]
                notes.append(f"{name!r} is an angle in {unit}")
    return dataclasses.replace(
        hints,
        angles={**hints.angles, **angles},
        told={**hints.told, "quaternions": [*rotating, *groups]},
    ), notes


def warnings_about(selection: Selection, hints: Hints | None = None) -> list[str]:
    """None about what `hints` explain."""
    found, hints = list[str](), hints or Hints()
    angles = _numbers(selection, hints.angles)
    with np.errstate(all="ignore"):
        for index, name in enumerate(selection.channels):
            values, leading = selection.readings[:, index], index == 0 and selection.times is None
            if (
                roles.holds_times(name, values)
                or roles.is_epoch(values)
                or (leading and _ticks(values))
            ):
                found.append(
                    f"Column {name!r} looks like times, but is filtered as a signal; "
                    f"pass {flag('time', [name])} or {flag('exclude', [name])}."
                )
            found += suspicions(name, values, index in angles)
        rotating = [n for group in hints.groups("quaternions") for n in _numbers(selection, group)]
        for members in _quaternions(selection, rotating):
            names = [selection.channels[n] for n in members]
            found.append(
                f"Columns {', '.join(map(str, names))} look like a quaternion, whose sign can "
                f"flip; if they are one, pass {flag('quaternion', names)}."
            )
    return found


def _quaternions(selection: Selection, taken: Collection[int]) -> Iterator[range]:
    first = 0
    while first + 4 <= len(selection.channels):
        names, members = selection.channels[first : first + 4], range(first, first + 4)
        if set(taken).isdisjoint(members) and _is_quaternion(names, selection.readings[:, members]):
            yield members
            first += 3
        first += 1


def _ticks(values: Float[np.ndarray, "rows"]) -> bool:
    """It never falls, and most of its steps are alike."""
    steps = np.diff(values)
    if len(steps) < 8 or not (steps > 0).all():
        return False
    return bool(np.median(np.abs(steps / np.median(steps) - 1)) < 0.01)


def _is_quaternion(names: list[Hashable], rows: Float[np.ndarray, "rows 4"]) -> bool:
    """Of unit length, and named as one or moving in all four."""
    rows = rows[np.isfinite(rows).all(1) & rows.any(1)]
    if len(rows) == 0 or np.quantile(np.abs(np.linalg.norm(rows, axis=1) - 1), 0.9) > 0.06:
        return False
    spelled = [conventions.words(name) for name in names]
    stem = len(os.path.commonprefix(spelled))  # noqa: RUF071 (these are not paths)
    letters = "".join(name[stem : stem + 1] for name in spelled)
    named = letters in conventions.QUATERNION_NAMES and (rows % 1 != 0).any()
    return bool(named or ((rows.std(0) > 0.02).all() and (rows % 1 != 0).any()))


@np.errstate(all="ignore")
def _sentinels(readings: Float[np.ndarray, "rows"]) -> Iterator[tuple[float, int, bool]]:
    """Each extreme that stands apart, its count, and whether it is clearly no reading.

    That is so only for a logger's usual marks: a zero may be a machine at rest.
    """
    values = readings[np.isfinite(readings)]
    distinct = np.unique(values)
    if len(distinct) < 6:
        return
    for extreme, nearest in ((distinct[0], distinct[1]), (distinct[-1], distinct[-2])):
        rest, count = values[values != extreme], int((values == extreme).sum())
        repeated, gap = extreme % 1 == 0 and count > 1, abs(extreme - nearest)
        usual = bool(np.isclose(abs(extreme), _USUAL_SENTINELS, rtol=1e-7).any())
        negative = (
            repeated and extreme < 0 <= nearest and -extreme > np.median(np.diff(distinct)) * 1.5
        )
        if (gap > 3 * rest.std() and (repeated or usual)) or negative:
            clear = (usual and gap > 6 * rest.std()) or (
                negative and (usual or extreme in _NEGATIVE_MARKS) and -extreme > 0.5 * rest.std()
            )
            yield float(extreme), count, bool(clear)
            values = rest


def _wraps(name: Hashable, readings: Float[np.ndarray, "rows"]) -> Iterator[tuple[str, bool]]:
    """A unit in which it wraps, and whether that is clear.

    It is clear where leaps become as small as the other steps. A vane's steps are all large, so
    for it the name is evidence, or readings that crowd both ends of a turn and shun its middle.
    """
    values = readings[np.isfinite(readings)]
    named = bool(conventions.ANGLE_NAME.fullmatch(conventions.words(name)))
    for unit, turn in _TURNS.items() if len(np.unique(values)) >= (3 if named else 6) else ():
        low, high, steps = values.min(), values.max(), np.abs(np.diff(values))
        leaps = steps > 0.75 * turn
        if unit == "rad" and (values % 1 == 0).all():
            continue
        if high - low > 1.1 * turn or low < -0.6 * turn or high > 1.1 * turn or not leaps.any():
            continue
        start = lowest_angle(values, turn)
        counts = np.histogram(values, np.nan_to_num(start) + np.linspace(0, turn, 9))[0]
        crowded = counts[[0, -1]].min() > 5 + 3 * counts[1:-1].min() and counts[[1, -2]].all()
        twitchy = crowded and leaps.mean() > 0.02 and np.median(steps[~leaps]) > 0.05 * turn
        if np.isfinite(start) and (named or twitchy):
            yield unit, True
        elif steps.max() > 0.85 * turn and np.median(steps) < 0.1 * turn:
            rest = np.median(np.abs(steps[leaps] - turn))
            yield unit, bool(rest <= 2 * np.quantile(steps[~leaps], 0.9))


def lowest_angle(readings: Float[np.ndarray, "rows"], turn: float) -> float:
    """Zero or minus half a turn, whichever starts the turn that holds the readings; else NaN."""
    known = readings[np.isfinite(readings)] / turn
    low, high, slack = known.min(initial=0), known.max(initial=0), 5e-3
    if low > -slack and 0.5 + slack < high < 1 + slack:
        return 0.0
    return -turn / 2 if low > -0.5 - slack and high < 0.5 + slack else np.nan


def suspicions(name: Hashable, readings: Float[np.ndarray, "rows"], wraps: bool) -> Iterator[str]:
    for value, count, _ in _sentinels(readings):
        yield (
            f"Column {name!r} holds {value:g} in {count} rows, apart from its other values; "
            f"if that means no reading, pass {flag('na-values', [f'{name}={value:.15g}'])}."
        )
        readings = readings[readings != value]
    for unit, _ in () if wraps else _wraps(name, readings):
        advice = flag("angles", [f"{name}:{unit}"])
        yield f"Column {name!r} seems to wrap; for an angle, pass {advice}."
