"""The paper's model on any trajectories, with one compilation per bucket and not per system."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.estimate import Estimate, of_levels
from filterfm_jax.paper import network as paper
from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.paper.normalisation import scalings

Runs = Float[Array, "runs steps width"]


@functools.partial(jax.jit, static_argnums=0)
def _posterior(
    network: PaperConfig, params: Params, y: Runs, valid: Bool[Array, "width"]
) -> Float[Array, "runs 3 steps width"]:
    return jax.vmap(lambda row: paper.apply(network, params, row, valid, len(valid)).posterior)(y)


@functools.partial(jax.jit, static_argnums=0)
def _estimated(
    network: PaperConfig, oracle: Bool[Array, ""], params: Params, y: Runs, x: Runs, valid: Array
) -> Float[Array, "runs 3 steps width"]:
    """The protocol is an argument, so that both share one program."""

    def chosen(y: Array, x: Array) -> tuple:
        both = (dataclasses.replace(network, normalisation=n) for n in ("oracle", "running"))
        return jax.tree.map(
            functools.partial(jax.numpy.where, oracle), *(scalings(c, y, x) for c in both)
        )

    inputs, outputs = jax.vmap(chosen)(y, x)
    quantiles = _posterior(network, params, inputs.apply(y), valid)
    return jax.vmap(lambda scaling, found: scaling.undo(found))(outputs, quantiles)


@dataclasses.dataclass(frozen=True)
class Padded:
    """It takes `batch` trajectories at a time. Only if `oracle` does it look at the states."""

    network: PaperConfig
    params: Params
    buckets: Sequence[int]
    batch: int
    oracle: bool

    def __call__(self, y: np.ndarray, x: np.ndarray) -> Estimate:
        (runs, _, channels), states = y.shape, x.shape[2]
        width = min(size for size in self.buckets if size >= max(channels, states))
        network = dataclasses.replace(self.network, normalisation="oracle")
        valid, found = np.arange(width) < channels, []
        inputs = [
            np.pad(z, ((0, -runs % self.batch), (0, 0), (0, width - z.shape[2]))).astype(np.float32)
            for z in (y, x * self.oracle)
        ]
        for first in range(0, runs, self.batch):
            part = (z[first : first + self.batch] for z in inputs)
            found.append(_estimated(network, self.oracle, self.params, *part, valid))
        lower, value, upper = np.concatenate(found)[:runs, ..., :states].swapaxes(0, 1)
        return of_levels(value, lower, upper, np.nan * value, np.nan * y)
