"""The C core under `jit`, through XLA's foreign function interface.

The JAX code is traced only where a derivative is asked for. Every operand has the series as its
first axis, or one for all.
"""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from filterfm_jax.core.native import filter as native
from filterfm_jax.interface.arrays import Numbers, is_traced
from filterfm_jax.interface.traits import Traits
from filterfm_jax.stages.protocol import CORE_FIELDS, Answer, Rows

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


def _by_c(
    core: native.Filter,
    traits: Traits,
    params: dict | None,
    period: Numbers | None,
    memories: Numbers | None,
    rows: Rows,
) -> tuple:
    """With no `params`, the core's own weights serve."""
    series, steps, channels = rows.y.shape
    with np.errstate(invalid="ignore", over="ignore"):
        residue = None if is_traced(rows.y) else rows.y - rows.y.astype(np.float32)
    weights = ravel_pytree(params)[0][None] if params else None
    operands = rows.dt, rows.y, residue, rows.noise_std, rows.inputs, memories, period, weights
    flat = [
        _NOTHING if x is None else x.astype(np.float32).reshape(len(x), x.size // len(x))
        for x in operands
    ]
    kept = 0 if memories is None else core.size
    shapes = (series, kept), (series, len(CORE_FIELDS) * steps * channels)
    process = jax.ffi.ffi_call(
        _TARGET, [jax.ShapeDtypeStruct(x, np.float32) for x in shapes], vmap_method="expand_dims"
    )
    moved, results = process(*flat, key=np.int64(core.registered), traits=traits.table().ravel())
    answer = Answer(*results.reshape(series, len(CORE_FIELDS), steps, channels).swapaxes(0, 1))
    return moved if kept else None, answer


def call(
    core: native.Filter, traits: Traits, by_jax: Callable[..., tuple], params: dict, *rest: object
) -> tuple[object, Answer]:
    """What `by_jax(params, period, memories, rows)` gives, with that as its derivative."""
    leaves, tree = jax.tree.flatten((params, *rest))

    def merged(traced: list) -> tuple:
        pairs = zip(leaves, traced, strict=True)
        return jax.tree.unflatten(tree, [x if new is None else new for x, new in pairs])

    @jax.custom_jvp
    def filtered(traced: list) -> tuple:
        weights, *given = merged(traced)
        return _by_c(core, traits, weights if is_traced(params) else None, *given)

    filtered.defjvp(
        lambda primals, tangents: jax.jvp(lambda x: by_jax(*merged(x)), primals, tangents)
    )
    # Only traced arrays become arguments, so that the rest keep their precision.
    return filtered([x if is_traced(x) else None for x in leaves])
