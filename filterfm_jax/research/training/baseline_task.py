"""Training a learned baseline on windows of its systems' trajectories (Appendix A.4)."""

import dataclasses
import functools
import json
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.requirements import require
from filterfm_jax.research.baselines import catalogue, llmfilter
from filterfm_jax.research.baselines.base import Baseline, LearnedFilter, Setting, Statistics
from filterfm_jax.research.baselines.config import BaselineConfig
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.task import Batch, Metrics
from filterfm_jax.store import formats
from filterfm_jax.store.atomic import staged
from filterfm_jax.store.tensors import read_arrays, write_arrays
from filterfm_jax.systems import benchmarks, corpus

FORMAT_VERSION = 1
_FILE = "baseline.safetensors"


@dataclasses.dataclass(frozen=True)
class BaselineTask:
    """An epoch draws as many windows as would tile the training trajectories once."""

    config: TrainConfig
    network: BaselineConfig
    size: corpus.CorpusSize

    def __post_init__(self) -> None:
        systems, pooled = self.size.systems, self.network.name == "fmukf"
        sizes = {len(benchmarks.get(name).initial_mean) for name in systems}
        rule = "systems of one size" if pooled else "one system"
        require(len(sizes if pooled else systems) == 1, "data.systems", rule, systems)

    @property
    def _steps_per_epoch(self) -> int:
        rows = len(self.size.systems) * self.size.benchmark_train * corpus.WINDOW
        return -(-rows // (self.network.window * self.config.batch_size))

    @property
    def validate_every(self) -> int:
        return self.config.validate_every or self._steps_per_epoch

    @property
    def total_steps(self) -> int:
        return self.config.steps or self.config.epochs * self._steps_per_epoch

    def describe(self) -> dict[str, object]:
        return {"train_trajectories": len(self.size.systems) * self.size.benchmark_train}

    @functools.cached_property
    def _runs(self) -> dict[str, Batch]:
        size, splits = self.size, {}
        for split in ("train", "validation"):
            count = size.counts(split)[0]
            runs = [corpus.benchmark_runs(name, split, count, size.seed) for name in size.systems]
            splits[split] = jax.tree.map(lambda *parts: np.concatenate(parts), *runs)
        return splits

    @functools.cached_property
    def module(self) -> Baseline:
        statistics = Statistics.of(*(self._runs["train"][k] for k in ("observations", "states")))
        system = benchmarks.get(self.size.systems[0])
        return catalogue.build(Setting(self.network, system, statistics))

    @functools.cached_property
    def frozen_params(self) -> Params:
        if isinstance(self.module, llmfilter.LLMFilter):
            return llmfilter.frozen_params(self.module.backbone, self.module.setting.system)
        return {}

    def prepare(self) -> None:
        _ = self.module

    def init_params(self, key: PRNGKeyArray) -> Params:
        with jax.core.eval_context():  # A dry run traces this, but the data must be real.
            module, runs = self.module, self._runs["train"]
        y, x = (runs[name][0, : self.network.window] for name in ("observations", "states"))
        return dict(jax.jit(functools.partial(module.init, method="loss"))(key, y, x)["params"])

    def _windows(self, split: str, series: np.ndarray, first: np.ndarray) -> Batch:
        rows = first[:, None] + np.arange(self.network.window)
        return {name: x[series[:, None], rows] for name, x in self._runs[split].items()}

    def batch(self, step: int, rows: range) -> Batch:
        rng, count = np.random.default_rng([self.config.seed, step]), self.config.batch_size
        series = rng.integers(len(self._runs["train"]["states"]), size=count)
        first = rng.integers(corpus.WINDOW - self.network.window + 1, size=count)
        keys = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
        return {**self._windows("train", series[rows], first[rows]), "dropout": keys[rows]}

    def validation_batches(self, rows: range) -> Iterator[Batch]:
        per_series = corpus.WINDOW // self.network.window
        total = per_series * len(self._runs["validation"]["states"])
        for start in range(0, total, self.config.batch_size):
            members = start + np.array(rows)
            series, index = np.divmod(members % total, per_series)
            windows = self._windows("validation", series, index * self.network.window)
            yield {**windows, "counted": members < total}

    def _losses(self, params: Params, batch: Batch) -> Float[Array, "rows"]:
        def one(row: Batch) -> PyTree:
            key = {"dropout": jax.random.wrap_key_data(row["dropout"])} if "dropout" in row else {}
            window = row["observations"], row["states"]
            return self.module.apply({"params": params}, *window, method="loss", rngs=key)

        return jax.vmap(one)(batch)

    def loss(self, params: Params, batch: Batch) -> Metrics:
        return {"loss": self._losses(params, batch).mean()}

    def score(self, params: Params, batch: Batch) -> Float[Array, "2"]:
        counted = batch["counted"]
        return jnp.array([(self._losses(params, batch) * counted).sum(), counted.sum()])

    def export(self, params: Params, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        with staged(folder / _FILE) as scratch:
            write_arrays(
                scratch,
                traverse_util.flatten_dict(params, sep="/"),
                baseline_version=str(FORMAT_VERSION),
                network=json.dumps(vars(self.network)),
            )

    def load(self, folder: Path) -> LearnedFilter:
        """What `export` wrote, for this same task."""
        arrays, metadata = read_arrays(folder / _FILE)
        arrays = formats.upgraded(arrays, metadata.get("baseline_version"), (), folder)
        params = jax.device_put(traverse_util.unflatten_dict(arrays, sep="/"))
        return LearnedFilter(self.module, {**params, **self.frozen_params})
