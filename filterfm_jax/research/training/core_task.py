"""Trains the streaming model's network on windows of everyday streams."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from filterfm_jax.core import features
from filterfm_jax.core.config import CoreConfig
from filterfm_jax.core.native import filter as native
from filterfm_jax.core.network import Network, Recurrence
from filterfm_jax.core.observation import ACCELERATIONS, RATES, Observation
from filterfm_jax.core.predictors.autoregression import Autoregression
from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.traits import Traits
from filterfm_jax.model.storage import write_model
from filterfm_jax.research.training import core_loss
from filterfm_jax.research.training.clipping import gradients_clipped
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.core_data import Targets, Window, windows
from filterfm_jax.research.training.task import Batch, Metrics, stack
from filterfm_jax.stages.core import compiled
from filterfm_jax.stages.protocol import Rows
from filterfm_jax.store.settings import to_dict
from filterfm_jax.store.tensors import flattened
from filterfm_jax.systems.corpus import seed_for
from filterfm_jax.systems.everyday.streams import EverydaySize, Stream, Streams

ByWindow = Float[np.ndarray, "windows"]

_USES = 1.5  # The mean draws of a window. At 6, the network learns the latest shards by heart.
_HARMLESS = 0.03  # The loss for harm of an estimate that is just the reading.
_REPLAY = 20.0  # The windows that are harmed most are drawn so many times as often.
_CORRECTION = 0.9  # Each draw is weighed down by this power of that. One would undo it wholly.
_LANES = 0.25  # The windows that are rehearsed side by side, as a share of the batch size.
_STEEPEST = 5.0  # The most gradient that one row's layer may take from its window's loss.


def stacked(chosen: list[Window]) -> Batch:
    return stack([x._asdict() for x in chosen])


def _shares(odds: ByWindow) -> ByWindow:
    return np.cumsum(odds, dtype=float) / odds.sum(dtype=float)


def _rows(windows: Batch, rows: ArrayLike) -> Batch:
    return {name: x[rows] for name, x in windows.items()}


def replayed(odds: ByWindow, harm: ByWindow) -> tuple[ByWindow, ByWindow]:
    """The odds and the loss's weights, once harmed windows are drawn more often."""
    boost = 1 + _REPLAY * np.sqrt(np.nan_to_num(harm - _HARMLESS).clip(0, 1))
    odds, weights = boost * odds, boost**-_CORRECTION
    return odds, (weights / np.average(weights, weights=odds)).astype(np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class CoreTask:
    """A batch draws on the latest `shards_kept` shards. A new one comes every `shard_steps`.

    A run that has `starting` weights first passes them over each shard, for two reasons. A window
    then starts from the state that its stream has built up, as it would in use. And one window in a
    hundred gives most of the gradient, because the network harms it, so those are drawn more often.
    """

    config: TrainConfig
    model: CoreConfig
    size: EverydaySize
    starting: Params | None = None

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
    def _network(self) -> Network:
        return Network(self.model.encoder, self.model.hidden)

    @functools.cached_property
    def _streams(self) -> dict[str, Streams]:
        return {split: Streams(self.size, split) for split in ("train", "validation")}

    @functools.cached_property
    def _shards(self) -> dict[int, tuple[Batch, ByWindow]]:
        return {}

    @property
    def shard_size(self) -> int:
        return math.ceil(self.config.shard_steps * self.config.batch_size / _USES)

    def describe(self) -> dict[str, object]:
        return {"rows": self.total_steps * self.config.batch_size * self.config.window}

    def prepare(self) -> None:
        for streams in self._streams.values():
            streams.runs  # noqa: B018

    def init_params(self, key: PRNGKeyArray) -> Params:
        sizes = RATES, ACCELERATIONS, self.model.estimates, features.count(self.model)
        seen = Observation._make([*jnp.ones((20, 1)), *(jnp.ones((1, n)) for n in sizes)])
        own = Recurrence(jnp.zeros(1), jnp.zeros(1), jnp.zeros((1, self.model.hidden)))
        return dict(jax.jit(self._network.init)(key, own, seen)["params"])

    @functools.cached_property
    def _parameters(self) -> native.Parameters | None:
        """None unless the C core can run the predictors."""
        shapes = jax.eval_shape(self.init_params, jax.random.key(0))
        weights = flattened(jax.tree.map(lambda x: np.zeros(x.shape, np.float32), shapes))
        found = native.parameters(to_dict(self.model), weights)
        return found if native.accepts(found) else None

    @property
    def _is_coupled(self) -> bool:
        """Whether a channel's answer may depend on other channels or on inputs."""
        alone = all(isinstance(x, Autoregression) for x in self.model.predictors)
        return self.model.pooled or not alone

    def _observed(self, stream: Stream) -> np.ndarray:
        channels = stream.readings.shape[1] if self._is_coupled else stream.truth.shape[1]
        inputs = stream.inputs if self._is_coupled else stream.inputs[:, :0]
        rows = Rows(stream.readings[:, :channels], stream.dt, stream.hint[:, :channels], inputs)
        traits = Traits.plain(channels)._replace(
            outliers=np.full(channels, stream.outliers, np.float32),
            on_change=np.full(channels, stream.on_change),
        )
        if self._parameters is None:
            shape = compiled.Shape(self.model, channels, inputs.shape[1])
            return np.asarray(compiled.observed(shape, traits, compiled.in_halves(rows)))
        core = native.Filter(self._parameters, channels, inputs.shape[1])
        return core.observe(core.start(traits, np.nan), *rows)

    def simulated(self, split: str, shard: int, count: int) -> Batch:
        """So many windows, in the order of their streams."""
        rng = np.random.default_rng(
            [seed_for("everyday", split), self.config.seed * (split == "train"), shard]
        )
        found = list[Window]()
        while len(found) < count:
            stream = self._streams[split].draw(rng)
            found += windows(stream, self._observed, self.model.estimates, self.config.window)
        return stacked(found[:count])

    def _rehearse(self, params: Params, windows: Batch) -> tuple[PyTree, Float[Array, "windows"]]:
        count, lanes = len(windows["odds"]), math.ceil(_LANES * self.config.batch_size)
        order = np.arange(-(-count // lanes) * lanes).reshape(lanes, -1).T.clip(max=count - 1)

        def step(last: Array, rows: Array) -> tuple[Array, tuple[Array, Array]]:
            batch = _rows(windows, rows)
            start = jnp.where(batch["follows"][:, None], last, jnp.nan)
            end, terms = self._terms(params, batch | {"start": start})
            return end, (start, terms["harm"])

        found = jax.lax.scan(step, jnp.asarray(self._unknown_states(lanes)), jnp.asarray(order))[1]
        return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:])[:count], found)

    @functools.cached_property
    def _rehearsal(self) -> jax.stages.Wrapped:
        return jax.jit(self._rehearse)

    def _unknown_states(self, count: int) -> Float[np.ndarray, "windows state"]:
        return np.full((count, 2 + self.model.hidden), np.nan, np.float32)

    def rehearsed(self, params: Params | None, windows: Batch) -> tuple[Batch, ByWindow]:
        """The windows, each with its first state and its loss's weight, and their odds."""
        odds = np.asarray(windows["odds"])
        start, harm = self._unknown_states(len(odds)), np.zeros(len(odds))
        if params:
            start, harm = jax.device_get(self._rehearsal(params, windows))
        odds, weight = replayed(odds, harm)
        kept = {name: windows[name] for name in ("observations", "targets")}
        return kept | {"start": start, "weight": weight}, odds

    def _drawn(self, shard: int, place: float) -> Batch:
        if shard not in self._shards:
            found = self.simulated("train", shard, self.shard_size)
            found, odds = self.rehearsed(self.starting, found)
            self._shards[shard] = found, _shares(odds)
        found, shares = self._shards[shard]
        return _rows(found, np.searchsorted(shares[:-1], place))

    def batch(self, step: int, rows: range) -> Batch:
        config, first = self.config, step // self.config.shard_steps
        for stale in [n for n in self._shards if n < first]:
            del self._shards[stale]
        rng = np.random.default_rng([config.seed, step])
        shards = first + rng.integers(config.shards_kept, size=config.batch_size)
        places = rng.random(config.batch_size)
        return stack([self._drawn(int(shards[row]), places[row]) for row in rows])

    @functools.cached_property
    def _validation(self) -> Batch:
        count = self.config.validation_batches * self.config.batch_size
        simulated = self.simulated("validation", 0, 2 * count)
        found, _ = self.rehearsed(self.starting, simulated)
        places = (np.arange(count) + 0.5) / count
        return _rows(found, np.searchsorted(_shares(simulated["odds"]), places))

    def validation_batches(self, rows: range) -> Iterator[Batch]:
        for n in range(self.config.validation_batches):
            yield _rows(self._validation, n * self.config.batch_size + np.array(rows))

    def _terms(self, params: Params, batch: Batch) -> tuple[Array, dict[str, Array]]:
        """Each window's last state, and its losses. A `start` of NaN is guessed from the bank."""
        packed, targets = (batch[name].swapaxes(0, 1) for name in ("observations", "targets"))
        seen = Observation.unpacked(packed, self.model.estimates)
        level = seen.blend[0] - seen.rate[0] * seen.dt[0].clip(max=1)
        hidden = jnp.zeros((len(level), self.model.hidden))
        guess = jnp.column_stack([level, seen.rate[0], hidden])
        start = jnp.where(jnp.isnan(batch["start"]), guess, batch["start"])

        def step(own: Recurrence, row: Array) -> tuple:
            seen = Observation.unpacked(row, self.model.estimates)
            with gradients_clipped(_STEEPEST / self.config.batch_size):
                return self._network.apply({"params": params}, own, seen)

        # Working each step out again is quicker than fetching what it found from memory.
        own = Recurrence(start[:, 0], start[:, 1], start[:, 2:])
        own, found = jax.lax.scan(jax.checkpoint(step), own, packed)
        wanted = Targets(*jnp.moveaxis(targets, 2, 0))
        return jnp.column_stack(own), core_loss.terms(found, seen, wanted)

    def loss(self, params: Params, batch: Batch) -> Metrics:
        _, terms = self._terms(params, batch)
        terms["loss"] = core_loss.total(terms)
        return {name: (batch["weight"] * x).mean() for name, x in terms.items()}

    def score(self, params: Params, batch: Batch) -> Float[Array, "2"]:
        losses = core_loss.total(self._terms(params, batch)[1])
        return jnp.array([losses.sum(), len(losses)])

    def export(self, params: Params, folder: Path) -> None:
        write_model(folder, self.model, params)
