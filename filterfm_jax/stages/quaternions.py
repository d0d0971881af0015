"""q and -q are one rotation. Readings are turned to one side before filtering, and back after."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from filterfm_jax.interface.arrays import Numbers, namespace, with_columns
from filterfm_jax.stages import recursions
from filterfm_jax.stages.protocol import Answer, Rows, Stage, Start, State

Groups = tuple[tuple[int, ...], ...]
_KEEP = 0.7  # Of the reference, per row. It lags by 2 rows: far less than half a turn.


class _Turn(NamedTuple):
    sign: Numbers


def _sides(start: Numbers, q: Float[Numbers, "series steps groups 4"]) -> tuple[Numbers, _Turn]:
    """The signs that bring each row to the side of a running mean of the turned ones."""
    xp = namespace(start, q)
    length = xp.sqrt((q * q).sum(-1, keepdims=True))
    unit, kept = q / xp.where(length > 0, length, 1), xp.where(length > 0, _KEEP, 1)

    def opposed(before: Numbers) -> Numbers:
        return (recursions.earlier(start, before) * unit).sum(-1, keepdims=True) < 0

    flipped = opposed(unit).cumsum(1) % 2 == 1  # A guess, which one wild row spoils from there on.
    while True:
        reference = recursions.linear(start, kept, xp.where(flipped, -unit, unit))
        if q.shape[1] == 1 or not (wrong := (opposed(reference) != flipped) & (length > 0)).any():
            return reference[:, -1].astype(np.float32), _Turn(xp.where(flipped, -1.0, 1.0))
        flipped ^= wrong.cumsum(1) > 0


@dataclasses.dataclass(frozen=True)
class Rotations:
    """Estimates stay on the side of the first reading."""

    inner: Stage
    groups: Groups

    def init(self, start: Start) -> State:
        reference = np.zeros((len(start.period), len(self.groups), 4), np.float32)
        return self.inner.init(start) | {"quaternion_reference": reference}

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        xp = namespace(state["quaternion_reference"], rows.y)
        q = xp.asarray(rows.y)[..., np.array(self.groups)]
        reference, turns = recursions.by_blocks(
            _sides, state["quaternion_reference"], xp.where(xp.abs(q) < 1e18, q, 0)
        )
        turned = xp.where((q == 0).all(-1, keepdims=True), np.nan, turns.sign * q)
        state, answer = self.inner.advance(
            state, rows._replace(y=with_columns(rows.y, self.groups, turned))
        )
        return state | {"quaternion_reference": reference}, normalised(answer, self.groups)


def normalised(answer: Answer, groups: Groups) -> Answer:
    """Unit length, with the band scaled alike and the rate along the sphere."""
    if not groups:
        return answer
    xp, index = namespace(answer), np.array(groups)
    length = xp.sqrt((answer.value[..., index] ** 2).sum(-1, keepdims=True))
    length = xp.where(length > 0, length, 1)
    names = "value", "lower", "upper", "rate", "acceleration"
    parts = {name: getattr(answer, name)[..., index] / length for name in names}
    parts["rate"] -= parts["value"] * xp.nansum(parts["value"] * parts["rate"], -1, keepdims=True)
    return answer._replace(
        **{name: with_columns(getattr(answer, name), groups, parts[name]) for name in names}
    )
