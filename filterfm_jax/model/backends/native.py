"""Runs the native core, on the host."""

import dataclasses
import threading

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from filterfm_jax.arrays import Numbers
from filterfm_jax.model.backends.protocol import (
    Answer,
    Memory,
    Rows,
    Traits,
    empty_answer,
    on_every_core,
)
from filterfm_jax.model.tensors import Arrays
from filterfm_jax.native.core import Buffer, Core

_VALUES_PER_CALL = 2**14  # Between calls, Python hears Ctrl-C and shows progress.


@dataclasses.dataclass(frozen=True)
class NativeBackend:
    core: Core

    @property
    def states(self) -> int:
        return self.core.channels

    def backward(self) -> "NativeBackend":
        return self

    def check(self, steps: int, **given: object) -> None:
        """It takes any length and every option."""

    def _buffer(self, memory: Memory) -> Buffer:
        return memory if isinstance(memory, Buffer) else self.core.unpacked(np.asarray(memory))

    def _chunks(self, rows: Rows) -> list[slice]:
        length = max(_VALUES_PER_CALL // self.states, 1)
        return [slice(first, first + length) for first in range(0, rows.y.shape[1], length)]

    def _feed(self, buffer: Buffer, rows: Rows, answer: Answer, series: int, part: slice) -> None:
        given = (np.ascontiguousarray(x[series, part], np.float64) for x in rows)
        results = tuple(None if x is None else x[series, part] for x in answer)
        buffer.core.process(buffer, *given, results)

    def run(
        self,
        rows: Rows,
        traits: Traits,
        period: Float[Numbers, "series"],
        whole: bool = False,
        progress: tqdm | None = None,
    ) -> Answer:
        answer, over = empty_answer(rows, self.states, whole), threading.Event()
        core = self.core.for_record(rows.y.shape[1], even=bool(np.isnan(rows.dt).all()))

        def run_series(series: int) -> None:
            buffer = core.start(*traits, float(period[series]))
            for part in self._chunks(rows):
                if over.is_set():
                    return
                self._feed(buffer, rows, answer, series, part)
                if progress is not None:
                    progress.update(len(rows.dt[series, part]))

        try:
            on_every_core(run_series, range(len(rows.y)))
        finally:
            over.set()
        return answer

    def start(self, traits: Traits, period: Float[Numbers, ""]) -> Memory:
        return self.core.start(*traits, float(period))

    def step(
        self,
        memory: Memory,
        y: Numbers,
        dt: Numbers | float,
        noise_std: Numbers | None,
        inputs: Numbers | None,
    ) -> tuple[Memory, Answer]:
        buffer, results = self._buffer(memory).copy(), np.empty((len(Answer._fields), len(y)))
        self.core.step(buffer, y, dt, noise_std, inputs, results)
        return buffer, Answer._make(results)

    def advance(self, memory: Memory, rows: Rows) -> tuple[Memory, Answer]:
        buffer, answer = self._buffer(memory).copy(), empty_answer(rows, self.states, whole=True)
        for part in self._chunks(rows):
            self._feed(buffer, rows, answer, 0, part)
        return buffer, answer

    def named(self, memory: Memory) -> Arrays:
        return self._buffer(memory).named()

    def restored(self, parts: Arrays) -> Memory:
        return self.core.restored(parts)
