"""Pretraining the first network, on windows of the tokens of long streams.

The front end needs no gradient, and costs more than the network. So it runs once over a shard of
streams, and the next few hundred batches draw windows from the latest shards.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.requirements import require
from filterfm_jax.legacy.network.config import StreamingConfig
from filterfm_jax.legacy.network.losses import masked_mean, streaming_terms
from filterfm_jax.legacy.network.prototypes import orthogonality_penalty
from filterfm_jax.legacy.network.streaming.estimator import StreamingEstimator
from filterfm_jax.legacy.predictors.centring import Sample
from filterfm_jax.legacy.predictors.long_memory import LongMemory
from filterfm_jax.model.storage import write_model
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.legacy import long_streams
from filterfm_jax.research.training.task import Batch, Metrics, stack
from filterfm_jax.store.settings import replaced
from filterfm_jax.systems.streams import PoolSize, Streams

GOLDEN_RATIO = (5**0.5 - 1) / 2
_WARM_UP = 24  # The recurrence starts blank, which it never does in mid-stream.
_FROM_THE_START = 0.1
_SIGNALS = 12  # Series of 1, 2, 3 or 4 channels fill a row exactly. A wider one is sampled.
_TRUTHS = ("states", "rates", "accelerations", "noise_std")


class Shard(NamedTuple):
    """One compiled shape of the front end, and its share of the windows."""

    channels: int
    steps: int
    series: int
    share: float
    inputs: int


@dataclasses.dataclass(frozen=True)
class WindowsTask:
    """A batch row packs windows of one shard. Shards take the shapes of `buckets` in turn."""

    config: TrainConfig
    network: StreamingConfig
    pool: PoolSize
    term_weights: ClassVar[tuple] = (
        ("log_error", 1.0),
        ("band", 0.8),
        ("rate", 0.15),
        ("noise", 0.15),
        ("acceleration", 0.04),
        ("belief", 15.0),
    )

    def __post_init__(self) -> None:
        require(self.config.steps > 0, "steps", "at least 1 in the streaming preset", 0)
        kept, shapes = self.config.shards_kept, len(self.config.buckets)
        require(kept >= shapes, "shards_kept", f"at least one per bucket ({shapes})", kept)
        length, window = self.network.patch_length, self.config.window
        rule = "(channels, steps, series, share, inputs), with whole patches and a window or more"
        for bucket in self.config.buckets:
            sound = np.shape(bucket) == (5,) and min(bucket[:4]) > 0 and bucket[1] % length == 0
            require(sound and bucket[1] >= window > _WARM_UP, "buckets", rule, bucket)

    @functools.cached_property
    def _shapes(self) -> list[Shard]:
        return [Shard(*bucket) for bucket in self.config.buckets]

    def describe(self) -> dict[str, object]:
        config, size = self.config, np.mean([x.channels * x.steps * x.series for x in self._shapes])
        seen = config.steps * config.batch_size * config.window * _SIGNALS
        return {"values": seen, "distinct_values": round(size * config.steps / config.shard_steps)}

    @functools.partial(jax.jit, static_argnums=0)
    def _tokenised(self, streams: Batch) -> PyTree:
        """Signals come first, so that a window is one slice. Half precision halves the memory."""
        _, steps, channels = streams["readings"].shape
        signals = {key: jnp.moveaxis(x, 1, 0).reshape(steps, -1) for key, x in streams.items()}
        inputs = jnp.repeat(streams["inputs"].transpose(1, 2, 0), channels, axis=2)
        # A memory that is longer than the stream only costs time.
        predictors = [
            replaced(x, {"rows": min(x.rows, 3 * steps // 2)}) if isinstance(x, LongMemory) else x
            for x in self.network.front_end.predictors
        ]
        front_end = replaced(self.network.front_end, {"predictors": predictors})
        estimator = StreamingEstimator(
            replaced(self.network, {"front_end": front_end}), channels, inputs.shape[1]
        )
        y = signals["readings"]
        rows = Sample(y, jnp.zeros_like(y), signals["dt"], signals["hint"], inputs=inputs)
        _, tokens, anchors = estimator.observe(estimator.init(jnp.zeros(y.shape[1], bool)), rows)
        tokens = jax.tree.map(lambda x: x.astype(jnp.float16) if x.ndim == 3 else x, tokens)
        found = {"tokens": tokens, "anchors": anchors, **{key: signals[key] for key in _TRUTHS}}
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), found)

    def _make_shard(self, split: str, seed: int, index: int) -> Batch:
        shape, rng = (
            self._shapes[index % len(self._shapes)],
            np.random.default_rng([split == "train", seed, index]),
        )
        size = shape.steps, shape.channels, shape.inputs
        draws = [long_streams.draw(self._streams[split], rng, *size) for _ in range(shape.series)]
        return jax.device_get(self._tokenised(stack([vars(example) for example in draws])))

    @functools.cached_property
    def _training_shard(self) -> Callable[[int], Future[Batch]]:
        """Asking for a shard ahead of its time starts it on another thread."""
        pool = ThreadPoolExecutor(self.config.shard_threads)

        def make(index: int) -> Future[Batch]:
            return pool.submit(self._make_shard, "train", self.config.seed, index)

        return functools.lru_cache(self.config.shards_kept + 2 * self.config.shard_threads + 2)(
            make
        )

    def _row(self, shard: Batch, shape: Shard, rng: np.random.Generator) -> Batch:
        length, width = self.config.window, min(shape.channels, _SIGNALS)
        window, place = np.divmod(np.arange(_SIGNALS), width)
        count = window[-1] + 1
        firsts = rng.integers(shape.steps - length + 1, size=count)
        firsts = (firsts * (rng.random(count) > _FROM_THE_START))[window]
        channels = rng.random((count, shape.channels)).argsort(1)[window, place]
        signals = shape.channels * rng.integers(shape.series, size=count)[window] + channels
        rows = firsts[:, None] + np.arange(length)
        return {
            **jax.tree.map(lambda x: x[signals[:, None], rows], shard),
            "used": np.arange(length) >= _WARM_UP * (firsts[:, None] > 0),
            "together": np.float32(window[:, None] == window),
        }

    def _windows(self, shards: dict[int, Batch], seed: list[int], step: int, rows: range) -> Batch:
        """A golden-ratio sequence gives each shape its share in every few rows."""
        edges, packed = np.cumsum([shape.share for shape in self._shapes]), []
        for row in rows:
            rng = np.random.default_rng([*seed, step, row])
            place = (step * self.config.batch_size + row) * GOLDEN_RATIO % 1 * edges[-1]
            kind = int(np.searchsorted(edges, place))
            index = rng.choice([n for n in shards if n % len(edges) == kind])
            packed.append(self._row(shards[index], self._shapes[kind], rng))
        return jax.tree.map(lambda *parts: np.stack(parts), *packed)

    def batch(self, step: int, rows: range) -> Batch:
        config = self.config
        first = step // config.shard_steps
        asked = [
            self._training_shard(first + n)
            for n in range(config.shards_kept + config.shard_threads + 1)
        ]
        shards = {first + n: shard.result() for n, shard in enumerate(asked[: config.shards_kept])}
        return self._windows(shards, [1, config.seed], step, rows)

    @functools.cached_property
    def _validation_shards(self) -> dict[int, Batch]:
        indices = range(len(self._shapes))
        return {index: self._make_shard("validation", self.pool.seed, index) for index in indices}

    def validation_batches(self, rows: range) -> Iterator[Batch]:
        for step in range(self.config.validation_batches):
            yield self._windows(self._validation_shards, [0, self.pool.seed], step, rows)

    def _terms(self, params: Params, batch: Batch) -> dict[str, Float[Array, "rows"]]:
        def by_signal(x: Array) -> Array:
            x = jnp.moveaxis(x.reshape(-1, *x.shape[2:]), 0, -1)
            return x.astype(jnp.float32) if x.dtype == jnp.float16 else x

        signals, together = jax.tree.map(by_signal, batch), batch["together"]
        estimator = StreamingEstimator(self.network, _SIGNALS)
        blank = estimator.init(jnp.zeros(len(together) * _SIGNALS, bool))
        _, output = estimator.judge(params, blank, signals["tokens"], signals["anchors"], together)
        output = output._replace(scale=output.scale * signals["used"])
        terms, counted = streaming_terms(
            output,
            signals["states"],
            signals["rates"],
            signals["noise_std"],
            signals["accelerations"],
        )
        counted = counted.reshape(-1, _SIGNALS)
        return jax.tree.map(lambda x: masked_mean(x.reshape(-1, _SIGNALS), counted, 1), terms)

    @property
    def total_steps(self) -> int:
        return self.config.steps

    @property
    def validate_every(self) -> int:
        return self.config.validate_every or self.total_steps

    @functools.cached_property
    def _streams(self) -> dict[str, Streams]:
        return {split: Streams(self.pool, split) for split in ("train", "validation")}

    @property
    def frozen_params(self) -> Params:
        return {}

    def prepare(self) -> None:
        for streams in self._streams.values():
            _ = streams.flows, streams.benchmarks

    def init_params(self, key: PRNGKeyArray) -> Params:
        return StreamingEstimator(self.network, 1).init_params(key)

    def loss(self, params: Params, batch: Batch) -> Metrics:
        terms = jax.tree.map(jnp.mean, self._terms(params, batch))
        weights = dict(self.term_weights, prior=self.config.prior_weight)
        total = sum(weights[name] * term for name, term in terms.items())
        penalty = self.config.orthogonality_weight * orthogonality_penalty(params)
        return {"loss": total + penalty, **terms}

    def score(self, params: Params, batch: Batch) -> Float[Array, "2"]:
        errors = self._terms(params, batch)["log_error"]
        return jnp.array([errors.sum(), len(errors)])

    def export(self, params: Params, folder: Path) -> None:
        write_model(folder, self.network, params)
