"""Joins a header of several rows into one name per column, such as `nose_x`."""

import collections
import itertools
from collections.abc import Collection, Sequence

from filterfm_jax.tables import conventions, numbers

Cells = list[str]


def _spread(row: Cells) -> Cells:
    """A label covers the empty cells to its right."""
    spread = [""]
    for cell in row:
        spread.append(cell or spread[-1])
    return spread[1:]


def _label(row: Cells) -> str:
    return next(filter(None, row[:2]), "").lower()


def joined(rows: Sequence[Cells], filled: Collection[int]) -> Cells:
    """`rows` ends with the lowest header row. `filled` lists the columns that hold data.

    A row above is joined only if it says that it names things, or the names below cannot do alone.
    """
    names, lowest = list(rows[-1]), rows[-1]
    counts = collections.Counter(lowest)
    shared = {i for i in filled if counts[lowest[i]] > 1 or not lowest[i]}
    for row in reversed(rows[:-1]):
        label, spread = _label(row), _spread(row)
        if label in conventions.SKIPPED_ROWS:
            continue
        spans = any(a == b != "" for a, b in itertools.pairwise(spread[1:]))
        naming = label in conventions.NAMING_ROWS and spans and all(row[2:])
        counts = collections.Counter(names)
        doubled = any(counts[names[i]] > 1 and names[i] for i in filled)
        gaps = spans and any(row[i] and not names[i] for i in filled) and any(row[1:])
        words = (
            any(row) and not row[0].startswith(("#", "%")) and not all(map(numbers.is_number, row))
        )
        axes = [i for i in filled if spread[i]]  # A lone marker's name, above its axes.
        doubled |= not row[0] and len(axes) > 1 and all(names[i].lower() in "xyzw" for i in axes)
        if not (words and (naming or doubled or gaps)):
            break
        # The leading columns, with the frame and the time, lie under the rows' labels.
        start = [cell.lower() for cell in row].index(label) + 1 if naming else 0
        if doubled and not naming:
            start = min([*shared, *(i for i in filled if i and row[i])], default=0)
        for index in range(start, len(names)):
            if index in filled or names[index]:
                names[index] = "_".join(filter(None, (spread[index], names[index])))
    return names
