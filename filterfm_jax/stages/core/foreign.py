"""The C core under `jit`, through XLA's foreign function interface.

The JAX code is traced only where a derivative is asked for. A stream's state stays in C's layout,
which costs nothing to pass. Every operand has the series as its first axis, or one for all.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from filterfm_jax.arrays import Numbers, is_traced
from filterfm_jax.native import core as native
from filterfm_jax.stages.protocol import CORE_FIELDS, Answer, Rows
from filterfm_jax.traits import Traits

if TYPE_CHECKING:
    from filterfm_jax.stages.core.compiled import Compiled
else:
    Compiled = object

_TARGET = "filterfm_process"
_NOTHING = np.zeros((1, 0), np.float32)


@functools.cache
def _is_registered() -> bool:
    """An XLA that no longer takes this interface fails only when it is called."""
    if (handler := native.foreign_handler()) is None:
        return False
    try:
        jax.ffi.register_ffi_target(_TARGET, handler, platform="cpu")
        with jax.core.eval_context():
            return bool(jax.ffi.ffi_call(_TARGET, jax.ShapeDtypeStruct((), np.float32))() == 1)
    except RuntimeError:
        return False


def is_usable() -> bool:
    return jax.default_backend() == "cpu" and _is_registered()


def _called(
    core: native.Core,
    traits: Traits,
    weights: Numbers,
    period: Numbers | None,
    raw: Numbers | None,
    rows: Rows,
    keep: bool,
) -> tuple[Array, Array]:
    """With no `raw` state, the series start afresh. With no rows, work in hand is finished."""
    series, steps, channels = rows.y.shape
    with np.errstate(invalid="ignore", over="ignore"):
        residue = _NOTHING if is_traced(rows.y) else np.float32(rows.y - np.float32(rows.y))
    start = _NOTHING if period is None else period[:, None]
    operands: tuple = (
        rows.dt,
        rows.y,
        residue,
        rows.noise_std,
        rows.inputs,
        _NOTHING if raw is None else raw,
        start,
        weights,
    )
    flat = [x.astype(np.float32).reshape(len(x), x.size // len(x)) for x in operands]
    shapes = (series, keep * core.size), (series, len(CORE_FIELDS) * steps * channels)
    call = jax.ffi.ffi_call(
        _TARGET, [jax.ShapeDtypeStruct(x, np.float32) for x in shapes], vmap_method="expand_dims"
    )
    raw, results = call(
        *flat,
        key=np.int64(core.registered),
        traits=np.column_stack(traits).astype(np.float32).ravel(),
    )
    return raw, results.reshape(series, len(CORE_FIELDS), steps, channels).swapaxes(0, 1)


def _no_rows(series: int, channels: int) -> Rows:
    empty = np.zeros((series, 0, channels), np.float32)
    return Rows(empty, empty[..., 0], empty, empty)


def start(
    core: native.Core, traits: Traits, period: Numbers, warm_start: Numbers | None
) -> Numbers:
    raw = _called(core, traits, _NOTHING, period, None, _no_rows(len(period), core.channels), True)[
        0
    ]
    return (
        raw
        if warm_start is None
        else raw.at[:, core.places[-len(warm_start) :]].set(warm_start[None])
    )


@dataclasses.dataclass(frozen=True)
class Call:
    """Unless `in_c`, the JAX code does the work, and C only translates a state of its own."""

    core: native.Core
    traits: Traits
    compiled: Callable[[], Compiled]
    in_c: bool

    def _packed(self, raw: Numbers) -> Array:
        @jax.custom_jvp
        def settled(raw: Numbers) -> Array:
            rows = _no_rows(len(raw), self.core.channels)
            return _called(self.core, self.traits, _NOTHING, None, raw, rows, True)[0]

        settled.defjvp(lambda primals, tangents: (settled(*primals), tangents[0]))
        return settled(raw)[:, self.core.places]

    def _raw(self, packed: Numbers) -> Array:
        blank = self.core.start(self.traits, np.nan).raw()
        return jnp.tile(blank, (len(packed), 1)).at[:, self.core.places].set(packed)

    def _by_jax(
        self, params: dict, period: Numbers | None, memory: Numbers | None, rows: Rows
    ) -> tuple:
        is_raw = memory is not None and memory.shape[-1] == self.core.size
        given = self._packed(memory) if memory is not None and is_raw else memory
        packed, answer = self.compiled().traced(params, self.traits, period, given, rows)
        return self._raw(packed) if packed is not None and is_raw else packed, answer

    def _by_c(
        self, params: dict | None, period: Numbers | None, memory: Numbers | None, rows: Rows
    ) -> tuple:
        weights: Numbers = _NOTHING
        if params is not None:
            weights = jnp.concatenate([x.ravel() for x in jax.tree.leaves(params)])[None]
        is_packed = memory is not None and memory.shape[-1] != self.core.size
        given = self._raw(memory) if memory is not None and is_packed else memory
        raw, results = _called(
            self.core, self.traits, weights, period, given, rows, memory is not None
        )
        return None if memory is None else self._packed(raw) if is_packed else raw, Answer(*results)

    def __call__(
        self, params: dict, period: Numbers | None, memory: object, rows: Rows
    ) -> tuple[object, Answer]:
        if not self.in_c:
            return self._by_jax(params, period, memory, rows)  # type: ignore[arg-type]
        # Only traced arrays become arguments, so that the rest keep their precision.
        leaves, tree = jax.tree.flatten((params, period, memory, rows))

        def merged(traced: list) -> tuple:
            return jax.tree.unflatten(
                tree, [x if new is None else new for x, new in zip(leaves, traced, strict=True)]
            )

        @jax.custom_jvp
        def filtered(traced: list) -> tuple:
            weights, *rest = merged(traced)
            return self._by_c(weights if is_traced(params) else None, *rest)

        filtered.defjvp(
            lambda primals, tangents: jax.jvp(lambda x: self._by_jax(*merged(x)), primals, tangents)
        )
        return filtered([x if is_traced(x) else None for x in leaves])
