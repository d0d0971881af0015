"""Makes tables of named arrays in nested groups, as MAT, HDF5, NetCDF and TDMS files hold them."""

import collections
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from filterfm_jax.tables import conventions, limits, preamble
from filterfm_jax.tables.instruments.contents import Contents, framed, named
from filterfm_jax.tables.names import some
from filterfm_jax.tables.omissions import Omissions

_MOST_IN_A_SETTING = 16
Settings = Mapping[str, Mapping[str, str]]
"""Each group's attributes and lone numbers, as text."""


class Variable(NamedTuple):
    """An array that is not loaded yet.

    Attributes:
        kind: NumPy's letter for its values.
        load: Gives its values and their unit.
        axis: The axis of time, where the file says which it is.
        stated: The clock that its own attributes state.
        fault: Why it is left out, if it is.
        clock_group: The nearest group that has a clock of its length.
    """

    group: str
    name: str
    shape: tuple[int, ...]
    kind: str
    load: Callable[[], tuple[np.ndarray, str]]
    axis: int | None = None
    stated: preamble.Stated | None = None
    fault: str = ""
    clock_group: str | None = None

    @property
    def path(self) -> str:
        return f"{self.group}/{self.name}".lstrip("/")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        return self.size if self.is_clock else self.shape[self.axis or 0]

    @property
    def is_clock(self) -> bool:
        timed = self.kind in "Mm" or conventions.CLOCK_NAME.fullmatch(self.name)
        return bool(timed and self.name != "T" and not self.fault and self.size in self.shape)


def _size(variables: Sequence[Variable]) -> int:
    return sum(x.size for x in variables)


def _outwards(group: str) -> Iterator[str]:
    parts = group.split("/") if group else []
    return ("/".join(parts[:count]) for count in range(len(parts), -1, -1))


def _stated(x: Variable, settings: Mapping[str, str]) -> preamble.Stated | None:
    """A rate that is named after the variable, such as `fs_ecg`, comes before its group's."""
    own = f" {conventions.words(x.name)} "
    spelled = {f" {conventions.words(name)} ": text for name, text in settings.items()}
    named_so = {name.replace(own, " "): text for name, text in spelled.items() if own in name}
    return preamble.stated(named_so) or preamble.stated(settings)


def _placed(x: Variable, clocks: Mapping[object, list[Variable]], settings: Settings) -> Variable:
    """With its axis of time and its clock, for which the nearest statement counts."""
    if x.fault or x.kind in "cV":
        return x._replace(fault=x.fault or "not real numbers")
    longest_first = sorted(range(len(x.shape)), key=lambda n: -x.shape[n])
    axes, stated = longest_first if x.axis is None else [x.axis], x.stated
    for level in _outwards(x.group):
        stated = stated or _stated(x, settings.get(level, {}))
        lengths = {clock.size for clock in clocks.get(level, ())}
        for axis in (n for n in axes if x.shape[n] in lengths):
            return x._replace(axis=axis, stated=stated, clock_group=level)
        if stated:
            break
    if x.axis is None and sum(n > 1 for n in x.shape) > 2:
        return x._replace(fault="over two axes, and no clock to show which is time")
    return x._replace(axis=axes[0], stated=stated)


def _table(members: Sequence[Variable], stated: preamble.Stated | None) -> pd.DataFrame:
    rows = members[0].rows
    limits.check_size(rows, _size(members) // rows)
    columns = []
    for x in members:
        values, unit = x.load()
        values = values.ravel() if x.is_clock else np.moveaxis(values, x.axis or 0, 0)
        values = values.reshape(len(values), x.size // rows)
        if len(values) < rows:
            values = pd.DataFrame(values).reindex(range(rows)).to_numpy()
        name = "time" if x.kind == "M" and values.dtype.kind != "M" else x.name
        numbered = range(1, values.shape[1] + 1) if values.shape[1] > 1 else [""]
        columns += [(named(f"{name}{n}", unit), y) for n, y in zip(numbered, values.T, strict=True)]
    table = framed(columns)
    table.attrs[preamble.CLOCK] = stated
    return table


def _set_apart(variables: Sequence[Variable], settings: Settings) -> preamble.Stated | None:
    """The file's only rate, if it stands in a group without the readings, as in a header."""
    stating = {k: x for k, each in settings.items() if (x := preamble.stated(each))}
    largest = max(variables, key=lambda x: x.size)
    return stating.popitem()[1] if len(stating) == 1 and largest.group not in stating else None


def contents(variables: Sequence[Variable], settings: Settings, left_out: Omissions) -> Contents:
    """The arrays of one group that share a clock make a table. The largest is listed first.

    A table goes by its group's name or, where the group has several, by its first array's.
    """
    arrays = [x for x in variables if x.size > 1]
    settings = {
        group: {name: x for name, x in each.items() if preamble.may_state_a_clock(name)}
        for group, each in settings.items()
    }
    clocks, faults, sets = (collections.defaultdict[object, list[Variable]](list) for _ in range(3))
    for x in (x for x in arrays if x.is_clock):
        clocks[x.group].append(x)
    for x in (x for x in arrays if not x.is_clock):
        if (x := _placed(x, clocks, settings)).fault:
            faults[x.fault].append(x)
        else:
            sets[x.group, x.rows, x.stated if x.clock_group is None else x.clock_group].append(x)

    ordered = sorted(sets.values(), key=_size, reverse=True)
    counts = collections.Counter(members[0].group for members in ordered)
    tables, apart = {}, _set_apart(arrays, settings) if arrays else None
    unused = {x.path: x for x in arrays if x.is_clock}
    for members in ordered:
        first = members[0]
        if not any(x.kind in "iuf" for x in members):
            faults["no numbers"] += members
        elif _size(members) <= min(_MOST_IN_A_SETTING, _size(ordered[0]) / 100):
            faults["a few numbers"] += members
        else:
            timing = [x for x in clocks[first.clock_group] if x.size == first.rows]
            for x in timing:
                unused.pop(x.path, None)
            name = first.group if first.group and counts[first.group] == 1 else first.path
            tables[name] = functools.partial(_table, [*timing, *members], first.stated or apart)
    untimed = {
        x.group for x, *_ in ordered if x.clock_group is None and (x.stated or (0, 1))[1] == 1
    }
    for (
        x
    ) in unused.values():  # Beside readings that lack a clock, it shows a layout not understood.
        left_out = left_out | {
            f"{x.path} (times of another length)": math.inf if x.group in untimed else 0
        }
    for reason, found in faults.items():
        readings = [x for x in found if x.kind in "iufcV"]
        left_out = left_out | {f"{some(x.path for x in found)} ({reason})": _size(readings)}
    return Contents(tables, left_out)
