"""Runs the streaming preset, keeping the clock that turns times into periods."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.model.engine import RATE, Memory, Results, Rows, default_settings
from filterfm_jax.model.packing import pack, unpack
from filterfm_jax.network.experts.gauge import Reading
from filterfm_jax.network.stream import Carry, Stream

_LONGEST_GAP = 1e6


class Clocked(NamedTuple):
    """`period` is NaN until the caller, or the first positive interval, sets it."""

    period: Float[Array, "lanes"]
    carry: Carry
    adapter: Array | None


@dataclasses.dataclass(frozen=True)
class StreamingEngine:
    stream: Stream

    @property
    def states(self) -> int:
        return self.stream.channels

    def start_adapter(self, lanes: int) -> Array | None:
        """What `refine` remembers."""
        return None

    def refine(
        self, params: Any, hidden: Any, results: Results, rows: Reading, age: Array
    ) -> tuple[Any, Results]:
        """Where a fine-tuned model turns estimates of the channels into those of its states."""
        return hidden, results

    def check(self, steps: int, **given: object) -> None:
        """It takes any length and every option."""

    def _start(self, wraps: Array, period: Array) -> Clocked:
        periods = jnp.full(wraps.shape, period, jnp.float32)
        return Clocked(periods, self.stream.init(wraps), self.start_adapter(len(wraps)))

    @functools.lru_cache(maxsize=64)  # noqa: B019 (an engine is only a few settings)
    def shapes(self, lanes: int) -> Clocked:
        with default_settings():
            return jax.eval_shape(self._start, jax.ShapeDtypeStruct((lanes,), bool), 1.0)

    def init(self, wraps: Bool[Array, "lanes"], period: Float[Array, ""]) -> Memory:
        return pack(self._start(wraps, period))

    def chunk_length(self, lanes: int) -> int:
        """Long enough to hide the call's overhead, and short enough to stay in cache."""
        return self.stream.config.patch_length * min(max(100 // lanes, 1), 13)

    def chunk(self, params: Any, memory: Memory, rows: Rows) -> tuple[Memory, Results]:
        return self._run(self.stream.patches, params, memory, rows)

    def step(self, params: Any, memory: Memory, row: Array) -> tuple[Memory, Array]:
        def advance(params: Any, carry: Carry, rows: Reading) -> Any:
            return self.stream.step(params, carry, Reading(*(part[0] for part in rows)))

        memory, results = self._run(advance, params, memory, row[None])
        return memory, results[0]

    def _run(self, advance: Any, params: Any, memory: Memory, rows: Rows) -> tuple[Memory, Results]:
        period, carry, hidden = unpack(memory, self.shapes(rows.shape[-1]))
        value, residue, interval, hint = jnp.unstack(rows, axis=1)
        index = jnp.arange(len(rows))[:, None]
        age = carry.position + index
        interval = jnp.where(age == 0, jnp.nan, interval)

        first = jnp.where(interval > 0, index, len(rows)).min(0)
        found = jnp.where(index == first, interval, 0).sum(0)
        periods = jnp.where(jnp.isnan(period) & (index >= first), found, period)
        divisor = jnp.where(jnp.isnan(periods), 1, periods)
        dt = jnp.where(jnp.isnan(interval), 1, jnp.clip(interval / divisor, 0, _LONGEST_GAP))

        reading = Reading(value, residue, dt, hint)
        carry, out = advance(params, carry, reading)
        parts = [out.origin, out.residue, *out.posterior, out.rate, out.surprise]
        parts += [out.noise_std, out.prior[1], out.prior[2] - out.prior[0]]
        hidden, results = self.refine(params, hidden, jnp.stack(parts, axis=1), reading, age)
        by_series = divisor[:, :: self.stream.channels]
        divisor = jnp.repeat(by_series, results.shape[2] // by_series.shape[1], axis=1)
        results /= jnp.where(jnp.arange(len(parts))[:, None] == RATE, divisor[:, None], 1)
        return pack(Clocked(periods[-1], carry, hidden)), results
