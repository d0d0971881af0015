"""The paper's training with its corpus on the card, so that a step never waits for data."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from filterfm_jax.interface.contract import Params
from filterfm_jax.research.training.paper_task import PaperTask
from filterfm_jax.research.training.task import Batch, Metrics


@dataclasses.dataclass(frozen=True)
class ResidentTask(PaperTask):
    """The same batches and losses as `PaperTask`, but a batch holds only its trajectories' numbers.

    At two trajectories a step, passing hundreds of arrays would take as long as the arithmetic.
    So the weights are one vector.
    """

    @functools.cached_property
    def frozen_params(self) -> Params:
        buckets = self.bucketed["train"].items()
        return {"corpus": {width: self.packed(pairs, width) for width, pairs in buckets}}

    def init_params(self, key: PRNGKeyArray) -> Params:
        return {"weights": ravel_pytree(super().init_params(key))[0]}

    def _unravelled(self, params: Params) -> Params:
        shapes = jax.eval_shape(super().init_params, jax.random.key(0))
        blank = jax.tree.map(lambda x: jax.numpy.zeros(x.shape, x.dtype), shapes)
        return ravel_pytree(blank)[1](params["weights"])

    def batch(self, step: int, rows: range) -> Batch:
        width, members, keys = self.drawn(step, rows)
        # The bucket travels as a shape, which is what selects a compiled program.
        return {"members": members, "dropout": keys, "bucket": np.zeros((len(rows), width), bool)}

    def loss(self, params: Params, batch: Batch) -> Metrics:
        bucket = params["corpus"][batch["bucket"].shape[1]]
        rows = {name: x[batch["members"]] for name, x in bucket.items()}
        return super().loss(self._unravelled(params), {**rows, "dropout": batch["dropout"]})

    def score(self, params: Params, batch: Batch) -> Float[Array, "2"]:
        return super().score(self._unravelled(params), batch)

    def export(self, params: Params, folder: Path) -> None:
        super().export(jax.jit(self._unravelled)(params), folder)

    def one_batch_of_each_width(self) -> Iterator[Batch]:
        batches = (self.batch(step, range(self.config.batch_size)) for step in itertools.count())
        waiting = set(self.bucketed["train"])
        while waiting:
            if (width := (batch := next(batches))["bucket"].shape[1]) in waiting:
                waiting.remove(width)
                yield batch
