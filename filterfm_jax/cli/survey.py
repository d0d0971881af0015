"""A first pass over a table in batches, since its oddities may begin in any of them."""

import dataclasses
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from filterfm_jax.tables import suspects
from filterfm_jax.tables.hints import Hints
from filterfm_jax.tables.selection import Choices, Selection, select, settled

_CARRIED = 100  # Rows of the batch before, so that a wrap between the two shows.


class Survey(NamedTuple):
    """`choices` name any column that fills up late, and `hints` any rotation that was seen."""

    choices: Choices
    hints: Hints
    sentinels: dict[Hashable, set[float]]
    notes: list[str]

    def cleaned(self, selection: Selection) -> Selection:
        readings = selection.readings.copy() if self.sentinels else selection.readings
        for name, values in self.sentinels.items():
            column = readings[:, selection.channels.index(name)]
            column[np.isin(column, list(values))] = np.nan
        return dataclasses.replace(selection, readings=readings)


def surveyed(
    tables: Iterator[pd.DataFrame], choices: Choices, hints: Hints, as_is: bool, rotations: bool
) -> Survey:
    first = select(table := next(tables), choices)
    empty = [
        k for k, x in first.left_alone.items() if x == "empty" and table[k].dtype.kind in "fiu"
    ]
    if as_is and not empty:
        return Survey(choices, hints, {}, [])
    names = [x for x in table if x in (*first.channels, *empty)] if empty else first.channels
    roles = dataclasses.replace(choices, time=(), group=(), inputs=(), columns=names)
    marks, ends = {x: set[float]() for x in names}, list[np.ndarray]()
    found, carried = hints, np.zeros((0, len(names)))
    while len(table):
        given = settled(table, roles)
        clean = given if as_is else suspects.without_sentinels(given)[0]
        for name, raw, kept in zip(names, given.readings.T, clean.readings.T, strict=True):
            marks[name] |= set(np.unique(raw[np.isfinite(raw) & np.isnan(kept)]).tolist())
        ends += [np.fmin.reduce(clean.readings), np.fmax.reduce(clean.readings)]
        if rotations and not as_is:
            joined = np.vstack([carried, clean.readings])
            whole = dataclasses.replace(clean, readings=joined, series=[np.arange(len(joined))])
            found, carried = suspects.with_rotations(whole, found)[0], joined[-_CARRIED:]
        table = next(tables, table[:0])

    # What one batch suggests must also hold against the range of all of them.
    angles, sentinels, notes, filled = dict(found.angles), {}, [], []
    for name, extremes in zip(names, np.transpose(ends), strict=True):
        rest = extremes[np.isfinite(extremes) & ~np.isin(extremes, list(marks[name]))]
        low, high = rest.min(initial=np.inf), rest.max(initial=-np.inf)
        filled += [name] * (len(rest) > 0 or name not in empty)
        if apart := {x for x in marks[name] if not low <= x <= high}:
            sentinels[name] = apart
            notes += [f"{x:g} in {name!r} means no reading" for x in sorted(apart)]
        if name in angles and name not in hints.angles:
            if (high - low) * angles[name] > 1.1 * 2 * np.pi:
                del angles[name]
            else:
                notes.append(f"{name!r} is an angle in {'rad' if angles[name] == 1 else 'deg'}")
    rotating = found.groups("quaternions")[len(hints.groups("quaternions")) :]
    notes += [f"{', '.join(map(str, x))} are a quaternion" for x in rotating]
    return Survey(
        choices if filled == first.channels else dataclasses.replace(choices, columns=filled),
        dataclasses.replace(found, angles=angles),
        sentinels,
        [f"taken so, unless --as-is is passed: {note}" for note in notes],
    )
