"""A clock that a file states above its table, as a rate or as a start and a step."""

import itertools
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from filterfm_jax.tables import conventions, numbers, roles

CLOCK = "stated clock"
"""The key under which a table keeps its start and step, in `attrs`."""
_VALUE = re.compile(r"\s*([-+]?[\d.,]*\d(?:[eE][-+]?\d{1,3})?)\s*([kM]?Hz|[mun]?s|)\s*")
_SCALES = {"kHz": "1e3", "MHz": "1e6", "ms": "1e-3", "us": "1e-6", "ns": "1e-9"}


def _settings(rows: Sequence[Sequence[str]]) -> Iterator[tuple[str, Decimal]]:
    """A value may follow its label in the same cell, in the next one or in the one below."""
    for row, below in itertools.zip_longest(rows, rows[1:], fillvalue=()):
        for index, cell in enumerate(row):
            label, *own = re.split("[=:]", cell[:200], maxsplit=1)
            texts = map(
                _VALUE.fullmatch, (*own, *row[index + 1 : index + 2], *below[index : index + 1])
            )
            if found := next(filter(None, texts), None):
                unit = found[2] or "".join(re.findall(r"[(\[](\w+)[)\]]", label)[:1])
                if mark := numbers.evident_mark(found[1]) or "." * ("," not in found[1]):
                    number = numbers.respelled(found[1], mark)
                    if numbers.is_number(number) and re.fullmatch("[kM]?Hz|[mun]?s|", unit):
                        yield (
                            conventions.words(label),
                            Decimal(number) * Decimal(_SCALES.get(unit, 1)),
                        )


def stated_clock(rows: Sequence[Sequence[str]]) -> tuple[Decimal, Decimal] | None:
    settings = dict(_settings(rows))
    start = next(
        (x for k, x in settings.items() if conventions.START_NAME.fullmatch(k)), Decimal(0)
    )
    for name, value in settings.items():
        if value > 0 and conventions.STEP_NAME.fullmatch(name):
            return start, value
        if value > 0 and conventions.RATE_NAME.fullmatch(name):
            return Decimal(0), 1 / value
    return None


def with_clock(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Adds the stated clock if the table has none. A frame number that skips shows lost rows."""
    if not table.attrs.get(CLOCK) or name in table or roles.find_clock(table, list(table)):
        return table
    (start, step), counts = map(float, table.attrs[CLOCK]), np.arange(len(table), dtype=float)
    if conventions.COUNTER_NAME.fullmatch(conventions.words(table.columns[0])):
        frames = numbers.parse(table.iloc[:, 0])[0]
        counts = frames - frames[0] if (np.diff(frames) > 0).all() else counts
    mark = table.attrs[numbers.MARK]
    table.insert(0, name, [f"{x:.15g}".replace(".", mark) for x in start + step * counts])
    return table
