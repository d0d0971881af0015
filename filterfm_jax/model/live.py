"""A stream that steps in place, for loops in which copying the state would cost too much."""

import dataclasses

import numpy as np
import numpy.typing as npt

from filterfm_jax import arrays
from filterfm_jax.arrays import Duration
from filterfm_jax.estimate import Estimate
from filterfm_jax.model import chain, checks, stream
from filterfm_jax.model.stream import StreamState
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.core import Core, Owned
from filterfm_jax.stages.protocol import CORE_FIELDS

_RATE, _RATE_REACH = CORE_FIELDS.index("rate"), CORE_FIELDS.index("rate_reach")


class Stream:
    """Made by `Model.stream`. It is for one thread, and cannot be traced."""

    def __init__(self, weights: Weights, state: StreamState) -> None:
        stage, parts = chain.of(weights, state.options), dict(state.parts)
        for core in chain.cores(stage):
            parts[core.name] = core.owned(parts[core.name])
        self._weights, self._state = weights, dataclasses.replace(state, parts=parts)
        is_bare = isinstance(stage, Core) and weights.backend == "native"
        self._bare: Owned | None = parts["core"] if is_bare and not state.options.inputs else None

    def __reduce__(self) -> tuple[type["Stream"], tuple[Weights, StreamState]]:
        return Stream, (self._weights, self.state)

    @property
    def state(self) -> StreamState:
        """A copy of what the stream remembers, for `save_state` or `Model.step`."""
        parts = self._state.parts.items()
        copied = {k: x.memory[None].copy() if isinstance(x, Owned) else x for k, x in parts}
        return dataclasses.replace(self._state, parts=copied)

    def _check_untraced(self, *given: object) -> None:
        if arrays.is_traced(*given):
            raise TypeError("A stream steps in place, so it cannot be traced; use model.step.")

    def step(
        self,
        y: npt.ArrayLike,
        dt: Duration | None = None,
        noise_std: npt.ArrayLike | None = None,
        *,
        inputs: npt.ArrayLike | None = None,
    ) -> Estimate:
        """Takes in one row, read `dt` after the last one; one period later by default."""
        row, interval = arrays.as_row(y, self._state.options.channels), checks.checked_dt(dt)
        plain = isinstance(row, np.ndarray) and isinstance(interval, float)
        if self._bare and plain and noise_std is None and inputs is None:
            checks.warn_of_scale(row)
            found = self._bare.filter.process(
                self._bare.memory, row, np.array(interval), None, None
            )
            rate, reach = found[_RATE], found[_RATE_REACH]
            fields = *found[:7], rate - reach, rate + reach
            return Estimate(*fields)
        self._check_untraced(row, interval, noise_std, inputs)
        self._state, answer = stream.step(self._weights, self._state, row, dt, noise_std, inputs)
        return answer.estimate()

    def advance(
        self,
        rows: npt.ArrayLike,
        dt: Duration | None = None,
        noise_std: npt.ArrayLike | None = None,
        *,
        inputs: npt.ArrayLike | None = None,
    ) -> Estimate:
        """`step` on each of `rows`, which is [T, M]. `dt` may be [T]."""
        self._check_untraced(rows, dt, noise_std, inputs)
        self._state, found = stream.block(self._weights, self._state, rows, dt, noise_std, inputs)
        return found

    def predict(self, ahead: Duration, *, inputs: npt.ArrayLike | None = None) -> Estimate:
        """The estimate `ahead` after the last row. The stream is unchanged."""
        interval = checks.checked_dt(ahead, "ahead")
        return stream.predict(self._weights, self.state, interval, inputs).estimate()
