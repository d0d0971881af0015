"""The extended (Eqs. 10 and 11) and unscented Kalman filters.

Both update the covariance in Joseph's form, a sum of squares, which stays positive in float32.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from filterfm_jax.contract import StateSpaceModel
from filterfm_jax.filters.base import (
    EquationFilter,
    Map,
    Matrix,
    Moments,
    Observation,
    Vector,
    as_float,
    kalman_gain,
)

_SMALL = 8


class Gaussian(NamedTuple):
    mean: Vector
    cov: Matrix


def _prior(model: StateSpaceModel) -> Gaussian:
    return Gaussian(as_float(model.initial_mean), as_float(model.initial_cov))


def _symmetric(cov: Matrix) -> Matrix:
    return (cov + cov.T) / 2


def _product(a: Matrix, b: Matrix) -> Matrix:
    """Small matrices are multiplied as one fused sum, in a third of the time of a library call."""
    if max(*a.shape, *b.shape) > _SMALL:
        return a @ b
    return functools.reduce(jnp.add, (a[:, k, None] * b[k] for k in range(len(b))))


def _mapped(cov: Matrix, by: Matrix) -> Matrix:
    return _product(_product(by, cov), by.T)


def _linearised(function: Map, x: Vector) -> tuple[Matrix, Vector]:
    """The Jacobian and the value, from one pass."""
    return jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(x)


def ekf(model: StateSpaceModel) -> EquationFilter:
    """The extended Kalman filter, with Jacobians by automatic differentiation."""

    def advance(prior: Gaussian, reading: Observation, transition: Map) -> tuple[Gaussian, Moments]:
        slope, expected = _linearised(model.observe, prior.mean)
        slope = jnp.where(reading.present[:, None], slope, 0)
        cross_cov = _product(prior.cov, slope.T)
        innovation_cov = _product(slope, cross_cov) + reading.noise_cov
        gain = kalman_gain(cross_cov, innovation_cov)
        mean = prior.mean + (gain * jnp.where(reading.present, reading.value - expected, 0)).sum(1)
        left = jnp.eye(len(mean)) - _product(gain, slope)
        cov = _mapped(prior.cov, left) + _mapped(reading.noise_cov, gain)

        flow, moved = _linearised(transition, mean)
        ahead = Gaussian(moved, _symmetric(_mapped(cov, flow) + as_float(model.process_cov)))
        return ahead, Moments(mean, jnp.diag(cov), expected, jnp.diag(innovation_cov), ahead.mean)

    return EquationFilter(model, lambda: _prior(model), advance)


def _unscented(belief: Gaussian, function: Map) -> tuple[Vector, Matrix, Matrix]:
    """The image's mean, and weighted deviations of Julier's points and of their images."""
    size = len(belief.mean)
    reach = max(size, 3)
    weights = np.array([1 - size / reach] + [0.5 / reach] * 2 * size)
    jitter = 4 * jnp.finfo(belief.cov.dtype).eps * jnp.diag(belief.cov) + 1e-30
    root = jnp.linalg.cholesky(reach * (belief.cov + jnp.diag(jitter))).T
    offsets = jnp.concatenate([jnp.zeros((1, size)), root, -root])
    images = jax.vmap(function)(belief.mean + offsets)
    shifts = images - images[0]  # Averaging about the centre keeps a large offset out of it.
    shift, scale = weights @ shifts, np.sqrt(weights)[:, None]
    return images[0] + shift, scale * offsets, scale * (shifts - shift)


def unscented_update(
    prior: Gaussian, reading: Observation, observe: Map
) -> tuple[Gaussian, Vector, Vector]:
    """The posterior, and the mean and variance of the reading that was expected."""
    expected, states, readings = _unscented(prior, observe)
    readings = jnp.where(reading.present, readings, 0)
    innovation_cov = readings.T @ readings + reading.noise_cov
    gain = kalman_gain(states.T @ readings, innovation_cov)
    mean = prior.mean + gain @ jnp.where(reading.present, reading.value - expected, 0)
    left = states - readings @ gain.T
    cov = _symmetric(left.T @ left + gain @ reading.noise_cov @ gain.T)
    return Gaussian(mean, cov), expected, jnp.diag(innovation_cov)


def ukf(model: StateSpaceModel) -> EquationFilter:
    """The unscented Kalman filter, with no negative weight."""

    def advance(prior: Gaussian, reading: Observation, transition: Map) -> tuple[Gaussian, Moments]:
        posterior, expected, doubt = unscented_update(prior, reading, model.observe)
        next_mean, _, moved = _unscented(posterior, transition)
        ahead = Gaussian(next_mean, _symmetric(moved.T @ moved + as_float(model.process_cov)))
        return ahead, Moments(posterior.mean, jnp.diag(posterior.cov), expected, doubt, next_mean)

    return EquationFilter(model, lambda: _prior(model), advance)
