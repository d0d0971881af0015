"""Trains the adapter on windows of the frozen model's findings, and keeps what validates best."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree
from tqdm import tqdm

from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.interface.contract import Params
from filterfm_jax.paper.losses import masked_mean, pinball, smooth_l1
from filterfm_jax.stages.adapter.network import Adapter, Calibration, Evidence

_WINDOW = 256
_WARM_UP = 16
_TOKENS_PER_BATCH = 12_800
_MOST_STEPS, _MOST_EPOCHS, _LEAST_STEPS = 4000, 120, 100
_CHECKS = 20
_LEARNING_RATE = 5e-3
_SHARE_WITH_GAPS = 0.08
_JITTER = 1.0  # In the frozen model's usual deviations.
_EPOCHS_OF_FULL_JITTER = 40


class Lesson(NamedTuple):
    """Series come first. A state is NaN where it is unknown, or must not be seen."""

    evidence: Evidence
    states: Float[np.ndarray, "series steps states"]
    rates: Float[np.ndarray, "series steps states"]


@dataclasses.dataclass(frozen=True)
class Fit:
    """`gappy` is part of `training` again, with readings taken out."""

    adapter: Adapter
    scaling: Calibration
    training: Lesson
    gappy: Lesson
    validation: Lesson

    @property
    def _shape(self) -> tuple[int, int]:
        """Windows per batch, and their length."""
        _, steps, states = self.training.states.shape
        length = min(steps, _WINDOW)
        return min(max(round(_TOKENS_PER_BATCH / (length * states)), 1), 32), length

    @property
    def _steps_per_epoch(self) -> float:
        return float(np.isfinite(self.training.states).any(2).sum() / np.prod(self._shape))

    @property
    def default_steps(self) -> int:
        tokens = np.prod(self._shape) * self.training.states.shape[2]
        most = _MOST_STEPS * min(_TOKENS_PER_BATCH / tokens, 1)
        return int(np.clip(_MOST_EPOCHS * self._steps_per_epoch, _LEAST_STEPS, most))

    def _hidden(self, series: int) -> Array:
        config = self.adapter.config
        return jnp.zeros((series * config.num_states, config.adapter_width), jnp.float32)

    def _apply(self, params: Params, evidence: Evidence, hidden: Array) -> PyTree:
        by_step = jax.tree.map(lambda x: x.swapaxes(0, 1), evidence)
        return self.adapter.apply({"params": params}, self.scaling, by_step, hidden)

    def _loss(self, params: Params, batch: Lesson) -> Array:
        quantiles, rate, _ = self._apply(params, batch.evidence, self._hidden(len(batch.states)))
        truth, rates = jnp.swapaxes(batch.states, 0, 1), jnp.swapaxes(batch.rates, 0, 1)
        known, residual = jnp.isfinite(truth), self.scaling["residual"]
        truth = jnp.nan_to_num(truth)
        # Errors count in units of the band, but no band may be so narrow that it counts for all.
        width = jax.lax.stop_gradient(quantiles[2] - quantiles[0]) / 2.56
        usual = masked_mean(width, known, (0, 1)) + 1e-3 * residual
        unit = jnp.maximum(usual, width / 3)
        point = smooth_l1((truth - quantiles[1]) / unit, 4.0) * 4
        outer = quantiles - quantiles[1] + jax.lax.stop_gradient(quantiles[1])
        band = pinball(outer, truth) / unit
        slope = smooth_l1((jnp.nan_to_num(rates) - rate) / self.scaling["state_pace"], 1.0)
        return masked_mean(point + band, known) + 0.05 * masked_mean(slope, jnp.isfinite(rates))

    @functools.cached_property
    def _labelled_rows(self) -> list[np.ndarray]:
        lessons = self.training, self.gappy
        return [np.argwhere(np.isfinite(lesson.states).any(2)) for lesson in lessons]

    def _batch(self, rng: np.random.Generator, jitter: float) -> Lesson:
        count, length = self._shape
        windows = []
        for _ in range(count):
            gaps = rng.random() < _SHARE_WITH_GAPS and len(self._labelled_rows[1]) > 0
            lesson, rows = self.gappy if gaps else self.training, self._labelled_rows[gaps]
            series, row = rows[rng.integers(len(rows))]
            first = np.clip(row - rng.integers(length), 0, lesson.states.shape[1] - length)
            part = series, slice(first, first + length)
            window = jax.tree.map(lambda x, part=part: x[part].copy(), lesson)
            if first > 0:  # The recurrence starts blank, which it never does in mid-stream.
                window.states[:_WARM_UP] = window.rates[:_WARM_UP] = np.nan
            windows.append(window)
        batch = jax.tree.map(lambda *parts: np.stack(parts), *windows)
        value, reading = batch.evidence.value, batch.evidence.reading
        noise = jitter * self.scaling["deviation"] * rng.standard_normal(value.shape, np.float32)
        value += noise
        reading += noise
        return batch

    @functools.cached_property
    def _predict(self) -> jax.stages.Wrapped:
        return jax.jit(self._apply)

    def quantiles(self, params: Params) -> Float[np.ndarray, "3 series steps states"]:
        """On the validation series, each from its start."""
        (count, length), (series, steps, states) = self._shape, self.validation.states.shape
        count = min(count, series)
        found = np.empty((3, series, steps, states), np.float32)
        for first in range(0, series, count):
            hidden, members = self._hidden(count), np.arange(first, first + count) % series
            for row in range(0, steps, length):
                part = np.ix_(members, np.arange(row, row + length).clip(max=steps - 1))
                chunk = jax.tree.map(lambda x, part=part: x[part], self.validation.evidence)
                quantiles, _, hidden = self._predict(params, chunk, hidden)
                kept = np.asarray(quantiles).swapaxes(1, 2)[:, :, : steps - row]
                found[:, members, row : row + length] = kept
        return found

    def error(self, params: Params) -> float:
        return self.error_of(self.quantiles(params)[1])

    def error_of(self, estimate: Float[Numbers, "series steps states"]) -> float:
        """On the validation series, in each state's spread."""
        misses = (estimate - self.validation.states) / self.scaling["state_spread"]
        return float(np.sqrt(np.mean(misses[np.isfinite(self.validation.states)] ** 2)))

    def run(self, steps: int, seed: int, progress: tqdm) -> Params:
        """`progress` shows the best validation error so far."""
        rng, optimizer = np.random.default_rng(seed), optax.contrib.muon(1.0, weight_decay=0.05)
        optimizer = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optimizer)

        @jax.jit
        def update(
            params: Params, state: PyTree, batch: Lesson, rate: Array
        ) -> tuple[Params, PyTree]:
            changes, state = optimizer.update(jax.grad(self._loss)(params, batch), state, params)
            return optax.tree.add_scale(params, rate, changes), state

        shapes = jax.tree.map(lambda x: x[:1, :1], self.training.evidence), self._hidden(1)
        variables = jax.jit(self.adapter.init)(jax.random.key(seed), self.scaling, *shapes)
        params = dict(variables["params"])
        state, best, least = jax.jit(optimizer.init)(params), params, self.error(params)
        # The start is a linear map; a network has to beat it by more than chance would.
        least *= 0.98
        # Each trajectory has one draw of noise, which many epochs would teach by heart. In a few,
        # fresh noise only makes the sensors seem worse than they are.
        jitter = _JITTER * min(steps / self._steps_per_epoch / _EPOCHS_OF_FULL_JITTER, 1)
        for step in range(steps):
            rate = _LEARNING_RATE * min((step + 1) / 20, 1 - step / steps)
            params, state = update(params, state, self._batch(rng, jitter), np.float32(rate))
            jax.block_until_ready(params)
            if (steps - 1 - step) % -(-steps // _CHECKS) == 0 and (e := self.error(params)) < least:
                best, least = params, e
            progress.set_postfix(best=f"{least:.4g}", refresh=False)
            progress.update()
        return best
