"""Warnings for readings that are probably not what they seem."""

import os
from collections.abc import Collection, Hashable, Iterator

import numpy as np
from jaxtyping import Float

from filterfm_jax.tables import conventions, roles
from filterfm_jax.tables.selection import Selection, flag

_USUAL_SENTINELS = (99, 999, 9999, 99999, 999999, 999.9, 9999.9, 32767, 32768, 65535, 9.9e37)


def warnings_about(
    selection: Selection, angles: Collection[int] = (), in_quaternions: Collection[int] = ()
) -> list[str]:
    """The other arguments number the channels that the user has already explained."""
    found: list[str] = []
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
        first = 0
        while first + 4 <= len(selection.channels):
            names, members = selection.channels[first : first + 4], range(first, first + 4)
            taken = any(member in in_quaternions for member in members)
            if not taken and _is_quaternion(names, selection.readings[:, members]):
                found.append(
                    f"Columns {', '.join(map(str, names))} look like a quaternion, whose sign can "
                    f"flip; if they are one, pass {flag('quaternion', names)}."
                )
                first += 3
            first += 1
    return found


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


def suspicions(name: Hashable, readings: Float[np.ndarray, "rows"], wraps: bool) -> Iterator[str]:
    values = readings[np.isfinite(readings)]
    distinct = np.unique(values)
    if len(distinct) < 6:
        return
    for extreme, nearest in ((distinct[0], distinct[1]), (distinct[-1], distinct[-2])):
        rest, count = values[values != extreme], int((values == extreme).sum())
        repeated = extreme % 1 == 0 and count > 1
        apart = abs(extreme - nearest) > 3 * rest.std()
        if (apart and (repeated or abs(extreme) in _USUAL_SENTINELS)) or (
            repeated and extreme < 0 <= nearest and -extreme > np.median(np.diff(distinct)) * 1.5
        ):
            yield (
                f"Column {name!r} holds {extreme:g} in {count} rows, apart from its other values; "
                f"if that means no reading, pass --na-values={extreme:g}."
            )
            values = rest
    for unit, turn in (("deg", 360), ("rad", 2 * np.pi)):
        low, high = values.min(), values.max()
        within = high - low <= 1.1 * turn and low >= -0.6 * turn and high <= 1.1 * turn
        steps = np.abs(np.diff(values))
        if not wraps and within and steps.max() > 0.85 * turn and np.median(steps) < 0.1 * turn:
            yield f"Column {name!r} seems to wrap; for an angle, pass --angles '{name}:{unit}'."
