"""Training the post-filter above a frozen first network, on a corpus that is filtered once."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.requirements import require
from filterfm_jax.legacy.network.config import StreamingConfig
from filterfm_jax.legacy.postfilter.network import Postfilter, Tokens
from filterfm_jax.model.storage import fingerprint, read_model, write_model
from filterfm_jax.model.weights import Weights
from filterfm_jax.process.progress import progress_bar
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.legacy import postfilter_data
from filterfm_jax.research.training.task import Batch, Metrics
from filterfm_jax.store.settings import to_dict
from filterfm_jax.store.tensors import digest
from filterfm_jax.systems.cache import cached
from filterfm_jax.systems.streams import PoolSize, Streams

_WEIGHTS = {"level": 1.0, "harm": 1.5, "rate": 0.15, "acceleration": 0.05, "band": 0.25}
_WEIGHTS |= {"coverage": 0.5, "rate_band": 0.06, "noise": 0.06, "noise_time": 0.03}
_VALIDATION = 5  # It has one shard for so many of training's.
_POOLED = 0.02  # Of a signal's whole error, it is added to that of its few rows.


def _pinball(miss: Array, below: Array, above: Array) -> Array:
    """The interval score of an 80% band."""
    return (below + above) / 10 + jax.nn.relu(miss - above) + jax.nn.relu(-below - miss)


@dataclasses.dataclass(frozen=True)
class PostfilterTask:
    """A batch row is one signal of one log. `buckets` are (channels, steps, series, shards)."""

    config: TrainConfig
    network: StreamingConfig
    pool: PoolSize

    def __post_init__(self) -> None:
        require(self.config.steps > 0, "steps", "at least 1 in the postfilter preset", 0)
        require(bool(self.config.init_from), "init_from", "the model to build on", "")
        require(bool(self.network.postfilter), "model.postfilter", "set", None)
        rule = f"(channels, steps, series, shards), with steps a multiple of {postfilter_data.ROWS}"
        for bucket in self.config.buckets:
            sound = np.shape(bucket) == (4,) and min(bucket) > 0
            require(sound and bucket[1] % postfilter_data.ROWS == 0, "buckets", rule, bucket)

    @property
    def total_steps(self) -> int:
        return self.config.steps

    @property
    def validate_every(self) -> int:
        return self.config.validate_every or self.total_steps

    @property
    def frozen_params(self) -> Params:
        return {}

    @property
    def _postfilter(self) -> Postfilter:
        assert self.network.postfilter
        return self.network.postfilter

    @functools.cached_property
    def _base(self) -> Weights:
        config = dataclasses.replace(self.network, postfilter=None, precision="float32")
        params = {
            k: x for k, x in read_model(self.config.init_from).params.items() if k != "postfilter"
        }
        return Weights(params, config, fingerprint(config, params))

    def describe(self) -> dict[str, object]:
        return {"values": int(np.prod(self.config.buckets, axis=1).sum())}

    def shard(self, streams: Streams, shape: tuple[int, ...], number: int) -> Batch:
        analysis = self._postfilter.analysis

        def build() -> Batch:
            rng = np.random.default_rng([streams.split == "train", self.pool.seed, number, *shape])
            log = postfilter_data.answered(self._base, streams, rng, shape)
            return postfilter_data.examples(analysis, rng, log)

        source = digest({}, to_dict(analysis) | to_dict(self.pool) | {"": self._base.fingerprint})
        return cached(f"logs-{streams.split}-{source}-{'x'.join(map(str, shape))}-{number}", build)

    @functools.cached_property
    def _shards(self) -> dict[str, list[Batch]]:
        found = {}
        for split, share in (("validation", _VALIDATION), ("train", 1)):
            streams, buckets = Streams(self.pool, split), self.config.buckets
            wanted = [(tuple(x[:3]), n) for x in buckets for n in range(-(-x[3] // share))]
            found[split] = [self.shard(streams, *x) for x in progress_bar(wanted, desc="Logs")]
        return found

    def prepare(self) -> None:
        _ = self._shards

    def init_params(self, key: PRNGKeyArray) -> Params:
        return {"postfilter": self._postfilter.init_params(key)}

    def _draw(self, split: str, seed: int, step: int, rows: range) -> Batch:
        shards = self._shards[split]
        edges = np.cumsum([0, *(len(x["weights"]) for x in shards)])
        signals = np.random.default_rng([seed, step]).integers(edges[-1], size=rows.stop)[
            rows.start :
        ]
        places = [
            (shards[n], x - edges[n])
            for n, x in zip(edges.searchsorted(signals, "right") - 1, signals, strict=True)
        ]
        return {name: np.stack([np.asarray(x[name])[n] for x, n in places]) for name in shards[0]}

    def batch(self, step: int, rows: range) -> Batch:
        return self._draw("train", self.config.seed, step, rows)

    def validation_batches(self, rows: range) -> Iterator[Batch]:
        for step in range(self.config.validation_batches):
            yield self._draw("validation", self.pool.seed, step, rows)

    def _terms(self, params: Params, batch: Batch) -> dict[str, Float[Array, "rows"]]:
        """Errors are logs of ratios to the first network's, so that each signal counts alike."""
        tokens = Tokens(jnp.float32(batch["features"]), batch["offsets"], batch["sizes"])
        found = self._postfilter.judge(params["postfilter"], tokens, training=True)
        wanted, usual, floor = (jnp.moveaxis(batch[x], -1, 0) for x in ("wanted", "usual", "floor"))
        misses, noise = wanted - jnp.stack(found[:3]), batch["noise"]

        def mean(x: Array) -> Array:
            return (batch["weights"] * x).sum(-1)

        def band(n: int, below: Array, above: Array) -> Array:
            loss = mean(_pinball(jax.lax.stop_gradient(misses[n]), below, above) / usual[n])
            return jnp.log(loss + 0.003)

        least = mean((floor / usual) ** 2) + _POOLED
        before, after = (mean((x / usual) ** 2) + least for x in (wanted, misses))
        level, rate, acceleration = jnp.log(after / before) / 2
        miss, reach = (
            jax.lax.stop_gradient(misses[0]),
            jnp.where(misses[0] > 0, found.above, found.below),
        )
        inside = mean(jax.nn.sigmoid(6 * jnp.log((reach + 1e-6) / (jnp.abs(miss) + 1e-6))))
        noisy, slack = mean(noise > 0), 0.05 * floor[0] + 1e-4
        spread = jnp.log((found.noise + slack) / (noise + slack))
        time = batch["noise_time"] / found.noise_time
        return {
            "level": level,
            "harm": jax.nn.softplus(40 * (level - 0.03)) / 40,
            "rate": rate + jax.nn.relu(rate),
            "acceleration": acceleration + jax.nn.relu(acceleration),
            "band": band(0, found.below, found.above),
            "coverage": noisy * (inside - 0.775) ** 2,
            "rate_band": band(1, found.rate_reach, found.rate_reach),
            "noise": mean(jnp.hypot(spread, 0.1)) * (0.3 + 0.7 * noisy),
            "noise_time": mean(jnp.sqrt(time) + 1 / jnp.sqrt(time) - 2) * 4,
        }

    def loss(self, params: Params, batch: Batch) -> Metrics:
        terms = jax.tree.map(jnp.mean, self._terms(params, batch))
        return {"loss": sum(_WEIGHTS[name] * x for name, x in terms.items()), **terms}

    def score(self, params: Params, batch: Batch) -> Float[Array, "2"]:
        terms = self._terms(params, batch)
        errors = terms["level"] + _WEIGHTS["harm"] * terms["harm"]
        return jnp.array([errors.sum(), len(errors)])

    def export(self, params: Params, folder: Path) -> None:
        write_model(folder, self.network, self._base.params | params)
