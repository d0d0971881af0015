"""Runs the core with JAX: inside the caller's transformations, or from the host."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from filterfm_jax.core import estimator, front_end
from filterfm_jax.core import state as states
from filterfm_jax.core.config import CoreConfig
from filterfm_jax.core.front_end import Row
from filterfm_jax.core.output import Fields
from filterfm_jax.core.state import State
from filterfm_jax.interface.arrays import Numbers, is_traced
from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.precision import default_settings
from filterfm_jax.interface.traits import Traits
from filterfm_jax.stages.protocol import Answer, Rows

Memories = Float[Numbers, "series size"]
_LEVELS = ("value", "lower", "upper", "prior")
_CHUNK = 64  # The rows that the host hands over at once. No other length compiles.


@dataclasses.dataclass(frozen=True)
class Shape:
    """All that decides what is compiled."""

    config: CoreConfig
    channels: int
    inputs: int

    def start(self, traits: Traits, period: Numbers | float) -> State:
        return states.start(self.config, traits, self.inputs, period)

    def unpack(self, memory: Numbers) -> State:
        return states.unpack(memory, jax.eval_shape(self.start, Traits.plain(self.channels), 0.0))


def in_halves(rows: Rows) -> Row:
    with np.errstate(invalid="ignore", over="ignore"):
        y, dt, noise_std, inputs = (x.astype(np.float32) for x in rows)
        residue, input_residues = (
            (whole - high).astype(np.float32)
            for whole, high in ((rows.y, y), (rows.inputs, inputs))
        )
    return Row._make([y, residue, dt, noise_std, inputs, input_residues])


def _answer(found: Fields) -> Answer:
    """Adds the anchor: in float64 on the host, so that a large offset costs no precision."""
    anchor, residue, *fields = found if is_traced(found) else (np.float64(x) for x in found)
    answer = Answer(*fields)  # type: ignore[arg-type]
    return answer._replace(**{x: getattr(answer, x) + residue + anchor for x in _LEVELS})


def _each_series(function: Callable, in_step: bool, *given: PyTree) -> PyTree:
    """Side by side only if all are at one phase, since `vmap` would take every costly branch."""
    if in_step and len(jax.tree.leaves(given)[0]) > 1:
        return jax.vmap(function)(*given)
    return jax.lax.map(lambda x: function(*x), given)


@functools.partial(jax.jit, static_argnums=0)
@default_settings()
def _start(shape: Shape, traits: Traits, period: Numbers) -> Array:
    return jax.vmap(lambda x: states.pack(shape.start(traits, x)))(period)


def _scanned(shape: Shape, even: bool, params: Params, state: State, rows: Row) -> tuple:
    step = functools.partial(estimator.step, shape.config, even, params)
    return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), state, rows)


@functools.partial(jax.jit, static_argnums=(0, 1))
@default_settings()
def records(
    shape: Shape, even: bool, params: Params, traits: Traits, period: Numbers, rows: Row
) -> Fields:
    def one(period: Array, rows: Row) -> Fields:
        return _scanned(shape, even, params, shape.start(traits, period), rows)[1]

    return _each_series(one, even, jnp.asarray(period), rows)


@functools.partial(jax.jit, static_argnums=0)
@default_settings()
def streams(shape: Shape, params: Params, memories: Memories, rows: Row) -> tuple[Array, Fields]:
    def one(memory: Array, rows: Row) -> tuple[Array, Fields]:
        state, found = _scanned(shape, False, params, shape.unpack(memory), rows)
        return states.pack(state), found

    return _each_series(one, False, jnp.asarray(memories), rows)


@functools.partial(jax.jit, static_argnums=(0, 1))
@default_settings()
def chunk(
    shape: Shape, even: bool, params: Params, memories: Memories, rows: Row, count: Int[Numbers, ""]
) -> tuple[Array, Array]:
    """Takes the first `count` of the rows, and stacks the fields."""
    shared = shape.unpack(memories[0]).bank.phase

    def one(memory: Array, rows: Row) -> tuple[Array, Array]:
        def step(n: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
            row = jax.tree.map(lambda x: x[n], rows)
            state, found = estimator.step(shape.config, even, params, carry[0], row)
            return state, carry[1].at[:, n].set(jnp.stack(found))

        state, blank = shape.unpack(memory), jnp.zeros((len(Fields._fields), *rows.value.shape))
        state = state._replace(bank=state.bank._replace(phase=shared)) if even else state
        state, found = jax.lax.fori_loop(0, count, step, (state, blank))
        return states.pack(state), found

    return _each_series(one, even, jnp.asarray(memories), rows)


@functools.partial(jax.jit, static_argnums=0)
@default_settings()
def observed(shape: Shape, traits: Traits, rows: Row) -> Float[Array, "steps channels size"]:
    """What the network would be given on each row of one record."""

    def step(state: State, row: Row) -> tuple[State, Array]:
        state, seen, _ = front_end.observe(shape.config, state, row, even=False)
        return state, jnp.asarray(seen.packed())

    return jax.lax.scan(step, shape.start(traits, np.nan), rows)[1]


@functools.partial(jax.jit, static_argnums=0)
@default_settings()
def _without_clock(shape: Shape, memory: Numbers) -> Array:
    state = shape.unpack(memory)
    channels, zero = state.bank.channels, jnp.zeros(shape.channels)
    channels = channels._replace(intake=channels.intake._replace(stride=zero, readings=zero))
    clock = jax.tree.map(jnp.zeros_like, state.clock)
    return states.pack(state._replace(clock=clock, bank=state.bank._replace(channels=channels)))


@dataclasses.dataclass(frozen=True, eq=False)
class Compiled:
    """Constant inputs are evaluated at once, even while the caller is tracing something else."""

    shape: Shape
    params: Params

    @classmethod
    def of(cls, settings: dict, params: Params, channels: int, inputs: int) -> "Compiled":
        if not is_traced(params):
            with jax.core.eval_context():
                params = jax.device_put(params)
        return cls(Shape(CoreConfig.from_dict(settings), channels, inputs), params)

    def start(self, traits: Traits, period: Numbers) -> Memories:
        if is_traced(period):
            return _start(self.shape, traits, period)
        with jax.core.eval_context():
            return np.asarray(_start(self.shape, traits, np.float32(period)))

    def traced(
        self,
        traits: Traits,
        even: bool,
        params: Params,
        period: Numbers | None,
        memories: Memories | None,
        rows: Rows,
    ) -> tuple[Array | None, Answer]:
        """Whole records that begin with a `period`, or streams that go on from their `memories`."""
        if period is not None:
            return None, _answer(records(self.shape, even, params, traits, period, in_halves(rows)))
        moved, found = streams(self.shape, params, memories, in_halves(rows))
        return moved, _answer(found)

    @jax.core.eval_context()
    def on_host(self, memories: Memories, rows: Rows, even: bool) -> tuple[Memories, Answer]:
        steps, parts = rows.dt.shape[1], []
        padding = (0, 0), (0, -steps % _CHUNK), (0, 0)
        padded = jax.tree.map(lambda x: np.pad(x, padding[: x.ndim]), in_halves(rows))
        for first in range(0, steps, _CHUNK):
            part, count = Row._make(x[:, first : first + _CHUNK] for x in padded), steps - first
            given = memories, part, np.array(min(count, _CHUNK), np.int32)
            memories, found = chunk(self.shape, even, self.params, *given)
            parts.append(np.asarray(found)[:, :, :count])
        return np.asarray(memories), _answer(Fields(*np.concatenate(parts, 2).swapaxes(0, 1)))

    @jax.core.eval_context()
    def without_clock(self, memory: Numbers) -> np.ndarray:
        """The state, made ready for a new stream whose times may be in any unit."""
        return np.asarray(_without_clock(self.shape, memory))
