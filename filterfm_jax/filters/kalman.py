"""The extended (Eqs. 10 and 11) and unscented Kalman filters."""

import jax
import jax.numpy as jnp
import numpy as np

from filterfm_jax.filters import gaussian
from filterfm_jax.filters.base import EquationFilter, Map, Moments, Observation, as_float
from filterfm_jax.filters.gaussian import (
    Gaussian,
    Innovation,
    Matrix,
    Vector,
    linearised,
    symmetric,
)
from filterfm_jax.interface.contract import StateSpaceModel


def _prior(model: StateSpaceModel) -> Gaussian:
    return Gaussian(as_float(model.initial_mean), as_float(model.initial_cov))


def ekf(model: StateSpaceModel) -> EquationFilter:
    """The extended Kalman filter, with Jacobians by automatic differentiation.

    Args:
        model: The equations.

    Returns:
        A filter with `init`, `step`, `filter`, `smooth` and `log_likelihood`.

    Examples:
        >>> known = ffm.filters.ekf(ffm.systems.get("pendulum").model)
    """

    def advance(prior: Gaussian, reading: Observation, transition: Map) -> tuple[Gaussian, Moments]:
        slope, expected = linearised(model.observe, prior.mean)
        miss = reading.value - expected
        now, innovation = gaussian.updated(prior, miss, slope, reading.noise_cov, reading.present)
        doubt = (gaussian.product(slope, prior.cov) * slope).sum(1) + jnp.diag(reading.noise_cov)
        flow, moved = linearised(transition, now.mean)
        ahead = gaussian.predicted(now.cov, moved, flow, reading.dt * as_float(model.process_cov))
        links = now, ahead, gaussian.product(now.cov, flow.T)
        return ahead, Moments(
            now.mean, jnp.diag(now.cov), expected, doubt, moved, innovation, links
        )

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
) -> tuple[Gaussian, Vector, Vector, Innovation]:
    """The posterior, the mean and variance of the reading that was expected, and how it fared."""
    expected, states, readings = _unscented(prior, observe)
    readings = jnp.where(reading.present, readings, 0)
    innovation_cov = readings.T @ readings + reading.noise_cov
    miss = jnp.where(reading.present, reading.value - expected, 0)
    gain, innovation = gaussian.weighed(states.T @ readings, innovation_cov, miss)
    mean = prior.mean + gain @ miss
    left = states - readings @ gain.T
    cov = symmetric(left.T @ left + gain @ reading.noise_cov @ gain.T)
    return Gaussian(mean, cov), expected, jnp.diag(innovation_cov), innovation


def ukf(model: StateSpaceModel) -> EquationFilter:
    """The unscented Kalman filter, with no negative weight.

    Args:
        model: The equations.

    Returns:
        A filter with `init`, `step`, `filter`, `smooth` and `log_likelihood`.

    Examples:
        >>> known = ffm.filters.ukf(ffm.systems.get("pendulum").model)
    """

    def advance(prior: Gaussian, reading: Observation, transition: Map) -> tuple[Gaussian, Moments]:
        posterior, expected, doubt, innovation = unscented_update(prior, reading, model.observe)
        next_mean, states, moved = _unscented(posterior, transition)
        ahead = Gaussian(
            next_mean, symmetric(moved.T @ moved + reading.dt * as_float(model.process_cov))
        )
        return ahead, Moments(
            posterior.mean,
            jnp.diag(posterior.cov),
            expected,
            doubt,
            next_mean,
            innovation,
            (posterior, ahead, states.T @ moved),
        )

    return EquationFilter(model, lambda: _prior(model), advance)
