"""The Kalman filter's steps about a linearisation, its likelihood, and its smoother.

The extended filter, adapted equations and fitted physics differ only in how they linearise.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve, solve_triangular
from jaxtyping import Array, Bool, Float

Vector = Float[Array, "_"]
Matrix = Float[Array, "_ _"]
_SMALL = 8


class Gaussian(NamedTuple):
    mean: Float[Array, "*steps _"]
    cov: Float[Array, "*steps _ _"]


class Innovation(NamedTuple):
    """Each reading given the earlier ones of its row: its miss in deviations, and that deviation's
    log. Both are zero where there is none.
    """

    whitened: Float[Array, "*steps channels"]
    log_deviation: Float[Array, "*steps channels"]

    @property
    def cost(self) -> Array:
        """Minus the log likelihood of each row, less a constant for each reading."""
        return (self.whitened**2 / 2 + self.log_deviation).sum(-1)

    def log_likelihood(self, present: Bool[Array, "*steps channels"]) -> Array:
        return -self.cost - present.sum(-1) * np.log(2 * np.pi) / 2


def linearised(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """The Jacobian and the value, from one pass."""
    return jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(x)


def symmetric(cov: Matrix) -> Matrix:
    return (cov + cov.T) / 2


def product(a: Matrix, b: Matrix) -> Matrix:
    """Small matrices are multiplied as one fused sum, in a third of the time of a library call."""
    if max(*a.shape, *b.shape) > _SMALL:
        return a @ b
    return functools.reduce(jnp.add, (a[:, k, None] * b[k] for k in range(len(b))))


def mapped(cov: Matrix, by: Matrix) -> Matrix:
    return product(product(by, cov), by.T)


def predicted(cov: Matrix, mean: Vector, flow: Matrix, process_cov: Matrix) -> Gaussian:
    return Gaussian(mean, symmetric(mapped(cov, flow) + process_cov))


def weighed(cross_cov: Matrix, innovation_cov: Matrix, miss: Vector) -> tuple[Matrix, Innovation]:
    """The gain. An absent channel has no miss, and a unit variance that is independent."""
    root = jnp.linalg.cholesky(innovation_cov)
    inverse = solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True)
    found = Innovation((inverse * miss).sum(1), jnp.log(jnp.diag(root)))
    return product(product(cross_cov, inverse.T), inverse), found


def updated(
    prior: Gaussian, miss: Vector, slope: Matrix, noise_cov: Matrix, present: Bool[Array, "_"]
) -> tuple[Gaussian, Innovation]:
    """In Joseph's form, a sum of squares, which stays positive in float32."""
    slope, miss = jnp.where(present[:, None], slope, 0), jnp.where(present, miss, 0)
    noise_cov = jnp.where(
        present & present[:, None], noise_cov, jnp.eye(len(miss), dtype=miss.dtype)
    )
    cross_cov = product(prior.cov, slope.T)
    gain, found = weighed(cross_cov, product(slope, cross_cov) + noise_cov, miss)
    left = jnp.eye(len(gain), dtype=gain.dtype) - product(gain, slope)
    return Gaussian(
        prior.mean + (gain * miss).sum(1), mapped(prior.cov, left) + mapped(noise_cov, gain)
    ), found


def smoothed(
    posteriors: Gaussian, priors: Gaussian, cross_covs: Float[Array, "steps _ _"]
) -> Gaussian:
    """Rauch, Tung and Striebel's. `priors` are those of the rows after, and `cross_covs` link the
    two. Where a link is zero, a run ends.
    """

    def step(later: Gaussian, row: tuple[Gaussian, Gaussian, Matrix]) -> tuple[Gaussian, Gaussian]:
        now, ahead, cross_cov = row
        jitter = 4 * jnp.finfo(ahead.cov.dtype).eps * jnp.diag(ahead.cov) + 1e-30
        gain = cho_solve(cho_factor(ahead.cov + jnp.diag(jitter)), cross_cov.T).T
        found = Gaussian(
            now.mean + gain @ (later.mean - ahead.mean),
            now.cov + mapped(later.cov - ahead.cov, gain),
        )
        return found, found

    last = Gaussian(priors.mean[-1], priors.cov[-1])
    return jax.lax.scan(step, last, (posteriors, priors, cross_covs), reverse=True)[1]
