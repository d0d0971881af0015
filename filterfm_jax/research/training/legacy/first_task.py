"""Resumes a run that trains revision 1, on streams that are drawn afresh for every batch."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.requirements import require
from filterfm_jax.legacy.network.losses import masked_mean, streaming_terms
from filterfm_jax.legacy.network.streaming.estimator import StreamingEstimator
from filterfm_jax.legacy.predictors.centring import Sample
from filterfm_jax.research.training.legacy.windows_task import GOLDEN_RATIO, WindowsTask
from filterfm_jax.research.training.task import Batch, stack


class Bucket(NamedTuple):
    """One compiled shape. A batch row packs `series` streams, so all rows cost about the same."""

    channels: int
    steps: int
    series: int
    share: float


@dataclasses.dataclass(frozen=True)
class FirstRevisionTask(WindowsTask):
    term_weights = (("log_error", 1.0), ("band", 0.8), ("rate", 0.15), ("noise", 0.05))

    def __post_init__(self) -> None:
        require(self.config.steps > 0, "steps", "at least 1 in the streaming preset", 0)
        length = self.network.patch_length
        rule = f"positive (channels, steps, series, share), with steps a multiple of {length}"
        for bucket in self.config.buckets:
            sound = np.shape(bucket) == (4,) and min(bucket) > 0 and bucket[1] % length == 0
            require(sound, "buckets", rule, bucket)

    @functools.cached_property
    def _buckets(self) -> list[Bucket]:
        return [Bucket(*bucket) for bucket in self.config.buckets]

    def _bucket(self, step: int) -> Bucket:
        """A golden-ratio sequence spreads the buckets evenly, and is the same in every process."""
        edges = np.cumsum([bucket.share for bucket in self._buckets])
        return self._buckets[np.searchsorted(edges, step * GOLDEN_RATIO % 1 * edges[-1])]

    def describe(self) -> dict[str, object]:
        sizes = [b.channels * b.steps * b.series for b in self._buckets]
        per_row = np.average(sizes, weights=[b.share for b in self._buckets])
        return {"values": round(per_row * self.config.batch_size * self.total_steps)}

    def _draw(self, split: str, seed: int, step: int, rows: range) -> Batch:
        bucket, streams = self._bucket(step), self._streams[split]

        def row(index: int) -> Batch:
            rng = np.random.default_rng([split == "train", seed, step, index])
            draws = (streams.draw(rng, bucket.steps, bucket.channels) for _ in range(bucket.series))
            return stack([vars(example) for example in draws])

        return stack([row(index) for index in rows])

    def batch(self, step: int, rows: range) -> Batch:
        return self._draw("train", self.config.seed, step, rows)

    def validation_batches(self, rows: range) -> Iterator[Batch]:
        for step in range(self.config.validation_batches):
            yield self._draw("validation", self.pool.seed, step, rows)

    def _terms(self, params: Params, batch: Batch) -> dict[str, Float[Array, "rows"]]:
        rows, _, steps, channels = batch["readings"].shape
        signals = {key: jnp.moveaxis(x, 2, 0).reshape(steps, -1) for key, x in batch.items()}
        stream = StreamingEstimator(self.network, channels)
        readings = signals["readings"]
        _, output = stream.patches(
            params,
            stream.init(jnp.zeros(readings.shape[1], bool)),
            Sample(readings, jnp.zeros_like(readings), signals["dt"], signals["hint"]),
        )
        terms, counted = streaming_terms(
            output, signals["states"], signals["rates"], signals["noise_std"]
        )
        return jax.tree.map(
            lambda x: masked_mean(x.reshape(rows, -1), counted.reshape(rows, -1), 1), terms
        )
