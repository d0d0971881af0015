"""Runs the streaming preset with JAX: inside the caller's transformations, or from the host.

Passing 70 small arrays to XLA costs more than a step does, so a state is packed into one vector,
and rows and results are stacked along a new first axis.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from filterfm_jax.interface.arrays import Numbers, is_traced, namespace
from filterfm_jax.interface.contract import Params, scan_steps
from filterfm_jax.interface.precision import default_settings
from filterfm_jax.interface.traits import Traits
from filterfm_jax.legacy.network.config import StreamingConfig
from filterfm_jax.legacy.network.streaming.estimator import Carry, StreamingEstimator
from filterfm_jax.legacy.predictors import period as periods
from filterfm_jax.legacy.predictors.centring import Sample
from filterfm_jax.stages.protocol import Answer, Rows
from filterfm_jax.store.tensors import Arrays

Packed = Float[Numbers, "size"]
"""Booleans, and integers below 2**24, survive packing exactly."""
Stacked = Float[Numbers, "parts steps signals"]
_LEVELS = ("value", "lower", "upper", "prior")
_PATCHES = (1, 2, 3, 4, 6, 12)  # In a chunk. Each divides the driver's blocks.


class _Clocked(NamedTuple):
    clock: periods.Clock
    carry: Carry


def _stacked(rows: Rows, steps: int) -> Stacked:
    """Splits readings into two halves, and fills out with empty rows. Inputs come last."""
    xp, known = namespace(rows), [rows.inputs[..., n, None] for n in range(rows.inputs.shape[-1])]
    with np.errstate(invalid="ignore", over="ignore"):
        value, high = rows.y.astype(np.float32), [x.astype(np.float32) for x in known]
        low = [x - half for x, half in zip(known, high, strict=True)]
        parts = value, rows.y - value, rows.dt[..., None], rows.noise_std, *high, *low
        stacked = xp.stack(xp.broadcast_arrays(*parts), dtype=np.float32)
    padding = (0, 0), (0, 0), (0, steps - stacked.shape[2]), (0, 0)
    padded = xp.pad(stacked, padding, constant_values=np.nan)
    return padded.swapaxes(1, 2).reshape(len(stacked), steps, -1)


def _answer(results: Float[Numbers, "parts steps *signals"], series: int, steps: int) -> Answer:
    """Adds the origin: in float64 on the host, so that a large offset costs no precision."""
    results = results[:, :steps].reshape(len(results), steps, series, -1).swapaxes(1, 2)
    origin, residue, *fields = results if is_traced(results) else results.astype(np.float64)
    found = Answer(*fields)
    return found._replace(**{x: getattr(found, x) + residue + origin for x in _LEVELS})


@functools.partial(jax.jit, static_argnums=0)
@default_settings()
def _start(estimator: StreamingEstimator, traits: Traits, period: Numbers) -> Packed:
    clock = periods.init(jnp.float32(period), estimator.channels)
    return ravel_pytree(_Clocked(clock, estimator.init(jnp.asarray(traits.wraps), traits)))[0]


@functools.partial(jax.jit, static_argnums=(0, 2))
@default_settings()
def _unpacked(estimator: StreamingEstimator, packed: Packed, signals: int) -> _Clocked:
    clock = periods.init(jnp.zeros(signals // estimator.channels), estimator.channels)
    return ravel_pytree(_Clocked(clock, estimator.init(jnp.zeros(signals, bool))))[1](
        jnp.asarray(packed)
    )


@functools.partial(jax.jit, static_argnums=0)
@default_settings()
def run(
    estimator: StreamingEstimator, params: Params, packed: Packed, stacked: Stacked
) -> tuple[Packed, Array]:
    """Takes one row, or whole patches from a patch's first row."""
    (_, steps, signals), channels = stacked.shape, estimator.channels
    state, rows = _unpacked(estimator, packed, signals), Sample(*stacked[:4])
    if estimator.inputs:
        high, low = jnp.split(stacked[4:].swapaxes(0, 1), 2, axis=1)
        rows = rows._replace(inputs=high, input_residues=low)
    age = state.carry.position + jnp.arange(steps)[:, None]
    intervals = jnp.where(age == 0, jnp.nan, rows.dt[:, ::channels])
    clock, tick = periods.advance(state.clock, intervals, rows, estimator.config.revision)
    dt, period, retimed = (jnp.repeat(x, channels, axis=1) for x in tick)
    rows = rows._replace(dt=dt, retimed=retimed, period=period)
    carry, out = (estimator.step if steps == 1 else estimator.patches)(params, state.carry, rows)
    unread = 0 * out.origin  # NaN, like the levels, before a channel's first reading.

    def scaled(x: Array | None, factor: Array) -> Array:
        return jnp.full_like(unread, jnp.nan) if x is None else x * factor + unread

    found = Answer(
        value=out.posterior[1],
        lower=out.posterior[0],
        upper=out.posterior[2],
        rate=out.rate / period + unread,
        surprise=out.surprise,
        acceleration=scaled(out.acceleration, 1 / period) / period,
        noise=out.noise_std + unread,
        rejected=out.rejected,
        repeat=1.0 * out.repeat,
        prior=out.prior[1],
        prior_width=out.prior[2] - out.prior[0],
        rate_reach=scaled(out.rate_reach, 1 / period),
        noise_time=scaled(out.noise_time, period),
        tones=jnp.zeros_like(dt) if out.tones is None else out.tones,
        period=period,
    )
    results = jnp.stack([out.origin, out.residue, *jax.tree.leaves(found)])
    return ravel_pytree(_Clocked(clock, carry))[0], results


