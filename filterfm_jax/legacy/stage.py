"""Frozen: `v1` to `v3` as the innermost stage. They run in JAX only."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from filterfm_jax.interface.arrays import Numbers, is_traced, namespace
from filterfm_jax.interface.traits import Traits
from filterfm_jax.legacy.compiled import Compiled
from filterfm_jax.legacy.network.config import config_of
from filterfm_jax.stages.core import Unstarted
from filterfm_jax.stages.protocol import (
    Answer,
    Arbitration,
    Innermost,
    Rows,
    Start,
    State,
    Streaming,
)
from filterfm_jax.store.description import Description
from filterfm_jax.store.tensors import Arrays


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained(Streaming):
    params: dict
    description: Description

    arbitration = Arbitration(
        first_share=0.6, habit=5.0, pooling=5.0, caution=0.0, far_apart=np.inf, favour=(1.2, 1.2)
    )

    @functools.cached_property
    def _made(self) -> dict[tuple[int, int], Compiled]:
        return {}

    def compiled(self, channels: int, inputs: int) -> Compiled:
        if (sizes := (channels, inputs)) not in self._made:
            self._made[sizes] = Compiled.of(config_of(self.description), self.params, *sizes)
        return self._made[sizes]

    def stage(self, traits: Traits, inputs: int, name: str = "core") -> "Core":
        return Core(self, traits=traits, inputs=inputs, name=name)


class _Abreast(NamedTuple):
    """Records on the host, as the signals of one state."""

    packed: Numbers


@dataclasses.dataclass(frozen=True, eq=False)
class Core(Innermost):
    """`warm_start` is the end of a stream's vector: all but its clock and its watch."""

    pretrained: Pretrained

    @property
    def _compiled(self) -> Compiled:
        return self.pretrained.compiled(len(self.traits.wraps), self.inputs)

    def init(self, start: Start) -> State:
        if start.steps is not None and self.warm_start is None:
            if start.traced or is_traced(self.pretrained.params, start.period):
                return {self.name: Unstarted(start)}
            return {self.name: _Abreast(self._compiled.start(self.traits, start.period))}
        blank = self._compiled.starts(self.traits, start.period)
        if self.warm_start is not None:
            xp, shape = namespace(blank, self.warm_start), (len(blank), len(self.warm_start))
            blank = xp.hstack([blank[:, : -shape[1]], xp.broadcast_to(self.warm_start, shape)])
        return {self.name: blank}

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        memory, params = state[self.name], self.pretrained.params
        if isinstance(memory, Unstarted):
            period = memory.start.period
            memory, answer = self._compiled.traced(params, self.traits, period, None, rows)
        elif is_traced(params, rows, memory):
            memory, answer = self._compiled.traced(params, self.traits, None, memory, rows)
        elif isinstance(memory, _Abreast):
            packed, answer = self._compiled.in_chunks(memory.packed, rows)
            memory = _Abreast(packed)
        else:
            memory, answer = self._compiled.on_host(memory, rows)
        return state | {self.name: memory}, answer

    def named(self, memory: object) -> Arrays:
        if np.shape(memory)[:-1] != (1,):  # type: ignore[call-overload]
            raise ValueError("The state must be that of one stream, and not of a batch of them.")
        return self._compiled.named(np.asarray(memory, np.float32)[0])

    def restored(self, parts: Arrays) -> object:
        return np.concatenate([x.ravel() for x in parts.values()], dtype=np.float32)[None]

    def rehearsed(self, rows: Rows) -> np.ndarray:
        """Streams then start at a patch's first row."""
        odd = rows.y.shape[1] % self.pretrained.description.settings["patch_length"]
        rows = rows.at(slice(None), slice(odd, None))
        named = self.named(self.advance(self.init(Start(np.ones(1))), rows)[0][self.name])
        if rows.inputs.size:  # Or a stream's first input would count as a step.
            named["carry/front_end/inputs/last"] = np.nan * named["carry/front_end/inputs/last"]
        kept = (x for name, x in named.items() if not name.startswith(("clock/", "carry/watch/")))
        return np.concatenate([x.ravel() for x in kept], dtype=np.float32)
