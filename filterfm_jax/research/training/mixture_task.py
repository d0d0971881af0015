"""Training the paper's model as it will be used: on every kind of statistics, and with gaps."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.requirements import require, require_at_least
from filterfm_jax.model.storage import write_model
from filterfm_jax.paper import network as paper
from filterfm_jax.paper.config import KEPT_STATISTICS, PaperConfig
from filterfm_jax.paper.losses import orthogonality_penalty
from filterfm_jax.paper.objective import relative_loss
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.mixture_examples import draw_example
from filterfm_jax.research.training.task import Batch, Metrics
from filterfm_jax.store.settings import replaced
from filterfm_jax.systems.mixture import Mixture
from filterfm_jax.systems.sources import Source

_VALIDATION_SEED = 2**31


@dataclasses.dataclass(frozen=True)
class MixtureTask:
    """A row of a batch holds as many trajectories of one width as fill `channels_per_row`."""

    config: TrainConfig
    network: PaperConfig
    mixture: Mixture

    def __post_init__(self) -> None:
        require_at_least(self.config, 1, "steps")
        given, rule = self.network.normalisation, "mixed, since the data's shares decide"
        require(given == "mixed", "model.normalisation", rule, given)
        if not (self.mixture.systems or self.mixture.arrays or self.mixture.is_general):
            raise ValueError("There is nothing to train on: set data.systems or data.arrays.")

    @property
    def total_steps(self) -> int:
        return self.config.steps

    @property
    def validate_every(self) -> int:
        return self.config.validate_every or self.total_steps

    @property
    def frozen_params(self) -> Params:
        return {}

    def describe(self) -> dict[str, object]:
        return {"compiled_shapes": len(self.mixture.widths) or 1}

    @functools.cached_property
    def _sources(self) -> dict[str, list[Source]]:
        """Validation keeps the statistics of the training data, as the finished model will."""
        train, held_out = self.mixture.sources("train"), self.mixture.sources("validation")
        pooled = {source.name: source.pooled for source in train}
        validation = [dataclasses.replace(x, pooled=pooled.get(x.name)) for x in held_out]
        return {"train": train, "validation": validation}

    def prepare(self) -> None:
        for source in self._sources["train"]:
            size, network = max(source.channels, source.states), self.network
            if size > (limit := min(network.max_channels, network.max_states)):
                raise ValueError(f"{source.name} has {size} channels or states, over {limit}.")
            rule = f"empty, or reach {size}, since {source.name} cannot be sampled"
            require(self._width(source) > 0, "data.widths", rule, self.mixture.widths)
            if self.mixture.normalisation == "running" and not source.direct:
                raise ValueError(
                    f"Running statistics of the readings cannot scale the states of {source.name}, "
                    "which are not all read directly. Set data.running_share to 0."
                )

    def init_params(self, key: PRNGKeyArray) -> Params:
        return paper.init_params(self.network, key)

    def _width(self, source: Source) -> int:
        """The narrowest that holds it or, if that would be mostly padding, the next below."""
        size = max(source.channels, source.states)
        widths = self.mixture.widths or (size,)
        above = min((width for width in widths if width >= size), default=0)
        below = max((width for width in widths if width < size), default=0)
        if below and source.channels == source.states and not 0 < above <= 2 * size:
            return below
        return above

    def _batch(self, split: str, seed: int, step: int, rows: range) -> Batch:
        def pick(sources: list[Source], rng: np.random.Generator) -> Source:
            weights = np.array([source.weight for source in sources])
            return sources[rng.choice(len(sources), p=weights / weights.sum())]

        width = self._width(pick(self._sources[split], np.random.default_rng([seed, step])))
        alike = [source for source in self._sources[split] if self._width(source) == width]
        count = max(self.mixture.channels_per_row // width, 1)
        generators = (np.random.default_rng([seed, step, row + 1]) for row in rows)
        drawn = [
            draw_example(self.mixture, self.network, pick(alike, rng), width, rng)
            for rng in generators
            for _ in range(count)
        ]
        return {
            "examples": jax.tree.map(
                lambda *x: np.stack(x).reshape(len(rows), count, *x[0].shape), *drawn
            )
        }

    def batch(self, step: int, rows: range) -> Batch:
        return self._batch("train", self.config.seed, step, rows)

    def validation_batches(self, rows: range) -> Iterator[Batch]:
        for index in range(self.config.validation_batches):
            yield self._batch("validation", _VALIDATION_SEED, index, rows)

    def _relative(self, params: Params, batch: Batch) -> Float[Array, "examples"]:
        config = self.config
        weights = config.prior_weight, config.huber_weight, config.huber_delta
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batch["examples"])
        return jax.vmap(lambda x: relative_loss(self.network, params, x, *weights))(flat)

    def loss(self, params: Params, batch: Batch) -> Metrics:
        relative, orthogonality = (
            self._relative(params, batch).mean(),
            orthogonality_penalty(params),
        )
        total = relative + self.config.orthogonality_weight * orthogonality
        return {"loss": total, "orthogonality": orthogonality}

    def score(self, params: Params, batch: Batch) -> Float[Array, "2"]:
        rows = len(batch["examples"].kind)
        return jnp.array([rows * self._relative(params, batch).mean(), rows])

    def export(self, params: Params, folder: Path) -> None:
        """The checkpoint says what it was trained on, and keeps a lone system's statistics."""
        kind, kept = self.mixture.normalisation, {}
        if kind == "fixed" and not self.mixture.is_general:
            (source,) = self._sources["train"]
            assert source.pooled
            readings, states = source.pooled
            values = (x.tolist() for x in (*readings, *states))
            kept = dict(zip(KEPT_STATISTICS, values, strict=True))
        network = replaced(self.network, {"normalisation": kind, **kept})
        write_model(folder, network, paper.converted(params, kind))
