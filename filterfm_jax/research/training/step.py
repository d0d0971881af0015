"""The optimiser and the update, data-parallel over every device of every process."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from filterfm_jax.interface.contract import Params
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.stacks import stacked_muon, stacked_soap
from filterfm_jax.research.training.task import Batch, Metrics, Task

_ROWS = "rows"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainState:
    params: Params
    optimizer: optax.OptState
    skipped: Int[Array, ""]
    skipped_in_a_row: Int[Array, ""]


def learning_rate(config: TrainConfig, step: int, total_steps: int, seconds: float) -> np.float32:
    """Worked out on the host, so that another rate or length needs no new compilation."""
    first = max(start for start in (0, *config.restarts) if start <= step)
    length = min(end for end in (*config.restarts, total_steps) if end > step) - first
    step, warmup = step - first, min(config.warmup_steps, length // 2)
    done = max(step - warmup, 0) / (length - warmup)
    if config.max_seconds:
        done = max(done, min(seconds / config.max_seconds, 1))
    left = (1 + np.cos(np.pi * done)) / 2 if config.schedule == "cosine" else 1 - done
    rate = left * config.learning_rate + (1 - left) * config.final_learning_rate
    return np.float32(rate * min((step + 1) / (warmup + 1), 1))


def make_optimizer(config: TrainConfig) -> optax.GradientTransformation:
    """The update rule at a learning rate of one."""
    rules = {
        "adamw": optax.adamw,
        "muon": optax.contrib.muon,
        "stacked_muon": stacked_muon,
        "soap": stacked_soap,
    }
    rule = rules[config.optimizer]
    chain = optax.chain(
        optax.clip_by_global_norm(config.clip_norm), rule(1.0, weight_decay=config.weight_decay)
    )
    # AdamW treats every weight alike, and compiles much faster on one vector.
    return optax.flatten(chain) if config.optimizer == "adamw" else chain


def shapes_of(batch: Batch) -> tuple[tuple[int, ...], ...]:
    """Batches that agree in these share a compiled program."""
    return tuple(x.shape for x in jax.tree.leaves(batch))


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Weights are replicated on the mesh; batches are split along their rows."""

    task: Task
    optimizer: optax.GradientTransformation
    accumulation: int = 1

    @functools.cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(sorted(jax.devices(), key=lambda d: d.process_index)), (_ROWS,))

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def by_rows(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(_ROWS))

    def init(self, params: Params) -> TrainState:
        zero = jnp.zeros((), jnp.int32)
        return TrainState(params, self.optimizer.init(params), zero, zero)

    def place(self, local: PyTree) -> PyTree:
        """This process's rows, as its part of a global batch."""
        return jax.tree.map(
            functools.partial(jax.make_array_from_process_local_data, self.by_rows), local
        )

    @functools.cached_property
    def frozen(self) -> Params:
        """An argument of the step: as constants, they would be compiled into it."""
        return jax.device_put(self.task.frozen_params, self.replicated)

    def _summed_over_devices(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        if self.mesh.size == 1:
            return function

        def summed(params: Params, local: PyTree) -> PyTree:
            # One message: on CPUs each of a hundred small ones would cost milliseconds.
            flat, restore = ravel_pytree(function(params, local))
            return restore(jax.lax.psum(flat, _ROWS))

        return jax.shard_map(
            summed,
            mesh=self.mesh,
            in_specs=(PartitionSpec(), PartitionSpec(_ROWS)),
            out_specs=PartitionSpec(),
            check_vma=False,
        )

    def _gradients(self, weights: tuple[Params, Params], batch: Batch) -> tuple[Params, Metrics]:
        """One device's share of the global mean, in `accumulation` passes."""
        params, frozen = weights

        def share(params: Params, part: Batch) -> tuple[Array, Metrics]:
            count = self.mesh.size * self.accumulation
            terms = self.task.loss({**params, **frozen}, part)
            metrics = {name: x / count for name, x in terms.items()}
            return metrics["loss"], metrics

        gradient = functools.partial(jax.grad(share, has_aux=True), params)
        if self.accumulation == 1:
            return gradient(batch)
        parts = jax.tree.map(lambda x: x.reshape(self.accumulation, -1, *x.shape[1:]), batch)
        shapes = jax.eval_shape(gradient, jax.tree.map(lambda x: x[0], parts))
        return jax.lax.scan(
            lambda total, part: (jax.tree.map(jnp.add, total, gradient(part)), None),
            jax.tree.map(jnp.zeros_like, shapes),
            parts,
        )[0]

    @functools.cached_property
    def gradients(self) -> jax.stages.Wrapped:
        """`(params, frozen, batch, stop) -> (gradients, metrics)`; `stop` has one flag per device.

        Sharing the flags here lets every process leave the loop after the same step.
        """

        def gradients(
            params: Params, frozen: Params, batch: Batch, stop: Bool[Array, "devices"]
        ) -> tuple[Params, Metrics]:
            (found, metrics), stops = self._summed_over_devices(
                lambda weights, local: (self._gradients(weights, local[0]), 1.0 * local[1].sum())
            )((params, frozen), (batch, stop))
            return found, {**metrics, "stop": stops > 0}

        shardings = *[self.replicated] * 2, *[self.by_rows] * 2
        return jax.jit(gradients, in_shardings=shardings, out_shardings=self.replicated)

    @functools.cached_property
    def _descend(self) -> jax.stages.Wrapped:
        def descend(
            state: TrainState, gradients: Params, loss: Float[Array, ""], rate: Float[Array, ""]
        ) -> tuple[TrainState, Float[Array, ""]]:
            changes, optimizer = self.optimizer.update(gradients, state.optimizer, state.params)
            norm = optax.tree.norm(gradients)
            sound = jnp.isfinite(norm) & jnp.isfinite(loss)
            moved = optax.tree.add_scale(state.params, rate, changes), optimizer
            params, optimizer = jax.lax.cond(
                sound, lambda: moved, lambda: (state.params, state.optimizer)
            )
            in_a_row = jnp.where(sound, 0, state.skipped_in_a_row + 1)
            return TrainState(params, optimizer, state.skipped + ~sound, in_a_row), norm

        shared = self.replicated
        return jax.jit(descend, in_shardings=shared, out_shardings=shared, donate_argnums=0)

    def update(
        self, state: TrainState, frozen: Params, batch: Batch, rate: ArrayLike, stop: ArrayLike
    ) -> tuple[TrainState, Metrics]:
        """Two programs, so that the optimiser's is compiled once and not for every bucket."""
        gradients, metrics = self.gradients(state.params, frozen, batch, stop)
        state, norm = self._descend(state, gradients, metrics["loss"], rate)
        return state, {**metrics, "gradient_norm": norm}

    @functools.cached_property
    def score(self) -> jax.stages.Wrapped:
        return jax.jit(self._summed_over_devices(self.task.score), out_shardings=self.replicated)

    def compile_side_by_side(
        self, params: Params, batches: Iterable[Batch], checks: Iterable[Batch]
    ) -> None:
        """Each shape of the training `batches` and of the validation `checks` has its program."""

        def distinct(found: Iterable[Batch]) -> list[Batch]:
            by_shape = {shapes_of(batch): batch for batch in found}
            return [self.place(batch) for batch in by_shape.values()]

        params, frozen = jax.device_put(params, self.replicated), self.frozen
        stop = self.place(np.zeros(jax.local_device_count(), bool))
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(self.gradients, params, frozen, x, stop) for x in distinct(batches)]
            jobs += [pool.submit(self.score, params | frozen, x) for x in distinct(checks)]
            jax.block_until_ready([job.result() for job in jobs])
