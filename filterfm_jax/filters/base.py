"""The predict-and-update recursion (Eq. 2) that every filter with equations shares."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy.typing as npt
from jaxtyping import Array, Bool, Float, PyTree

from filterfm_jax import arrays
from filterfm_jax.constants import BAND_DEVIATIONS
from filterfm_jax.contract import StateSpaceModel, scan_steps
from filterfm_jax.estimate import Estimate

Vector = Float[Array, "_"]
Matrix = Float[Array, "_ _"]
Map = Callable[[Vector], Vector]


class Observation(NamedTuple):
    """One row. Absent channels read zero, with unit noise that is independent of the rest."""

    value: Float[Array, "channels"]
    present: Bool[Array, "channels"]
    noise_cov: Float[Array, "channels channels"]


class Moments(NamedTuple):
    """What a step found: the posterior, the reading that the prior expected, the next prior."""

    mean: Vector
    variance: Vector
    expected: Vector
    expected_variance: Vector
    next_mean: Vector


@dataclasses.dataclass(frozen=True, eq=False)
class EquationFilter:
    """The state is the prior for the coming reading. An input at step t moves t to t + 1.

    `value` is the posterior mean, the band is a Gaussian's of the same variance, and `rate` is the
    change that the equations predict over the next step.
    """

    model: StateSpaceModel
    start: Callable[[], PyTree]
    advance: Callable[[PyTree, Observation, Map], tuple[PyTree, Moments]]

    def init(self, num_channels: int | None = None) -> PyTree:
        if num_channels not in (None, self.model.num_channels):
            raise ValueError(
                f"The model observes {self.model.num_channels} channels, not {num_channels}."
            )
        return self.start()

    def step(
        self, state: PyTree, y: npt.ArrayLike, inputs: npt.ArrayLike | None = None
    ) -> tuple[PyTree, Estimate]:
        return self._step(state, arrays.as_row(y, self.model.num_channels), inputs)

    def filter(self, y: npt.ArrayLike, *, inputs: npt.ArrayLike | None = None) -> Estimate:
        """`y` is [T], [T, M] or [B, T, M]. `inputs` starts with T, or with [B, T] for a batch."""
        batch, shape = arrays.as_batch(y)
        self.init(batch.shape[2])
        if inputs is not None:
            inputs, leading = jnp.asarray(inputs), shape[:2] if len(shape) == 3 else shape[:1]
            if inputs.shape[: len(leading)] != leading:
                raise ValueError(f"inputs must start with shape {leading}, but has {inputs.shape}.")
            inputs = inputs if len(shape) == 3 else inputs[None]
        return self._filter(batch, inputs, shape)

    @functools.cached_property
    def _filter(self) -> Callable[..., Estimate]:
        def one(series: tuple[Array, Array | None]) -> Estimate:
            return scan_steps(self._step, self.start(), *series)[1]

        def each(y: Array, inputs: Array | None, shape: tuple[int, ...]) -> Estimate:
            # One series at a time: a batch of ensembles would only fall out of the cache.
            found = jax.lax.map(one, (y, inputs))
            return jax.tree.map(lambda x: arrays.like_input(x, shape), found)

        return jax.jit(each, static_argnums=2)

    @functools.cached_property
    def _step(self) -> Callable[..., tuple[PyTree, Estimate]]:
        model = self.model

        def step(state: PyTree, y: Vector, inputs: Array | None) -> tuple[PyTree, Estimate]:
            def transition(x: Vector) -> Vector:
                moved = model.transition(x) if inputs is None else model.transition(x, inputs)
                if jnp.shape(moved) != x.shape:
                    raise ValueError(
                        f"transition must return shape {x.shape}, but returns {jnp.shape(moved)}."
                    )
                return moved

            present = jnp.isfinite(y)
            noise_cov = jnp.where(
                present & present[:, None], as_float(model.noise_cov), jnp.eye(len(y))
            )
            reading = Observation(jnp.where(present, y, 0), present, noise_cov)
            with jax.default_matmul_precision("highest"):
                state, found = self.advance(state, reading, transition)
            reach = BAND_DEVIATIONS * jnp.sqrt(found.variance)
            surprise = (y - found.expected) / jnp.sqrt(found.expected_variance)
            return state, Estimate(
                value=found.mean,
                lower=found.mean - reach,
                upper=found.mean + reach,
                rate=found.next_mean - found.mean,
                surprise=jnp.where(present, surprise, jnp.nan),
            )

        return jax.jit(step)


def kalman_gain(cross_cov: Matrix, innovation_cov: Matrix) -> Matrix:
    factor = jax.scipy.linalg.cho_factor(innovation_cov, lower=True)
    return jax.scipy.linalg.cho_solve(factor, cross_cov.T).T


def as_float(x: npt.ArrayLike) -> Array:
    return jnp.asarray(x, float)
