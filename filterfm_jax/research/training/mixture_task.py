"""Training the paper's model as it will be used: on every kind of statistics, and with gaps."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.requirements import require, require_at_least
from filterfm_jax.model.storage import write_model
from filterfm_jax.paper import network as paper
from filterfm_jax.paper.config import KEPT_STATISTICS, STATISTICS, PaperConfig
from filterfm_jax.paper.losses import orthogonality_penalty
from filterfm_jax.paper.objective import Example, relative_loss
from filterfm_jax.paper.retrieve import offsets
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.task import Batch, Metrics
from filterfm_jax.store.settings import replaced
from filterfm_jax.systems.mixture import Mixture
from filterfm_jax.systems.sources import Moments, Source, moments

_VALIDATION_SEED = 2**31


def _neighbourhood(size: int, count: int, rng: np.random.Generator) -> Int[np.ndarray, "count"]:
    """Two runs of channels, half the system apart, so that most have neighbours and a partner."""
    first, half = rng.integers(size), count // 2
    runs = np.concatenate([np.arange(half), size // 2 + np.arange(count - half)])
    return np.sort((first + runs) % size)


def _surrounded(numbers: Int[np.ndarray, "count"], size: int) -> Bool[np.ndarray, "count"]:
    """Which channels of a sample have the same neighbours in it as in the whole system."""
    pairs = zip(offsets(len(numbers)), offsets(size), strict=True)
    return np.all([np.roll(numbers, -a) == (numbers + b) % size for a, b in pairs], axis=0)


def _with_gaps(readings: np.ndarray, usual: int, rng: np.random.Generator) -> np.ndarray:
    """Scattered readings and a stretch of about `usual` go missing, in some channels or in all."""
    steps, channels = readings.shape
    shape = steps, channels if rng.random() < 0.5 else 1
    first, length = rng.integers(-10, steps, shape[1]), rng.geometric(1 / usual, shape[1])
    time = np.arange(steps)[:, None]
    lost = (rng.random(shape) < 0.8 * rng.random() ** 2) | (first <= time) & (time < first + length)
    return np.where(lost, np.nan, readings)


def _jittered(given: Moments, amount: float, rng: np.random.Generator) -> Moments:
    """Typical statistics miss a trajectory's own, and mostly span more than it does."""
    mean, std = given
    std = std * np.exp(amount * (0.4 + 0.6 * rng.standard_normal(len(std))))
    return mean + amount * std * rng.standard_normal(len(std)), std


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
        return {split: self.mixture.sources(split) for split in ("train", "validation")}

    @functools.cached_property
    def _pooled(self) -> dict[str, tuple[Moments, Moments]]:
        return {source.name: source.pooled for source in self._sources["train"] if source.pooled}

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

    def _kind(self, source: Source, rng: np.random.Generator) -> str:
        draw = rng.random() - self.mixture.oracle_share
        if draw < 0:
            return "oracle"
        return "running" if draw < self.mixture.running_share and source.direct else "fixed"

    def _example(self, source: Source, width: int, rng: np.random.Generator) -> Example:
        mixture, pair, kind = self.mixture, source.draw(rng), self._kind(source, rng)
        y, x = pair.observations[: self.network.window], pair.states[: self.network.window]
        pooled = self._pooled.get(source.name)

        def altered(share: float) -> bool:
            return bool(share and pooled and source.direct and rng.random() < share)

        if altered(mixture.noisier_share):
            y = x + (y - x) * 10 ** rng.random()
        if kind != "fixed":
            of_y, of_x = moments(y), moments(x)
        elif pooled and not mixture.is_general:
            of_y, of_x = pooled
        else:
            typical = pooled[1] if pooled else (x.mean(0), np.maximum(x.std(0), 0.2 * y.std(0)))
            amount = rng.choice([0, 0.05, 0.3]) if pooled else rng.uniform(0.2, 0.8)
            of_x = _jittered(typical, amount, rng)
            of_y = of_x if not pooled or source.channels == source.states else pooled[0]
        if kind != "oracle" and rng.random() < mixture.gap_share:
            y = _with_gaps(y, mixture.gap_length, rng)

        numbers = np.arange(width)
        if (size := max(source.channels, source.states)) > width:
            numbers = _neighbourhood(size, width, rng)
        channels, states = numbers < source.channels, numbers < source.states
        if pooled and size > width and self.network.neighbours:
            surrounded = _surrounded(numbers, size)
            states &= surrounded | ~surrounded.any()
        if kind == "fixed" and channels.sum() > 1 and rng.random() < mixture.hidden_share:
            channels &= np.arange(width) < rng.integers(-(-channels.sum() // 2), channels.sum())

        if kind == "running":  # Only differences count, and these keep their digits in float32.
            of_x = of_y
        y, x = (y - of_y[0]) / of_y[1], (x - of_x[0]) / of_x[1]
        if altered(mixture.shuffled_share):
            order = rng.permutation(size)
            y, x = y[:, order], x[:, order]

        def chosen(values: np.ndarray) -> np.ndarray:
            return values.take(numbers, axis=-1, mode="clip").astype(np.float32)

        place = np.array(STATISTICS.index(kind), np.int32)
        # A lone system that is taken whole needs no padding to match another's shape.
        padded = mixture.is_general or mixture.widths
        m, n = (width, width) if padded else (source.channels, source.states)
        parts = chosen(y)[:, :m], chosen(x)[:, :n], channels[:m], states[:n]
        return Example._make([*parts, place, numbers.astype("i")])

    def _batch(self, split: str, seed: int, step: int, rows: range) -> Batch:
        def pick(sources: list[Source], rng: np.random.Generator) -> Source:
            weights = np.array([source.weight for source in sources])
            return sources[rng.choice(len(sources), p=weights / weights.sum())]

        width = self._width(pick(self._sources[split], np.random.default_rng([seed, step])))
        alike = [source for source in self._sources[split] if self._width(source) == width]
        count = max(self.mixture.channels_per_row // width, 1)
        generators = (np.random.default_rng([seed, step, row + 1]) for row in rows)
        drawn = [
            self._example(pick(alike, rng), width, rng) for rng in generators for _ in range(count)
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
            ((readings, states),) = self._pooled.values()
            values = (x.tolist() for x in (*readings, *states))
            kept = dict(zip(KEPT_STATISTICS, values, strict=True))
        network = replaced(self.network, {"normalisation": kind, **kept})
        write_model(folder, network, paper.converted(params, kind))
