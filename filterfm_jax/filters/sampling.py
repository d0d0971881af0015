"""What the sampling filters share: a cloud of members, its noise, and Appendix A.1's settings."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, Float, PRNGKeyArray

from filterfm_jax.filters.base import Map, as_float
from filterfm_jax.interface.arrays import is_traced
from filterfm_jax.interface.contract import StateSpaceModel

Members = Float[Array, "size members"]
"""Members are the last axis, so that the equations vectorise across them."""

_PAPER_FLOOR = 1e-6
_PAPER_LIMIT = 100.0


class Cloud(NamedTuple):
    members: Members
    key: PRNGKeyArray


def each_member(function: Map, members: Members) -> Float[Array, "_ members"]:
    return jax.vmap(function, 1, 1)(members)


def anomalies(members: Members) -> Members:
    return members - members.mean(1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Draws and moves `count` members.

    With `paper`, they start from N(0, I), variances are floored at 1e-6, states are clipped to
    +-100, and every draw is independent.
    """

    model: StateSpaceModel
    count: int
    seed: int
    paper: bool

    def __post_init__(self) -> None:
        if self.count < 2:
            raise ValueError(f"A sampling filter needs at least 2 members, but has {self.count}.")

    def floored(self, cov: npt.ArrayLike) -> Array:
        cov = as_float(cov)
        return cov + jnp.diag(jnp.maximum(_PAPER_FLOOR - jnp.diag(cov), 0)) if self.paper else cov

    def clipped(self, members: Members) -> Members:
        return members.clip(-_PAPER_LIMIT, _PAPER_LIMIT) if self.paper else members

    def noise(self, cov: npt.ArrayLike) -> Callable[[PRNGKeyArray], Members]:
        """A function that draws from N(0, cov), which may be singular."""
        size = np.shape(cov)[0]
        diagonal = not is_traced(cov) and not np.any(np.asarray(cov) * (1 - np.eye(size)))
        # Random numbers are most of a large ensemble's cost; mirrored pairs halve it.
        mirrored = not self.paper and self.count >= 8 * size
        with jax.ensure_compile_time_eval():
            cov = self.floored(cov)
            if diagonal:
                root = jnp.sqrt(jnp.diag(cov))[:, None]
            else:
                strengths, directions = jnp.linalg.eigh(cov)
                root = directions * jnp.sqrt(jnp.maximum(strengths, 0))

        def draw(key: PRNGKeyArray) -> Members:
            white = jax.random.normal(
                key, (size, (self.count + 1) // 2 if mirrored else self.count)
            )
            noise = root * white if diagonal else root @ white
            return jnp.concatenate([noise, -noise], axis=1)[:, : self.count] if mirrored else noise

        return draw

    def start(self) -> Cloud:
        key, draw_key = jax.random.split(jax.random.key(self.seed))
        if self.paper:
            return Cloud(jax.random.normal(draw_key, (self.model.num_states, self.count)), key)
        noise = self.noise(self.model.initial_cov)(draw_key)
        return Cloud(as_float(self.model.initial_mean)[:, None] + anomalies(noise), key)

    def moved(
        self, members: Members, transition: Map, key: PRNGKeyArray, dt: Array | float
    ) -> Members:
        """Eq. 15."""
        kicks = dt**0.5 * self.noise(self.model.process_cov)(key)
        return self.clipped(each_member(transition, members) + kicks)


def require_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not is_traced(value) and not 0 < value < np.inf:
            raise ValueError(f"{name} must be positive, but is {value}.")
