"""What `Model` needs from a preset: pure functions between flat float32 arrays."""

import contextlib
from collections.abc import Iterator
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from filterfm_jax.arrays import is_traced
from filterfm_jax.contract import Estimate

Rows = Float[Array, "steps 4 lanes"]
"""Per lane: the reading, what float32 rounded off it, the time since the row before, the hint."""
Results = Float[Array, "steps results lanes"]
"""Per lane: an origin and its residue; three quantiles from there; rate; surprise; noise; the
prior's median, and its band's width, which is zero where there is no prior yet. Where states and
channels differ in number, a series has a lane for each of the more numerous."""
Memory = Float[Array, "size"]

ORIGIN, RESIDUE, LOWER, VALUE, UPPER, RATE, SURPRISE, NOISE, PRIOR, PRIOR_WIDTH, RESULTS = range(11)


class Engine(Protocol):
    """Hashable, so that it can be a static argument. Lanes are series x channels."""

    @property
    def states(self) -> int:
        """How many states it estimates per series."""

    def check(self, steps: int, **given: object) -> None:
        """Refuses more steps than it can take, and any option it lacks that is not None."""

    def shapes(self, lanes: int) -> Any:
        """The named parts that a memory packs."""

    def init(self, wraps: Bool[Array, "lanes"], period: Float[Array, ""]) -> Memory: ...

    def chunk_length(self, lanes: int) -> int:
        """How many rows `chunk` takes."""

    def chunk(self, params: Any, memory: Memory, rows: Rows) -> tuple[Memory, Results]: ...

    def step(self, params: Any, memory: Memory, row: Array) -> tuple[Memory, Array]: ...


@contextlib.contextmanager
def default_settings() -> Iterator[None]:
    """Traces an engine in float32 with NumPy's broadcasting, whatever the caller has set."""
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
        yield


def as_rows(y: Any, dt: Any, hint: Any) -> Any:
    """Stacks the inputs on a new second-to-last axis, splitting float64 readings in two."""
    with np.errstate(invalid="ignore", over="ignore"):
        value = y.astype(np.float32)
        parts = value, y - value, dt, hint
        if is_traced(parts):
            return jnp.stack(jnp.broadcast_arrays(*parts), axis=-2, dtype=np.float32)
        # NumPy's own broadcasting and stacking are slow enough to show in a stream's step.
        rows = np.empty((*y.shape[:-1], len(parts), y.shape[-1]), np.float32)
        rows[..., 0, :], rows[..., 1, :], rows[..., 2, :], rows[..., 3, :] = parts
    return rows


def as_estimate(results: Any, states: int | None = None, channels: int | None = None) -> Estimate:
    """Adds the origin back: in float64 on the host, so that a large offset costs no precision."""
    wide = np.float64 if isinstance(results, np.ndarray) else results.dtype

    def absolute(index: int) -> Any:
        found = results[..., index, :states].astype(wide)
        found += results[..., RESIDUE, :states]
        found += results[..., ORIGIN, :states]
        return found

    return Estimate(
        value=absolute(VALUE),
        lower=absolute(LOWER),
        upper=absolute(UPPER),
        # NaN, like the rest, before a channel's first reading.
        rate=(results[..., RATE, :states] + 0 * results[..., ORIGIN, :states]).astype(wide),
        surprise=results[..., SURPRISE, :channels].astype(wide),
    )
