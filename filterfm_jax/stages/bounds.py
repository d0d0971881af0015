"""The least and the most that each state can be."""

import dataclasses

import numpy as np

from filterfm_jax.arrays import namespace
from filterfm_jax.stages.protocol import Answer, Rows, Stage, Start, State


def bounded(answer: Answer, bounds: tuple[tuple[float, ...], ...]) -> Answer:
    """The median and quantiles of a clipped state are the clipped ones. At a bound it rests."""
    if not bounds:
        return answer
    xp, (least, most) = namespace(answer), map(np.array, bounds)
    resting = (answer.value < least) | (answer.value > most)
    return answer._replace(
        value=answer.value.clip(least, most),
        lower=answer.lower.clip(least, most),
        upper=answer.upper.clip(least, most),
        rate=xp.where(resting, 0, answer.rate),
        acceleration=xp.where(resting, 0 * answer.acceleration, answer.acceleration),
    )


@dataclasses.dataclass(frozen=True)
class Bounded:
    inner: Stage
    bounds: tuple[tuple[float, ...], ...]

    def init(self, start: Start) -> State:
        return self.inner.init(start)

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        state, answer = self.inner.advance(state, rows)
        return state, bounded(answer, self.bounds)
