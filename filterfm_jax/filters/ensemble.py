"""The perturbed-observation ensemble Kalman filter (Eqs. 12 to 14) and its robust variants."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from filterfm_jax.filters.base import EquationFilter, Map, Moments, Observation
from filterfm_jax.filters.gaussian import weighed
from filterfm_jax.filters.sampling import (
    Cloud,
    Members,
    Sampler,
    anomalies,
    each_member,
    require_positive,
)
from filterfm_jax.interface.contract import StateSpaceModel

_PAPER_RIDGE = 1e-4


def _ensemble_filter(
    sampler: Sampler, inflation: float, temper: Callable[[Members], Members] | None = None
) -> EquationFilter:
    """`temper` rewrites the innovations, in units of the noise's deviation (Eq. 18)."""
    require_positive(inflation=inflation)
    model, degrees = sampler.model, sampler.count - 1

    def advance(cloud: Cloud, reading: Observation, transition: Map) -> tuple[Cloud, Moments]:
        key, reading_key, process_key = jax.random.split(cloud.key, 3)
        present = reading.present[:, None]
        clean = each_member(model.observe, cloud.members)
        noise = sampler.noise(model.noise_cov)(reading_key)
        perturbed = clean + (noise if sampler.paper else anomalies(noise))

        spread = jnp.where(present, anomalies(perturbed if sampler.paper else clean), 0)
        cross_cov = anomalies(cloud.members) @ spread.T / degrees
        innovation_cov = spread @ spread.T / degrees
        if sampler.paper:
            innovation_cov += _PAPER_RIDGE * jnp.eye(len(spread))
            gain, innovation = cross_cov @ jnp.linalg.pinv(innovation_cov, hermitian=True), None
        else:
            innovation_cov += reading.noise_cov
            miss = jnp.where(reading.present, reading.value - clean.mean(1), 0)
            gain, innovation = weighed(cross_cov, innovation_cov, miss)

        innovations = jnp.where(present, reading.value[:, None] - perturbed, 0)
        if temper is not None:
            deviation = jnp.sqrt(jnp.diag(sampler.floored(reading.noise_cov)))[:, None]
            innovations = deviation * temper(innovations / deviation)
        members = sampler.clipped(cloud.members + gain @ innovations)
        mean = members.mean(1)
        offsets = inflation * (members - mean[:, None])
        ahead = sampler.moved(mean[:, None] + offsets, transition, process_key, reading.dt)
        variance = (offsets**2).sum(1) / degrees
        found = Moments(
            mean, variance, clean.mean(1), jnp.diag(innovation_cov), ahead.mean(1), innovation
        )
        return Cloud(ahead, key), found

    return EquationFilter(model, sampler.start, advance)


def enkf(
    model: StateSpaceModel,
    members: int = 1000,
    inflation: float = 1.0,
    seed: int = 0,
    *,
    paper: bool = False,
) -> EquationFilter:
    """The ensemble Kalman filter.

    Three variants resist outliers, and take `threshold=5`, in deviations of the noise. Beyond it,
    `enkfi` ignores an innovation, `enkfs` shrinks it smoothly and `hubenkf` clips it.

    Args:
        model: The equations.
        members: The ensemble's size.
        inflation: Multiplies the anomalies after each analysis.
        seed: Fixes every random draw.
        paper: Follow Appendix A.1 to the letter, which ignores the model's start distribution.

    Returns:
        A filter with `init`, `step` and `filter`.

    Raises:
        ValueError: There are under two members, or `inflation` is not positive.

    Examples:
        >>> known = ffm.filters.enkf(ffm.systems.get("pendulum").model, members=100)
    """
    return _ensemble_filter(Sampler(model, members, seed, paper), inflation)


def _robust(rule: Callable[[Members, float], Members], doc: str) -> Callable[..., EquationFilter]:
    def build(
        model: StateSpaceModel,
        members: int = 1000,
        inflation: float = 1.0,
        seed: int = 0,
        *,
        threshold: float = 5.0,
        paper: bool = False,
    ) -> EquationFilter:
        require_positive(threshold=threshold)
        sampler = Sampler(model, members, seed, paper)
        return _ensemble_filter(sampler, inflation, lambda u: rule(u, threshold))

    build.__doc__ = f"{doc} `threshold` is in noise deviations; the rest is as in `enkf`."
    return build


enkfi = _robust(
    lambda u, c: u * ((u**2).mean(1, keepdims=True) <= c**2),
    "An EnKF that ignores a channel whose innovations are too large (Eq. 19).",
)
enkfs = _robust(
    lambda u, c: u / jnp.sqrt(1 + (u / c) ** 2),
    "An EnKF that shrinks large innovations smoothly (Eq. 20).",
)
hubenkf = _robust(lambda u, c: u.clip(-c, c), "An EnKF that clips its innovations (Eq. 21).")
