"""Warnings for readings that are probably not what they seem."""

from collections.abc import Hashable, Iterator

import numpy as np
from jaxtyping import Float

_USUAL_SENTINELS = (99, 999, 9999, 99999, 999999, 999.9, 9999.9, 32767, 32768, 65535, 9.9e37)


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
