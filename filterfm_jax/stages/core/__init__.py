"""The pretrained filter, as the innermost stage. Only this chooses between C and JAX."""

import dataclasses
import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from filterfm_jax.core.native import filter as native
from filterfm_jax.interface.arrays import Numbers, is_traced, namespace
from filterfm_jax.interface.traits import Traits
from filterfm_jax.stages.protocol import Answer, Innermost, Rows, Start, State, Streaming
from filterfm_jax.store.description import Description
from filterfm_jax.store.tensors import Arrays, flattened

if TYPE_CHECKING:
    from filterfm_jax.stages.core.compiled import Compiled
else:
    Compiled = object


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained(Streaming):
    """A streaming model's weights, and what has been made of them for each shape."""

    params: dict
    description: Description
    jax_only: bool = False

    @functools.cached_property
    def is_traced(self) -> bool:
        return is_traced(self.params)

    @functools.cached_property
    def parameters(self) -> native.Parameters | None:
        """None unless the C core has this model's predictors. Traced weights are zeros here."""
        return native.parameters(self.description.settings, flattened(self.params))

    @functools.cached_property
    def in_c(self) -> bool:
        return not self.jax_only and native.accepts(self.parameters)

    @functools.cached_property
    def _in_c(self) -> dict[tuple[int, int], native.Filter]:
        return {}

    @functools.cached_property
    def _in_jax(self) -> dict[tuple[int, int], Compiled]:
        return {}

    def native(self, channels: int, inputs: int) -> native.Filter:
        assert self.parameters
        if (key := (channels, inputs)) not in self._in_c:
            self._in_c[key] = native.Filter(self.parameters, *key)
        return self._in_c[key]

    def compiled(self, channels: int, inputs: int) -> Compiled:
        from filterfm_jax.stages.core.compiled import Compiled

        if (key := (channels, inputs)) not in self._in_jax:
            self._in_jax[key] = Compiled.of(self.description.settings, self.params, *key)
        return self._in_jax[key]

    def stage(self, traits: Traits, inputs: int, name: str = "core") -> "Core":
        return Core(self, traits=traits, inputs=inputs, name=name)


class Unstarted(NamedTuple):
    """A traced record, which starts and ends within one call."""

    start: Start


class Owned(NamedTuple):
    """One series' state that nobody else holds, so that the C core may move it on in place."""

    filter: native.Filter
    memory: native.Memory


class InStep(NamedTuple):
    """The states of evenly spaced records on the host, which JAX may take side by side."""

    memory: Numbers


@dataclasses.dataclass(frozen=True, eq=False)
class Core(Innermost):
    """Its entry in a stream's state is one vector for each series.

    A `warm_start` is such a vector, of a stream that has been told nothing.
    """

    pretrained: Pretrained

    @functools.cached_property
    def filter(self) -> native.Filter:
        return self.pretrained.native(len(self.traits.wraps), self.inputs)

    @property
    def _compiled(self) -> Compiled:
        return self.pretrained.compiled(len(self.traits.wraps), self.inputs)

    def _blank(self, traits: Traits, period: Numbers) -> Numbers:
        if self.pretrained.in_c and not is_traced(period):
            return np.stack([self.filter.start(traits, float(x)) for x in period])
        return self._compiled.start(traits, period)

    def init(self, start: Start) -> State:
        traced = start.traced or self.pretrained.is_traced or is_traced(start.period)
        whole = start.steps is not None and self.warm_start is None
        if whole and traced:
            return {self.name: Unstarted(start)}
        if whole and self.pretrained.in_c and len(start.period) == 1:
            short = self.filter.for_record(start.steps or 0, start.even)
            return {self.name: Owned(short, short.start(self.traits, float(start.period[0])))}
        memory = self._blank(self.traits, start.period)
        if self.warm_start is not None:
            untold = self._blank(Traits.plain(len(self.traits.wraps)), np.full(1, np.nan))
            xp = namespace(memory, self.warm_start)
            memory = xp.where(memory == untold, self.warm_start[None], memory)
        in_step = whole and start.even and not self.pretrained.in_c
        return {self.name: InStep(memory) if in_step else memory}

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        memory = state[self.name]
        if self.pretrained.is_traced or isinstance(memory, Unstarted) or is_traced(*rows):
            memory, answer = self._traced(
                memory.memory[None] if isinstance(memory, Owned) else memory, rows
            )
        elif isinstance(memory, Owned):
            answer = Answer(*memory.filter.process(memory.memory, *rows))
        elif isinstance(memory, InStep):
            moved, answer = self._compiled.on_host(memory.memory, rows, even=True)
            memory = InStep(moved)
        elif is_traced(memory):
            memory, answer = self._traced(memory, rows)
        elif self.pretrained.in_c:
            memory = np.array(self._one(memory))
            memory, answer = memory[None], Answer(*self.filter.process(memory, *rows))
        else:
            memory, answer = self._compiled.on_host(memory, rows, even=False)
        return state | {self.name: memory}, answer

    def _traced(self, memory: object, rows: Rows) -> tuple[object, Answer]:
        from filterfm_jax.stages.core import foreign

        start, kept = (memory.start, None) if isinstance(memory, Unstarted) else (None, memory)
        given = self.pretrained.params, start and start.period, kept, rows

        def by_jax(*given: object) -> tuple:
            return self._compiled.traced(self.traits, bool(start and start.even), *given)  # type: ignore[arg-type]

        if not (self.pretrained.in_c and foreign.is_usable()):
            return by_jax(*given)
        used = self.filter.for_record(start.steps or 0, start.even) if start else self.filter
        return foreign.call(used, self.traits, by_jax, *given)

    def _one(self, memory: object) -> native.Memory:
        if np.shape(memory)[:-1] != (1,):  # type: ignore[call-overload]
            raise ValueError("The state must be that of one stream, and not of a batch of them.")
        return np.asarray(memory, np.float32)[0]

    def owned(self, memory: object) -> object:
        """A copy of a stream's entry that is moved on in place, if the C core is in use."""
        return Owned(self.filter, np.array(self._one(memory))) if self.pretrained.in_c else memory

    def named(self, memory: object) -> Arrays:
        return {"memory": self._one(memory)}

    def restored(self, parts: Arrays) -> object:
        memory = parts["memory"].astype(np.float32)
        if self.pretrained.in_c:
            self.filter.check(memory)
        return memory[None]

    def rehearsed(self, rows: Rows) -> np.ndarray:
        memory = self.advance(self.init(Start(np.ones(1))), rows)[0][self.name]
        return self._compiled.without_clock(self._one(memory))
