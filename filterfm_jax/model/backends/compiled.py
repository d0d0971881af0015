"""Runs an engine with JAX: inside the caller's transformations, or in chunks from the host."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from tqdm import tqdm

from filterfm_jax.arrays import Numbers, is_traced, namespace
from filterfm_jax.contract import Params, scan_steps
from filterfm_jax.model.backends.protocol import (
    Answer,
    Memory,
    Rows,
    Traits,
    empty_answer,
    on_every_core,
)
from filterfm_jax.model.engines import engine_for
from filterfm_jax.model.engines.protocol import (
    Engine,
    Packed,
    Results,
    default_settings,
    stacked_sample,
)
from filterfm_jax.model.tensors import Arrays
from filterfm_jax.native.core import packed
from filterfm_jax.network.config import ModelConfig

_LANES_PER_CALL = 64

Stacked = Float[Numbers, "parts steps lanes"]


def _vector(memory: Memory) -> Numbers:
    assert not isinstance(memory, tuple)
    return packed(memory)


def _to_lanes(rows: Rows, series: int, steps: int) -> Stacked:
    """Filled out with empty series and rows."""
    stacked = stacked_sample(rows.y, rows.dt[..., None], rows.noise_std, rows.inputs)
    padding = ((0, 0), (0, series - stacked.shape[1]), (0, steps - stacked.shape[2]), (0, 0))
    padded = namespace(stacked).pad(stacked, padding, constant_values=np.nan)
    return padded.swapaxes(1, 2).reshape(len(stacked), steps, -1)


def _from_lanes(engine: Engine, results: Numbers, series: int) -> Answer:
    by_series = results.reshape(*results.shape[:2], series, -1).swapaxes(1, 2)
    return Results(*by_series).answer(engine.states, engine.channels)


@functools.partial(jax.jit, static_argnums=(0, 1))
@default_settings()
def _scanned(
    engine: Engine, length: int, params: Params, memory: Packed, stacked: Stacked
) -> tuple[Packed, Array]:
    """One scan over chunks of `length` rows."""
    chunks = stacked.reshape(len(stacked), -1, length, stacked.shape[2]).swapaxes(0, 1)
    memory, results = scan_steps(functools.partial(engine.run, params), memory, chunks, remat=True)
    return memory, results.swapaxes(0, 1).reshape(len(Results._fields), -1, results.shape[-1])


@dataclasses.dataclass(frozen=True, eq=False)
class JaxBackend:
    engine: Engine
    params: Params

    @classmethod
    def of(cls, config: ModelConfig, params: Params, channels: int, inputs: int) -> "JaxBackend":
        engine = engine_for(config, channels, inputs)
        if is_traced(params):
            return cls(engine, params)
        with jax.core.eval_context():
            return cls(engine, jax.device_put(params))

    @property
    def states(self) -> int:
        return self.engine.states

    def backward(self) -> "JaxBackend":
        return self

    def check(self, steps: int, **given: object) -> None:
        self.engine.check(steps, **given)

    def run(
        self,
        rows: Rows,
        traits: Traits,
        period: Float[Numbers, "series"],
        whole: bool = False,
        progress: tqdm | None = None,
    ) -> Answer:
        if not is_traced(self.params, rows, period):
            return self._run_on_host(rows, traits, np.asarray(period), whole, progress)
        engine, (series, steps, channels) = self.engine, rows.y.shape
        length = engine.chunk_length(series * channels)
        memory = engine.start(traits.tiled(series), jnp.repeat(jnp.float32(period), channels))
        stacked = _to_lanes(rows, series, -(-steps // length) * length)
        results = _scanned(engine, length, self.params, memory, stacked)[1]
        return _from_lanes(engine, results[:, :steps], series)

    def _run_on_host(
        self, rows: Rows, traits: Traits, period: np.ndarray, whole: bool, progress: tqdm | None
    ) -> Answer:
        """A loop over the chunks, so that a new length compiles nothing and memory stays flat."""
        engine, (series, steps, channels) = self.engine, rows.y.shape
        on_cpu = jax.default_backend() == "cpu"
        most = max((_LANES_PER_CALL if on_cpu else 128 * _LANES_PER_CALL) // channels, 1)
        group = 1 << min(most.bit_length() - 1, (series - 1).bit_length())
        length = engine.chunk_length(group * channels)
        answer = empty_answer(rows, engine.states, whole)

        # Constant inputs are evaluated now, even while the caller is tracing something else.
        @jax.core.eval_context()
        def run_group(first: int) -> None:
            members = slice(first, first + group)
            periods = np.resize(period[members], group).astype(np.float32)
            memory = engine.start(traits.tiled(group), periods.repeat(channels))
            for row in range(0, steps, length):
                part = members, slice(row, row + length)
                chunk = rows.at(*part)
                memory, results = engine.run(self.params, memory, _to_lanes(chunk, group, length))
                filled, count = chunk.dt.shape
                found = _from_lanes(engine, np.asarray(results), group)
                for field, piece in zip(answer, found, strict=True):
                    if field is not None and piece is not None:
                        field[part] = piece[:filled, :count]
                if progress is not None:
                    progress.update(filled * count)

        # On a CPU, one call's small kernels keep only one core busy.
        on_every_core(run_group, range(0, series, group))
        return answer

    def start(self, traits: Traits, period: Float[Numbers, ""]) -> Memory:
        return self.engine.start(
            traits, namespace(period).full(len(traits.wraps), period, np.float32)
        )

    @functools.cached_property
    def stepper(self) -> Callable[[Numbers, Numbers], tuple[Packed, Array]]:
        # The weights are closed over: passing them would add to the cost of every call.
        def step(memory: Packed, row: Float[Array, "parts channels"]) -> tuple[Packed, Array]:
            memory, results = self.engine.run(self.params, memory, row[:, None])
            return memory, results[:, 0]

        return jax.jit(step)

    def step(
        self,
        memory: Memory,
        y: Numbers,
        dt: Numbers | float,
        noise_std: Numbers | None,
        inputs: Numbers | None,
    ) -> tuple[Memory, Answer]:
        row = stacked_sample(y, dt, np.nan if noise_std is None else noise_std, inputs)
        memory, results = self.stepper(_vector(memory), row)
        self.engine.check_length(memory)
        found = results if is_traced(results) else np.asarray(results)
        return memory, Results(*found).answer(self.engine.states, self.engine.channels)

    def advance(self, memory: Memory, rows: Rows) -> tuple[Memory, Answer]:
        engine, steps, vector = self.engine, rows.y.shape[1], _vector(memory)
        stacked = _to_lanes(rows, 1, steps)
        if is_traced(self.params, vector, rows):
            vector, results = _scanned(engine, 1, self.params, vector, stacked)
            return vector, _from_lanes(engine, results, 1)
        length, row, parts = engine.chunk_length(engine.channels), 0, []
        with jax.core.eval_context():
            taken = engine.rows_taken(vector)
            engine.check(taken + steps)
            while row < steps:
                count = length if engine.starts_chunk(taken + row) and row + length <= steps else 1
                vector, results = engine.run(self.params, vector, stacked[:, row : row + count])
                parts.append(np.asarray(results))
                row += count
        return vector, _from_lanes(engine, np.concatenate(parts, axis=1), 1)

    def named(self, memory: Memory) -> Arrays:
        parts = jax.device_get(self.engine.unpack(packed(memory), self.engine.channels))
        leaves = jax.tree.leaves_with_path(parts)
        return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}

    def restored(self, parts: Arrays) -> Memory:
        return jax.device_put(np.concatenate([x.ravel() for x in parts.values()], dtype=np.float32))