@functools.partial(jax.jit, static_argnums=(0, 1))
@default_settings()
def _scanned(
    estimator: StreamingEstimator, length: int, params: Params, packed: Packed, stacked: Stacked
) -> tuple[Packed, Array]:
    """One scan over chunks of `length` rows."""
    chunks = stacked.reshape(len(stacked), -1, length, stacked.shape[2]).swapaxes(0, 1)
    packed, results = scan_steps(
        functools.partial(run, estimator, params), packed, chunks, remat=True
    )
    return packed, results.swapaxes(0, 1).reshape(results.shape[1], -1, results.shape[-1])


@dataclasses.dataclass(frozen=True, eq=False)
class Compiled:
    """Constant inputs are evaluated at once, even while the caller is tracing something else."""

    estimator: StreamingEstimator
    params: Params

    @classmethod
    def of(cls, config: object, params: Params, channels: int, inputs: int) -> "Compiled":
        assert isinstance(config, StreamingConfig)
        if not is_traced(params):
            with jax.core.eval_context():
                params = jax.device_put(params)
        return cls(StreamingEstimator(config, channels, inputs), params)

    def _chunk_length(self, series: int) -> int:
        """Long enough to hide the call's overhead, and short enough to stay in cache."""
        most = max(100 // (series * self.estimator.channels), 1)
        return self.estimator.config.patch_length * max(x for x in _PATCHES if x <= most)

    def start(self, traits: Traits, period: Numbers) -> Packed:
        """For all the series, as the signals of one state."""
        traits = Traits._make(np.concatenate([x] * len(period)) for x in traits)
        if is_traced(period):
            return _start(self.estimator, traits, period)
        with jax.core.eval_context():
            return _start(self.estimator, traits, np.float32(period))

    def starts(self, traits: Traits, period: Numbers) -> Float[Numbers, "series size"]:
        if is_traced(period):
            return jax.vmap(lambda x: self.start(traits, x[None]))(period)
        return np.stack([self.start(traits, x) for x in period[:, None]])

    def traced(
        self, params: Params, traits: Traits, period: Numbers | None, memory: object, rows: Rows
    ) -> tuple[Array | None, Answer]:
        """Whole records that begin with a `period`, or streams that go on from a `memory`."""
        series, steps = rows.dt.shape
        if period is not None:
            length = self._chunk_length(series)
            stacked = _stacked(rows, -(-steps // length) * length)
            results = _scanned(self.estimator, length, params, self.start(traits, period), stacked)[
                1
            ]
            return None, _answer(results, series, steps)
        stacked = _stacked(rows, steps)
        by_series = stacked.reshape(len(stacked), steps, series, -1).transpose(2, 0, 1, 3)
        one = functools.partial(_scanned, self.estimator, 1, params)
        after, results = jax.lax.map(lambda x: one(*x), (memory, by_series))
        return after, _answer(results.transpose(1, 2, 0, 3), series, steps)

    @jax.core.eval_context()
    def in_chunks(self, packed: Packed, rows: Rows) -> tuple[Packed, Answer]:
        """For records. A new length compiles nothing, since the last chunk is filled out."""
        (series, steps), parts = rows.dt.shape, []
        length = self._chunk_length(series)
        stacked = _stacked(rows, -(-steps // length) * length)
        for first in range(0, steps, length):
            packed, results = run(
                self.estimator, self.params, packed, stacked[:, first : first + length]
            )
            parts.append(np.asarray(results))
        return packed, _answer(np.concatenate(parts, axis=1), series, steps)

    @jax.core.eval_context()
    def on_host(self, memory: Numbers, rows: Rows) -> tuple[Numbers, Answer]:
        """For streams: single rows up to a patch's start, and chunks from there."""
        estimator, (series, steps), vectors, found = self.estimator, rows.dt.shape, [], []
        length, patch = self._chunk_length(1), estimator.config.patch_length
        for n, packed in enumerate(np.asarray(memory)):
            stacked, row, parts = _stacked(rows.at(slice(n, n + 1)), steps), 0, []
            taken = (
                int(_unpacked(estimator, packed, estimator.channels).carry.position)
                if steps >= length
                else 0
            )
            while row < steps:
                count = length if (taken + row) % patch == 0 and row + length <= steps else 1
                packed, results = run(estimator, self.params, packed, stacked[:, row : row + count])
                parts.append(np.asarray(results))
                row += count
            vectors.append(packed)
            found.append(np.concatenate(parts, axis=1))
        return np.stack(vectors), _answer(np.concatenate(found, axis=2), series, steps)

    def named(self, packed: Packed) -> Arrays:
        parts = jax.device_get(_unpacked(self.estimator, packed, self.estimator.channels))
        leaves = jax.tree.leaves_with_path(parts)
        return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}
