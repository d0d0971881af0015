"""The serial square-root ensemble Kalman filter (Whitaker and Hamill, 2002)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from filterfm_jax.filters.base import EquationFilter, Map, Moments, Observation, as_float
from filterfm_jax.filters.gaussian import Vector
from filterfm_jax.filters.sampling import (
    Cloud,
    Members,
    Sampler,
    anomalies,
    each_member,
    require_positive,
)
from filterfm_jax.interface.contract import StateSpaceModel, scan_steps


def sqrt_enkf(
    model: StateSpaceModel,
    members: int = 1000,
    inflation: float = 1.0,
    seed: int = 0,
    *,
    localisation: Float[ArrayLike, "states channels"] | None = None,
    rotate: bool = False,
) -> EquationFilter:
    """An EnKF that perturbs no readings, and so needs fewer members.

    Args:
        model: The equations.
        members: The ensemble's size.
        inflation: Multiplies the anomalies after each analysis.
        seed: Fixes every random draw.
        localisation: How far each channel may correct each state, from 0 to 1. It is meant for
            uncorrelated reading noise.
        rotate: Remix the anomalies at random after each analysis, at a cost cubic in `members`.

    Returns:
        A filter with `init`, `step` and `filter`.

    Raises:
        ValueError: There are under two members, `inflation` is not positive, or `localisation` is
            not of shape [states, channels].

    Examples:
        >>> known = ffm.filters.sqrt_enkf(ffm.systems.get("pendulum").model, members=20)
    """
    require_positive(inflation=inflation)
    sampler, shape = Sampler(model, members, seed, False), (model.num_states, model.num_channels)
    if localisation is not None and np.shape(localisation) != shape:
        raise ValueError(f"localisation must have shape {shape}, but has {np.shape(localisation)}.")
    tapers = np.ones(shape) if localisation is None else localisation

    def advance(cloud: Cloud, reading: Observation, transition: Map) -> tuple[Cloud, Moments]:
        key, rotation_key, process_key = jax.random.split(cloud.key, 3)
        root = jnp.linalg.cholesky(reading.noise_cov)
        whitening = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)), lower=True)

        def assimilate(ensemble: Members, row: Vector, taper: Vector) -> tuple[Members, None]:
            """Takes in one combination of the channels whose noise is independent and unit."""
            misses = reading.value[:, None] - each_member(model.observe, ensemble)
            miss = row @ jnp.where(reading.present[:, None], misses, 0)
            spread = miss.mean() - miss
            total = spread @ spread / (members - 1) + 1
            gain = taper * (anomalies(ensemble) @ spread) / ((members - 1) * total)
            return ensemble + jnp.outer(gain, miss.mean() - spread / (1 + total**-0.5)), None

        updated, _ = scan_steps(assimilate, cloud.members, whitening, as_float(tapers).T)
        mean, offsets = updated.mean(1), inflation * anomalies(updated)
        if rotate:
            offsets = offsets @ _rotation(rotation_key, members)
        ahead = sampler.moved(mean[:, None] + offsets, transition, process_key, reading.dt)
        expected = each_member(model.observe, cloud.members)
        doubt = expected.var(1, ddof=1) + jnp.diag(reading.noise_cov)
        found = Moments(mean, offsets.var(1, ddof=1), expected.mean(1), doubt, ahead.mean(1))
        return Cloud(ahead, key), found

    return EquationFilter(model, sampler.start, advance)


def _rotation(key: PRNGKeyArray, size: int) -> Float[Array, "size size"]:
    """A uniformly random orthogonal map of the vectors that sum to zero."""
    basis = np.linalg.svd(np.ones((1, size)))[2][1:]
    return basis.T @ jax.random.orthogonal(key, size - 1) @ basis
