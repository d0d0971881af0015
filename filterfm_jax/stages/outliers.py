"""With `keep_outliers`, a reading that was in doubt becomes the estimate."""

import dataclasses

from filterfm_jax.stages.protocol import Answer, Rows, Stage, Start, State


@dataclasses.dataclass(frozen=True)
class Believed:
    inner: Stage

    def init(self, start: Start) -> State:
        return self.inner.init(start)

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        state, answer = self.inner.advance(state, rows)
        return state, answer.believing(rows.y, (answer.rejected > 0) & ~answer.refused(rows.y))
