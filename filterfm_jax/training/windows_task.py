"""Pretraining revision 2, on windows of the tokens of long streams.

The front end needs no gradient, and costs more than the network. So it runs once over a shard of
streams, and the next few hundred batches draw windows of single channels from the latest shards.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from filterfm_jax.contract import Params
from filterfm_jax.network.streaming.estimator import StreamingEstimator
from filterfm_jax.predictors.centring import Sample
from filterfm_jax.predictors.long_memory import LongMemory
from filterfm_jax.requirements import require
from filterfm_jax.settings import replaced
from filterfm_jax.systems import long_streams
from filterfm_jax.training.losses import masked_mean, streaming_terms
from filterfm_jax.training.streaming_task import StreamingTask
from filterfm_jax.training.task import Batch, stack

_WARM_UP = 24  # The recurrence starts blank, which it never does in mid-stream.
_FROM_THE_START = 0.06
_TRUTHS = ("states", "rates", "accelerations", "noise_std")


class Shard(NamedTuple):
    """One compiled shape of the front end, and its share of the windows."""

    channels: int
    steps: int
    series: int
    share: float
    inputs: int


@dataclasses.dataclass(frozen=True)
class WindowsTask(StreamingTask):
    """A batch row is one window. Shards take the shapes of `buckets` in turn."""

    def __post_init__(self) -> None:
        require(self.config.steps > 0, "steps", "at least 1 in the streaming preset", 0)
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
        seen = config.steps * config.batch_size * config.window
        return {"values": seen, "distinct_values": round(size * config.steps / config.shard_steps)}

    @functools.partial(jax.jit, static_argnums=0)
    def _tokenised(self, streams: Batch) -> PyTree:
        """Lanes come first, so that a window is one slice. Half precision halves the memory."""
        _, steps, channels = streams["readings"].shape
        lanes = {key: jnp.moveaxis(x, 1, 0).reshape(steps, -1) for key, x in streams.items()}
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
        y = lanes["readings"]
        rows = Sample(y, jnp.zeros_like(y), lanes["dt"], lanes["hint"], inputs=inputs)
        _, tokens, anchors = estimator.observe(estimator.init(jnp.zeros(y.shape[1], bool)), rows)
        tokens = jax.tree.map(lambda x: x.astype(jnp.float16) if x.ndim == 3 else x, tokens)
        found = {"tokens": tokens, "anchors": anchors, **{key: lanes[key] for key in _TRUTHS}}
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), found)

    def _make_shard(self, split: str, seed: int, index: int) -> Batch:
        shape, rng = (
            self._shapes[index % len(self._shapes)],
            np.random.default_rng([split == "train", seed, index]),
        )
        size = shape.steps, shape.channels, shape.inputs
        draws = [long_streams.draw(self._streams[split], rng, *size) for _ in range(shape.series)]
        shard = jax.device_get(self._tokenised(stack([vars(example) for example in draws])))
        return {**shard, "used": np.flatnonzero((shard["anchors"].unit > 0).sum(1) > 4)}

    @functools.cached_property
    def _training_shard(self) -> Callable[[int], Future[Batch]]:
        """Asking for a shard ahead of its time starts it on another thread."""
        pool = ThreadPoolExecutor(self.config.shard_threads)

        def make(index: int) -> Future[Batch]:
            return pool.submit(self._make_shard, "train", self.config.seed, index)

        return functools.lru_cache(self.config.shards_kept + 2 * self.config.shard_threads + 2)(
            make
        )

    def _windows(self, shards: dict[int, Batch], seed: list[int], rows: range) -> Batch:
        kinds = np.array([index % len(self._shapes) for index in shards])
        shares = np.array([self._shapes[kind].share / (kinds == kind).sum() for kind in kinds])
        rng, length, count = np.random.default_rng(seed), self.config.window, self.config.batch_size
        chosen, draws = (
            rng.choice(list(shards), count, p=shares / shares.sum()),
            rng.random((count, 3)),
        )
        leaves = {index: jax.tree.flatten({**x, "used": None}) for index, x in shards.items()}
        windows, counted = [], []
        for row in rows:
            used, spare = (
                shards[chosen[row]]["used"],
                shards[chosen[row]]["states"].shape[1] - length,
            )
            lane, first = used[int(draws[row, 0] * len(used))], int(draws[row, 1] * (spare + 1))
            first *= bool(draws[row, 2] > _FROM_THE_START)
            windows.append([x[lane, first : first + length] for x in leaves[chosen[row]][0]])
            counted.append(np.arange(length) >= _WARM_UP * (first > 0))
        structure = next(iter(leaves.values()))[1]
        batch = jax.tree.unflatten(structure, map(np.stack, zip(*windows, strict=True)))
        return {**batch, "used": np.array(counted)}

    def batch(self, step: int, rows: range) -> Batch:
        config = self.config
        first = step // config.shard_steps
        asked = [
            self._training_shard(first + n)
            for n in range(config.shards_kept + config.shard_threads + 1)
        ]
        shards = {first + n: shard.result() for n, shard in enumerate(asked[: config.shards_kept])}
        return self._windows(shards, [1, config.seed, step], rows)

    @functools.cached_property
    def _validation_shards(self) -> dict[int, Batch]:
        indices = range(len(self._shapes))
        return {index: self._make_shard("validation", self.pool.seed, index) for index in indices}

    def validation_batches(self, rows: range) -> Iterator[Batch]:
        for step in range(self.config.validation_batches):
            yield self._windows(self._validation_shards, [0, self.pool.seed, step], rows)

    def _terms(self, params: Params, batch: Batch) -> dict[str, Float[Array, "rows"]]:
        def by_lane(x: Array) -> Array:
            x = jnp.moveaxis(x, 0, -1)
            return x.astype(jnp.float32) if x.dtype == jnp.float16 else x

        lanes, estimator = jax.tree.map(by_lane, batch), StreamingEstimator(self.network, 1)
        blank = estimator.init(jnp.zeros(len(batch["used"]), bool))
        _, output = estimator.judge(params, blank, lanes["tokens"], lanes["anchors"])
        output = output._replace(scale=output.scale * lanes["used"])
        terms, counted = streaming_terms(
            output, lanes["states"], lanes["rates"], lanes["noise_std"], lanes["accelerations"]
        )
        return jax.tree.map(lambda x: masked_mean(x[:, None], counted[:, None], 1), terms)
