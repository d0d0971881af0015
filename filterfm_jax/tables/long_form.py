"""Finds the columns that tell several series apart, in a table that holds them all."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from filterfm_jax.tables import conventions

Codes = Int[np.ndarray, "rows"]
Values = Float[np.ndarray, "rows"]

SERIES = "series"
"""The key under which a table keeps the columns that its format says tell series apart."""
_MOST_COLUMNS = 4
_MOST_CANDIDATES = 40
_OFTEN = 0.1
_CALMER = 5


def _steps(values: Values | Codes, codes: Codes) -> np.ndarray:
    """The changes from row to row within each series."""
    order = np.argsort(codes, kind="stable")
    return np.diff(values[order])[np.diff(codes[order]) == 0]


def _overlap(times: Values, codes: Codes, repeats: bool) -> float:
    """How far each series' clock runs against its own direction, and how often it repeats."""
    steps, span = _steps(times, codes), np.ptp(times) or 1.0
    against = steps[steps < 0] if (steps > 0).sum() >= (steps < 0).sum() else steps[steps > 0]
    repeated = pd.DataFrame({"time": times, "series": codes}).duplicated().mean() if repeats else 0
    return float(np.abs(against).sum() / span / (codes.max() + 1) + repeated)


def _combined(codes: Codes, more: Codes) -> Codes:
    return pd.factorize(codes * (more.max() + 1) + more)[0]


def _evident(name: Hashable, split: Codes, codes: Codes, readings: Values) -> bool:
    """Without the clock's help: by its name, or by rows that take turns at unlike levels."""
    spelled = conventions.words(name)
    if conventions.SERIES_NAME.fullmatch(spelled):
        return True
    turns = (_steps(split, codes) != 0).sum()
    if turns < max(2 * _OFTEN * len(split), 2 * (split.max() + 1)):
        return False
    together, apart = (np.abs(_steps(readings, each)) for each in (codes, split))
    calmer = np.nansum(together) > _CALMER * np.nansum(apart) > 0
    return bool(calmer or conventions.SERIES_HINT.fullmatch(spelled))


def series_columns(
    labels: Mapping[Hashable, pd.Series], codes: Codes, times: Values | None, readings: Values
) -> list[Hashable]:
    """The `labels` that must join the grouping in `codes`. `readings` is one of the channels."""

    def rank(name: Hashable) -> tuple[bool, bool]:
        spelled = conventions.words(name)
        return not conventions.SERIES_NAME.fullmatch(
            spelled
        ), not conventions.SERIES_HINT.fullmatch(spelled)

    names = sorted(labels, key=rank)[:_MOST_CANDIDATES]
    coded = {name: pd.factorize(labels[name].astype(str))[0] for name in names}
    found: list[Hashable] = []
    for _ in range(_MOST_COLUMNS):
        splits = {name: _combined(codes, each) for name, each in coded.items()}
        count, most = len(np.unique(codes)), len(codes) / 2
        splits = {name: x for name, x in splits.items() if count < x.max() + 1 <= most}
        chosen = next((n for n, x in splits.items() if _evident(n, x, codes, readings)), None)
        if chosen is None and times is not None and splits:
            # A coarse clock repeats too, and then any number that cycles would seem to explain it.
            text = {n: not all(rank(n)) or labels[n].dtype.kind not in "fiu" for n in splits}
            before = {each: _overlap(times, codes, each) for each in (False, True)}
            left = {
                name: _overlap(times, split, text[name]) / before[text[name]]
                for name, split in splits.items()
                if before[text[name]] > 2 * _OFTEN
            }
            repeating = before[False] <= 2 * _OFTEN
            chosen = min(left, key=lambda name: round(left[name], 1), default=None)
            chosen = chosen if left and left[chosen] <= (_OFTEN if repeating else 0.5) else None
        if chosen is None:
            break
        found.append(chosen)
        codes = splits[chosen]
    return found
