"""A stream that steps in place, for loops in which copying the state would cost too much."""

import dataclasses
import operator

import numpy as np
import numpy.typing as npt

from filterfm_jax.interface import arrays
from filterfm_jax.interface.arrays import Duration
from filterfm_jax.interface.estimate import FIELDS, Estimate, of_fields
from filterfm_jax.model import chain, checks, stream
from filterfm_jax.model.stream import StreamState
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.core import Core, Owned
from filterfm_jax.stages.protocol import CORE_FIELDS

_RATE = CORE_FIELDS.index("rate")
_SHOWN = operator.itemgetter(*map(CORE_FIELDS.index, (*FIELDS[:7], "rate_reach")))


class Stream:
    """A live stream, from `Model.stream`. Only one thread may use it, and it cannot be traced."""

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
        """A copy of what the stream remembers, for `Model.save_state` or `Model.step`."""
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
        """Takes in one row.

        Args:
            y: One reading for each channel, with NaN for none.
            dt: The time since the last row. The default is one period.
            noise_std: The standard deviation of this row's noise, as one number or [M].
            inputs: This row's known inputs, if the stream began with any.

        Returns:
            The estimate at this row.

        Raises:
            ValueError: The row has the wrong size, or `dt` is negative.
            TypeError: It was called under `jit`, where `Model.step` is the call to use.

        Examples:
            >>> ffm.load().stream(2).step([3.0, 4.0], dt=0.02).value
            array([3., 4.])
        """
        row, interval = arrays.as_row(y, self._state.options.channels), checks.checked_dt(dt)
        plain = isinstance(row, np.ndarray) and isinstance(interval, float)
        if self._bare and plain and noise_std is None and inputs is None:
            checks.warn_of_scale(row)
            found = self._bare.filter.process(
                self._bare.memory, row, np.array(interval), None, None
            )
            *fields, reach = _SHOWN(found)
            return of_fields(*fields, fields[_RATE] - reach, fields[_RATE] + reach, None)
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
        """Takes in a block of rows, as `step` on each would.

        Args:
            rows: Readings of shape [T, M].
            dt: The time before each row, as one number or [T]. The default is one period.
            noise_std: The standard deviation of the noise, as one number, [M] or [T, M].
            inputs: Known inputs of shape [T, K], if the stream began with any.

        Returns:
            The estimates at all the rows.

        Raises:
            ValueError: A shape is wrong, or an interval is negative.

        Examples:
            >>> ffm.load().stream(2).advance(np.ones((50, 2))).value.shape
            (50, 2)
        """
        self._check_untraced(rows, dt, noise_std, inputs)
        self._state, found = stream.block(self._weights, self._state, rows, dt, noise_std, inputs)
        return found

    def predict(self, ahead: Duration, *, inputs: npt.ArrayLike | None = None) -> Estimate:
        """Estimates the state at some time after the last row. The stream stays as it was.

        Args:
            ahead: How long after the last row, in the unit of `dt`.
            inputs: The known inputs at that time, if the stream began with any.

        Returns:
            An estimate of one row.

        Raises:
            ValueError: `ahead` is negative.

        Examples:
            >>> stream = ffm.load().stream(1)
            >>> _ = stream.advance(np.arange(100.0)[:, None])
            >>> stream.predict(2).value.round()
            array([101.])
        """
        interval = checks.checked_dt(ahead, "ahead")
        return stream.predict(self._weights, self.state, interval, inputs).estimate()
