"""Makes a stream that starts from a warm start behave as a blank one does at its first readings."""

import dataclasses

import numpy as np

from filterfm_jax.interface.arrays import namespace
from filterfm_jax.stages.protocol import Answer, Rows, Stage, Start, State

_BELIEVED = 2  # A channel's first readings may lie anywhere, whatever the warm start last saw.


@dataclasses.dataclass(frozen=True)
class WarmStarted:
    """Its entry counts each channel's first few readings, and then whether there has been a row."""

    inner: Stage
    channels: int

    def init(self, start: Start) -> State:
        counts = np.zeros((len(start.period), self.channels + 1), np.float32)
        return self.inner.init(start) | {"warm_start/counts": counts}

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        counts = state["warm_start/counts"]
        xp, first = namespace(counts, rows), np.arange(rows.y.shape[1])[None] == 0
        rows = rows._replace(dt=xp.where(first & (counts[:, -1:] == 0), np.nan, rows.dt))
        state, answer = self.inner.advance(state, rows)
        xp = namespace(counts, rows, answer)
        read = counts[:, None, :-1] + xp.isfinite(rows.y).cumsum(1)
        answer = answer.believing(rows.y, (read <= _BELIEVED) & (answer.rejected > 0))
        unread = {x: xp.where(read == 0, np.nan, getattr(answer, x)) for x in Answer._fields[:7]}
        width = xp.where(read == xp.isfinite(rows.y), 0, answer.prior_width)
        counts = xp.hstack([read[:, -1].clip(max=_BELIEVED + 1), xp.ones((len(read), 1))])
        return state | {"warm_start/counts": counts.astype(np.float32)}, answer._replace(
            **unread, prior_width=width
        )
