"""Ridge regression on a stream, from running normal equations that are solved once per patch.

Unlike recursive least squares it has no covariance to blow up while the regressors stand still,
and its ridge can follow each regressor's size.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from filterfm_jax.core.arithmetic import known
from filterfm_jax.core.predictors.protocol import PATCH

JITTER = 1e-5  # Of the diagonal. It keeps the matrix positive in float32.

Matrices = Float[Array, "problems size columns"]


class Fit(NamedTuple):
    """Many problems at once. The columns of `moments` are the regressors, and then the targets."""

    moments: Float[Array, "problems regressors columns"]
    weights: Float[Array, "problems targets regressors"]

    @classmethod
    def blank(cls, problems: int, regressors: int, targets: int) -> "Fit":
        moments = jnp.zeros((problems, regressors, regressors + targets))
        return cls(moments, jnp.zeros((problems, targets, regressors)))

    def predict(self, x: Float[Array, "problems regressors"]) -> Float[Array, "problems targets"]:
        return (self.weights * x[:, None]).sum(2)

    def added(
        self, row: Float[Array, "problems columns"], weight: Float[Array, "problems"]
    ) -> "Fit":
        weighted = weight[:, None] * row[:, : self.moments.shape[1]]
        return self._replace(moments=self.moments + weighted[..., None] * row[:, None])

    def solved(self, ridge: Array | float, span: float) -> "Fit":
        """It also forgets a patch's worth, of a memory of `span` rows."""
        system, factors = equilibrated(self.moments, ridge)
        weights = known(factors[..., None] * eliminated(system)).swapaxes(1, 2)
        return Fit(self.moments * (1 - PATCH / span), weights)


def equilibrated(
    moments: Matrices, ridge: Array | float
) -> tuple[Matrices, Float[Array, "problems size"]]:
    """With the ridge added and the diagonal scaled to one, and the factors that did so."""
    size, columns = moments.shape[1:]
    diagonal = (1 + JITTER) * jnp.diagonal(moments, axis1=1, axis2=2) + ridge
    factors = (diagonal > 1e-30) * jax.lax.rsqrt(jnp.where(diagonal > 1e-30, diagonal, 1))
    by_column = jnp.pad(factors, ((0, 0), (0, columns - size)), constant_values=1)
    scaled = moments * factors[..., None] * by_column[:, None]
    return jnp.where(jnp.eye(size, columns, dtype=bool), 1, scaled), factors


def eliminated(system: Matrices) -> Float[Array, "problems size _"]:
    """Gauss-Jordan, which needs no pivoting on a positive matrix.

    JAX's batched LAPACK calls can deadlock a small thread pool when several run side by side.
    """
    size = system.shape[1]

    def eliminate(index: Int[Array, ""], rows: Matrices) -> Matrices:
        pivot = rows[:, index] / jnp.maximum(rows[:, index, index, None], JITTER / 2)
        reduced = rows - rows[:, :, index, None] * pivot[:, None]
        return jnp.where(jnp.arange(size)[:, None] == index, pivot[:, None], reduced)

    return jax.lax.fori_loop(0, size, eliminate, system)[..., size:]
