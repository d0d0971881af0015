"""The bootstrap particle filter (Eqs. 15 to 17), with systematic resampling."""

import jax
import jax.numpy as jnp

from filterfm_jax.filters.base import EquationFilter, Map, Moments, Observation
from filterfm_jax.filters.sampling import Cloud, Sampler, each_member
from filterfm_jax.interface.contract import StateSpaceModel


def particle(
    model: StateSpaceModel,
    particles: int = 1000,
    jitter: float = 0.0,
    seed: int = 0,
    *,
    paper: bool = False,
) -> EquationFilter:
    """The bootstrap particle filter.

    Args:
        model: The equations.
        particles: How many there are.
        jitter: Noise added after resampling, as a share of each state's deviation before it.
        seed: Fixes every random draw.
        paper: Follow Appendix A.1 to the letter, which ignores the model's start distribution.

    Returns:
        A filter with `init`, `step` and `filter`.

    Raises:
        ValueError: There are under two particles, or `jitter` is negative.

    Examples:
        >>> known = ffm.filters.particle(ffm.systems.get("pendulum").model, jitter=0.1)
    """
    if not jitter >= 0:
        raise ValueError(f"jitter must not be negative, but is {jitter}.")
    sampler = Sampler(model, particles, seed, paper)

    def advance(cloud: Cloud, reading: Observation, transition: Map) -> tuple[Cloud, Moments]:
        key, resample_key, jitter_key, process_key = jax.random.split(cloud.key, 4)
        expected = each_member(model.observe, cloud.members)
        misses = jnp.where(reading.present[:, None], reading.value[:, None] - expected, 0)
        root = jnp.linalg.cholesky(sampler.floored(reading.noise_cov))
        weights = jax.nn.softmax(
            -0.5 * (jax.scipy.linalg.solve_triangular(root, misses, lower=True) ** 2).sum(0)
        )
        mean = cloud.members @ weights
        variance = (cloud.members - mean[:, None]) ** 2 @ weights

        comb = (jnp.arange(particles) + jax.random.uniform(resample_key)) / particles
        chosen = jnp.searchsorted(jnp.cumsum(weights), comb).clip(max=particles - 1)
        members = cloud.members[:, chosen]
        if jitter:
            # The spread before weighting: after it, a collapsed cloud would have none to scale.
            spread = cloud.members.std(1, keepdims=True)
            members += jitter * spread * jax.random.normal(jitter_key, members.shape)
        ahead = sampler.moved(members, transition, process_key, reading.dt)
        doubt = expected.var(1) + jnp.diag(reading.noise_cov)
        return Cloud(ahead, key), Moments(mean, variance, expected.mean(1), doubt, ahead.mean(1))

    return EquationFilter(model, sampler.start, advance)
