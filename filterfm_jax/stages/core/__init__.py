"""The pretrained filter, as the innermost stage. Only this chooses between C and JAX."""

import dataclasses
import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from filterfm_jax.arrays import Numbers, is_traced, namespace
from filterfm_jax.native import core as native
from filterfm_jax.native.core import Buffer
from filterfm_jax.stages.protocol import CORE_FIELDS, Answer, Rows, Start, State
from filterfm_jax.store.description import Description
from filterfm_jax.store.tensors import Arrays, flattened
from filterfm_jax.traits import Traits

if TYPE_CHECKING:
    from filterfm_jax.stages.core.compiled import Compiled
else:
    Compiled = object


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """Weights of the streaming preset, and what has been made of them for each shape."""

    params: dict
    description: Description
    jax_only: bool = False

    @functools.cached_property
    def parameters(self) -> native.Parameters | None:
        """None unless the C core can run this structure. Traced weights are zeros here."""
        return native.parameters(self.description.settings, flattened(self.params))

    @functools.cached_property
    def fits_native(self) -> bool:
        return native.accepts(self.parameters)

    @functools.cached_property
    def is_traced(self) -> bool:
        return is_traced(self.params)

    @functools.cached_property
    def _made(self) -> dict[tuple, object]:
        return {}

    def native(self, channels: int, inputs: int) -> native.Core:
        assert self.parameters
        if (key := ("native", channels, inputs)) not in self._made:
            self._made[key] = native.Core(self.parameters, channels, inputs)
        return self._made[key]  # type: ignore[return-value]

    def compiled(self, channels: int, inputs: int) -> Compiled:
        from filterfm_jax.stages.core.compiled import Compiled

        if (key := ("jax", channels, inputs)) not in self._made:
            self._made[key] = Compiled.of(self.description.config, self.params, channels, inputs)
        return self._made[key]  # type: ignore[return-value]


class Unstarted(NamedTuple):
    """A traced record, which starts and ends within one call."""

    start: Start


class Abreast(NamedTuple):
    """Records that JAX filters on the host, as the signals of one state."""

    packed: Numbers


def vectors(memory: object) -> object:
    """A buffer as an array that can be traced, and anything else as it is."""
    if not isinstance(memory, Buffer):
        return memory
    from filterfm_jax.stages.core import foreign

    return (memory.raw() if foreign.is_usable() else memory.packed())[None]


@dataclasses.dataclass(frozen=True, eq=False)
class Core:
    """Its entry in a state is a buffer, or a vector for each series in C's layout or in JAX's.

    `warm_start` is the end of the vector in JAX's layout, with which a stream then starts.
    """

    network: Network
    traits: Traits
    inputs: int = 0
    name: str = "core"
    warm_start: Numbers | None = None

    @functools.cached_property
    def _native(self) -> native.Core:
        return self.network.native(len(self.traits.wraps), self.inputs)

    @property
    def _compiled(self) -> Compiled:
        return self.network.compiled(len(self.traits.wraps), self.inputs)

    @functools.cached_property
    def _in_c(self) -> bool:
        return not self.network.jax_only and self.network.fits_native

    def init(self, start: Start) -> State:
        traced = start.traced or self.network.is_traced or is_traced(start.period, self.warm_start)
        whole = start.steps is not None and self.warm_start is None
        if traced and whole:
            return {self.name: Unstarted(start)}
        if self._in_c and not traced and len(start.period) == 1:
            core = self._native.for_record(start.steps or 0, start.even) if whole else self._native
            memory = core.start(self.traits, float(start.period[0]))
            if self.warm_start is not None:
                memory = core.unpacked(
                    np.append(memory.packed()[: -len(self.warm_start)], self.warm_start)
                )
            return {self.name: memory}
        if whole:
            return {self.name: Abreast(self._compiled.start(self.traits, start.period))}
        from filterfm_jax.stages.core import foreign

        if self._in_c and foreign.is_usable():
            return {
                self.name: foreign.start(self._native, self.traits, start.period, self.warm_start)
            }
        blank = self._compiled.starts(self.traits, start.period)
        if self.warm_start is not None:
            xp, shape = namespace(blank, self.warm_start), (len(blank), len(self.warm_start))
            blank = xp.hstack([blank[:, : -shape[1]], xp.broadcast_to(self.warm_start, shape)])
        return {self.name: blank}

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        memory = state[self.name]
        if (
            self.network.is_traced
            or isinstance(memory, Unstarted)
            or is_traced(rows.y, rows[1:], None if isinstance(memory, Buffer) else memory)
        ):
            memory, answer = self._traced(vectors(memory), rows)
        elif isinstance(memory, Abreast):
            packed, answer = self._compiled.in_chunks(memory.packed, rows)
            memory = Abreast(packed)
        elif self._in_c:
            memory, results = self._buffer(memory).advanced(*rows, len(CORE_FIELDS))
            answer = Answer(*results)
        else:
            memory, answer = self._compiled.on_host(self._packed(memory), rows)
        return state | {self.name: memory}, answer

    def _traced(self, memory: object, rows: Rows) -> tuple[object, Answer]:
        from filterfm_jax.stages.core import foreign

        start, kept = (memory.start, None) if isinstance(memory, Unstarted) else (None, memory)
        if not (self.network.fits_native and foreign.is_usable()):
            return self._compiled.traced(
                self.network.params, self.traits, start and start.period, kept, rows
            )
        core = self._native.for_record(start.steps or 0, start.even) if start else self._native
        call = foreign.Call(core, self.traits, lambda: self._compiled, self._in_c)
        return call(self.network.params, start and start.period, kept, rows)

    def _one(self, memory: object) -> np.ndarray:
        if np.shape(memory)[:-1] != (1,):  # type: ignore[call-overload]
            raise ValueError("The state must be that of one stream, and not of a batch of them.")
        return np.asarray(memory, np.float32)[0]

    def _buffer(self, memory: object) -> Buffer:
        return memory if isinstance(memory, Buffer) else self._native.unpacked(self._one(memory))

    def _packed(self, memory: object) -> Numbers:
        """In JAX's layout."""
        size = getattr(memory, "shape", (0,))[-1]
        if isinstance(memory, Buffer) or (self.network.fits_native and size == self._native.size):
            return self._buffer(memory).packed()[None]
        return memory  # type: ignore[return-value]

    def named(self, memory: object) -> Arrays:
        """One stream's parts, under the same names and in the same order from C and from JAX."""
        if self._in_c:
            return self._buffer(memory).named()
        return self._compiled.named(self._one(self._packed(memory)))

    def restored(self, parts: Arrays) -> object:
        if self._in_c:
            return self._native.restored(parts)
        return np.concatenate([x.ravel() for x in parts.values()], dtype=np.float32)[None]
