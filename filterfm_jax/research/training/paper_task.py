"""Training the paper's model on its corpus, in epochs of batches bucketed by channel count."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.requirements import require
from filterfm_jax.model.storage import write_model
from filterfm_jax.paper import losses
from filterfm_jax.paper import network as paper
from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.paper.losses import masked_mean, orthogonality_penalty
from filterfm_jax.paper.normalisation import Scaling, scalings
from filterfm_jax.paper.objective import LARGEST_TARGET
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.task import Batch, Metrics, stack
from filterfm_jax.systems import benchmarks
from filterfm_jax.systems.corpus import WINDOW, CorpusSize, Pair
from filterfm_jax.systems.long_flows import LongSize


def _sampled(pair: Pair, most: int, seed: np.ndarray) -> tuple[Pair, np.ndarray]:
    """Some channels with the states of the same numbers, and those numbers."""
    count = pair.states.shape[1]
    if count != pair.observations.shape[1]:
        raise ValueError("channel_sample needs one channel per state; set it to 0.")
    chosen = np.sort(np.random.default_rng(seed).permutation(count)[:most]).astype(np.int32)
    return Pair(pair.states[:, chosen], pair.observations[:, chosen]), chosen


@dataclasses.dataclass(frozen=True)
class PaperTask:
    config: TrainConfig
    network: PaperConfig
    size: CorpusSize | LongSize

    def __post_init__(self) -> None:
        buckets, network = self.config.buckets, self.network
        widest = self.size.widest
        rule = f"channel counts, the largest at least {widest}"
        require(np.ndim(buckets) == 1 and max(buckets) >= widest, "buckets", rule, buckets)
        for name in ("max_channels", "max_states"):
            limit = getattr(network, name)
            require(limit >= max(buckets), name, f"at least {max(buckets)}", limit)
        sample = self.config.channel_sample
        require(sample <= max(buckets), "channel_sample", f"at most {max(buckets)}", sample)
        require(network.window <= WINDOW, "window", f"at most {WINDOW}", network.window)
        kind, rule = network.normalisation, "oracle or running (configs/shipped.py has the others)"
        require(kind in ("oracle", "running"), "model.normalisation", rule, kind)
        for name in getattr(self.size, "systems", ()) if kind == "running" else ():
            model = benchmarks.get(name).model
            if model.num_states != model.num_channels:
                raise ValueError(
                    f"{name} has {model.num_states} states and {model.num_channels} channels, and "
                    "running statistics of the readings cannot scale a state that has no channel. "
                    "configs/finetune.py trains causally on fixed ones."
                )

    @property
    def _steps_per_epoch(self) -> int:
        return -(-self.size.total("train") // self.config.batch_size)

    @property
    def total_steps(self) -> int:
        return self.config.steps or self.config.epochs * self._steps_per_epoch

    @property
    def validate_every(self) -> int:
        return self.config.validate_every or self._steps_per_epoch

    @property
    def frozen_params(self) -> Params:
        return {}

    def describe(self) -> dict[str, object]:
        return {"steps_per_epoch": self._steps_per_epoch, **self.size.describe()}

    @functools.cached_property
    def bucketed(self) -> dict[str, Mapping[int, Sequence[Pair]]]:
        buckets = self.config.buckets
        together = (max(buckets),) if self.config.channel_sample else buckets
        return {
            "train": self.size.bucketed("train", together),
            "validation": self.size.bucketed("validation", buckets),
        }

    def prepare(self) -> None:
        _ = self.bucketed

    def init_params(self, key: PRNGKeyArray) -> Params:
        return paper.init_params(self.network, key)

    @functools.cached_property
    def _epoch(self) -> Callable[[int], list[tuple[int, np.ndarray]]]:
        @functools.lru_cache(maxsize=2)
        def batches(epoch: int) -> list[tuple[int, np.ndarray]]:
            """Shuffles each bucket into full batches, topping up its last from its first."""
            rng, size = np.random.default_rng([self.config.seed, epoch]), self.config.batch_size
            found = []
            for width, pairs in sorted(self.bucketed["train"].items()):
                order = np.resize(rng.permutation(len(pairs)), (-(-len(pairs) // size), size))
                found += [(width, members) for members in order]
            return [found[index] for index in rng.permutation(len(found))]

        return batches

    def packed(self, pairs: Sequence[Pair], width: int) -> Batch:
        def row(pair: Pair) -> Batch:
            fields = {}
            for name, x in vars(pair).items():
                padding = ((0, 0), (0, width - x.shape[1]))
                fields[name] = np.pad(x[: self.network.window], padding)
                fields[f"{name}_valid"] = np.arange(width) < x.shape[1]
            return fields

        return stack([row(pair) for pair in pairs])

    def drawn(self, step: int, rows: range) -> tuple[int, np.ndarray, np.ndarray]:
        """A batch's bucket, and each row's place in it and dropout key."""
        epoch, index = divmod(step, self._steps_per_epoch)
        width, members = self._epoch(epoch)[index]
        seeds = [np.random.SeedSequence([self.config.seed, step, row]) for row in rows]
        return width, members[rows], np.stack([seed.generate_state(2) for seed in seeds])

    def batch(self, step: int, rows: range) -> Batch:
        width, members, keys = self.drawn(step, rows)
        pairs = [self.bucketed["train"][width][member] for member in members.tolist()]
        if not (sample := self.config.channel_sample):
            return {**self.packed(pairs, width), "dropout": keys}
        drawn = [_sampled(pair, sample, key) for pair, key in zip(pairs, keys, strict=True)]
        numbers = np.stack([np.resize(chosen, sample) for _, chosen in drawn])
        packed = self.packed([pair for pair, _ in drawn], sample)
        return {**packed, "numbers": numbers, "dropout": keys}

    def validation_batches(self, rows: range) -> Iterator[Batch]:
        for width, pairs in sorted(self.bucketed["validation"].items()):
            for first in range(0, len(pairs), self.config.batch_size):
                members = first + np.array(rows)
                batch = self.packed([pairs[index % len(pairs)] for index in members], width)
                yield {**batch, "counted": members < len(pairs)}

    def _predict(self, params: Params, row: Batch) -> tuple[paper.Quantiles, Scaling]:
        inputs, outputs = scalings(self.network, row["observations"], row["states"])
        key = {"dropout": jax.random.wrap_key_data(row["dropout"])} if "dropout" in row else {}
        quantiles = paper.apply(
            self.network,
            params,
            inputs.apply(row["observations"]),
            row["observations_valid"],
            row["states"].shape[1],
            row.get("numbers"),
            rngs=key,
        )
        return quantiles, outputs

    def loss(self, params: Params, batch: Batch) -> Metrics:
        config = self.config

        def one(row: Batch) -> Metrics:
            quantiles, scaling = self._predict(params, row)
            truth = scaling.apply(row["states"])
            if self.network.normalisation == "running":
                truth = truth.clip(-LARGEST_TARGET, LARGEST_TARGET)
            terms = losses.terms(quantiles, truth, config.huber_delta)
            terms["prior"] *= self.network.prior_to_posterior
            return {name: masked_mean(term, row["states_valid"]) for name, term in terms.items()}

        terms = jax.tree.map(jnp.mean, jax.vmap(one)(batch))
        terms["orthogonality"] = orthogonality_penalty(params)
        total = (
            terms["posterior"]
            + config.prior_weight * terms["prior"]
            + config.huber_weight * terms["huber"]
            + config.orthogonality_weight * terms["orthogonality"]
        )
        return {"loss": total, **terms}

    def score(self, params: Params, batch: Batch) -> Float[Array, "2"]:
        def raw_rmse(row: Batch) -> Array:
            quantiles, scaling = self._predict(params, row)
            error = scaling.undo(quantiles.posterior[1]) - row["states"]
            return jnp.sqrt(masked_mean(error**2, row["states_valid"]))

        counted = batch["counted"]
        return jnp.array([(jax.vmap(raw_rmse)(batch) * counted).sum(), counted.sum()])

    def export(self, params: Params, folder: Path) -> None:
        write_model(folder, self.network, params)
