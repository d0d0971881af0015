"""Ridge regression on a stream, from running normal equations that are solved once per patch.

Unlike recursive least squares it has no covariance to blow up while the regressors stand still,
and its ridge can follow each regressor's size.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from filterfm_jax.legacy.constants import JITTER
from filterfm_jax.legacy.predictors.arithmetic import inverse_root


class Fit(NamedTuple):
    """Many problems at once. `pending` holds the patch's rows: the regressors, then the targets."""

    moments: Float[Array, "problems regressors columns"]
    weights: Float[Array, "problems regressors targets"]
    pending: Float[Array, "patch problems columns"]
    rows: Float[Array, "problems"]


def init(problems: int, regressors: int, targets: int, patch: int) -> Fit:
    columns = regressors + targets
    shapes = (regressors, columns), (regressors, targets)
    moments, weights = (jnp.zeros((problems, *shape), jnp.float32) for shape in shapes)
    pending = jnp.zeros((patch, problems, columns), jnp.float32)
    return Fit(moments, weights, pending, jnp.zeros(problems, jnp.float32))


def predict(fit: Fit, x: Float[Array, "problems regressors"]) -> Float[Array, "problems targets"]:
    return (x[..., None] * fit.weights).sum(1)


def record(
    fit: Fit,
    x: Float[Array, "problems regressors"],
    targets: Float[Array, "problems targets"],
    counted: Bool[Array, "problems"],
    position: Int[Array, ""],
) -> Fit:
    row = jnp.where(counted[:, None], jnp.concatenate([x, targets], axis=1), 0)
    pending = fit.pending.at[position % len(fit.pending)].set(row)
    return fit._replace(pending=pending, rows=fit.rows + counted)


def folded(fit: Fit, span: float) -> Fit:
    """Adds the finished patch, and forgets over `span` rows."""
    keep, rows = 1 - len(fit.pending) / span, fit.pending.swapaxes(0, 1)
    added = rows[..., : fit.moments.shape[1]].mT @ rows
    return fit._replace(moments=keep * fit.moments + added, rows=keep * fit.rows)


def pooled(fit: Fit, size: int) -> Fit:
    """Each `size` consecutive problems as one, ready to be solved."""
    moments, rows = (x.reshape(-1, size, *x.shape[1:]).sum(1) for x in (fit.moments, fit.rows))
    return Fit(moments, fit.weights[::size], fit.pending[:, ::size], rows)


def mean_squares(fit: Fit) -> Float[Array, "problems regressors"]:
    return jnp.diagonal(fit.moments, axis1=1, axis2=2) / jnp.maximum(fit.rows, 1)[:, None]


def _eliminated(system: Float[Array, "problems size columns"]) -> Float[Array, "problems size _"]:
    """Gauss-Jordan, which needs no pivoting on a positive matrix.

    JAX's batched LAPACK calls can deadlock a small thread pool when several run side by side.
    """
    size = system.shape[1]

    def eliminate(index: Int[Array, ""], rows: Array) -> Array:
        pivot = rows[:, index] / jnp.maximum(rows[:, index, index, None], JITTER / 2)
        factors = rows[:, :, index] - (jnp.arange(size) == index)
        return rows - factors[..., None] * pivot[:, None]

    return jax.lax.fori_loop(0, size, eliminate, system)[..., size:]


def solved(fit: Fit, ridge: Float[Array, "problems regressors"]) -> Fit:
    size = fit.moments.shape[1]
    diagonal = (1 + JITTER) * jnp.diagonal(fit.moments, axis1=1, axis2=2) + ridge
    scale = inverse_root(diagonal)
    gram, cross = jnp.split(scale[..., None] * fit.moments, [size], axis=2)
    gram = jnp.where(jnp.eye(size, dtype=bool), 1, gram * scale[:, None])
    found = scale[..., None] * _eliminated(jnp.concatenate([gram, cross], axis=2))
    return fit._replace(weights=jnp.where(jnp.isfinite(found), found, 0))


def forgotten(fit: Fit, problems: Bool[Array, "problems"]) -> Fit:
    cleared = (jnp.where(problems[:, None, None], 0, x) for x in (fit.moments, fit.weights))
    pending = jnp.where(problems[:, None], 0, fit.pending)
    return Fit._make([*cleared, pending, jnp.where(problems, 0, fit.rows)])
