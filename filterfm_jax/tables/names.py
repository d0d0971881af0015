"""Finds the columns that a user or a fine-tuned model names, and spells them for a flag."""

import csv
import difflib
import io
import shlex
from collections.abc import Hashable, Iterable, Sequence


def flag(name: str, items: Iterable[object]) -> str:
    """A flag and its list, ready to paste into a shell."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(items)
    text = line.getvalue()
    return f"--{name}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"


def some(items: Iterable[object], most: int | None = 24) -> str:
    texts = list(map(str, items))
    more = len(texts) - len(texts[:most])
    return ", ".join(texts[:most]) + (f" and {more} more" if more else "")


def _folded(name: Hashable) -> str:
    return ",".join(part.strip() for part in str(name).casefold().split(","))


def matches(available: Sequence[Hashable], name: Hashable) -> list[Hashable]:
    """The column of that very name, or else all that differ from it only in letter case."""
    if name in available:
        return [name]
    exact = [other for other in available if str(other) == str(name)]
    return exact or [other for other in available if _folded(other) == _folded(name)]


def resolved(available: Sequence[Hashable], wanted: Sequence[Hashable]) -> list[Hashable]:
    """The table's own spellings. A lone name may have been cut at its commas, like a list."""
    known = set(available)
    if set(wanted) <= known:
        return list(wanted)
    if len(whole := matches(available, ",".join(map(str, wanted)))) == 1:
        return whole
    found = []
    for name in wanted:
        fitting = [name] if name in known else matches(available, name)
        if len(fitting) > 1:
            raise ValueError(f"{name!r} could be any of the columns {fitting}; spell it exactly.")
        if not fitting:
            names = [str(other) for other in available]
            shown = difflib.get_close_matches(str(name), names) or names[:12]
            raise ValueError(f"There is no column {name!r}; did you mean one of {shown}?")
        found += fitting
    return found


def listed(names: object) -> list:
    """From a name, several, or None."""
    if isinstance(names, Iterable) and not isinstance(names, str | bytes):
        return list(names)
    return [] if names is None else [names]
