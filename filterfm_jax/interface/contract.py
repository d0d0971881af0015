"""What every filter shares: its init/step protocol, and the scan that drives it."""

import dataclasses
from collections.abc import Callable
from typing import Protocol, TypeVar, runtime_checkable

import jax
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, ArrayLike, Float, PyTree

from filterfm_jax.interface.estimate import Estimate

Params = dict[str, PyTree]
"""A network's weights, nested by the names of its modules."""


State = TypeVar("State")
Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class StateSpaceModel:
    """Known equations (Eq. 1): x' = transition(x) + process noise, y = observe(x) + noise.

    Attributes:
        transition: `f(x)`, or `f(x, u)` when the filter is given inputs.
        observe: `h(x)`.
        process_cov: Covariance of the noise added to the state at each step.
        noise_cov: Covariance of the noise on each reading.
        initial_mean: Mean of the first state, before the first reading.
        initial_cov: Covariance of the first state.
    """

    transition: Callable[..., Float[Array, "states"]]
    observe: Callable[[Float[Array, "states"]], Float[Array, "channels"]]
    process_cov: Float[ArrayLike, "states states"]
    noise_cov: Float[ArrayLike, "channels channels"]
    initial_mean: Float[ArrayLike, "states"]
    initial_cov: Float[ArrayLike, "states states"]

    def __post_init__(self) -> None:
        mean = np.shape(self.initial_mean)
        if len(mean) != 1:
            raise ValueError(f"initial_mean must have shape [states], but has shape {mean}.")
        reading = jax.eval_shape(self.observe, jax.ShapeDtypeStruct(mean, np.float32)).shape
        if len(reading) != 1:
            raise ValueError(f"observe must return shape [channels], but returns {reading}.")
        for name, size in (("process_cov", mean), ("initial_cov", mean), ("noise_cov", reading)):
            cov = getattr(self, name)
            if np.shape(cov) != size * 2:
                raise ValueError(f"{name} must have shape {size * 2}, but has {np.shape(cov)}.")
            if not isinstance(cov, jax.core.Tracer) and not _is_covariance(np.asarray(cov, float)):
                raise ValueError(f"{name} must be finite, symmetric and positive semi-definite.")

    @property
    def num_states(self) -> int:
        return np.shape(self.initial_mean)[0]

    @property
    def num_channels(self) -> int:
        return np.shape(self.noise_cov)[0]


def _is_covariance(cov: Float[np.ndarray, "size size"]) -> bool:
    slack = 1e-5 * np.abs(cov).max()
    return bool(
        np.isfinite(cov).all()
        and np.abs(cov - cov.T).max() <= slack
        and np.linalg.eigvalsh(cov)[0] >= -slack
    )


@runtime_checkable
class Filter(Protocol):
    """A causal estimator with explicit state. `filter` equals `init`, then `step` on each row."""

    def init(self, num_channels: int) -> PyTree: ...

    def step(self, state: PyTree, y: npt.ArrayLike) -> tuple[PyTree, Estimate]: ...

    def filter(self, y: npt.ArrayLike) -> Estimate: ...


def scan_steps(
    step: Callable[..., tuple[State, Result]], state: State, *rows: PyTree, remat: bool = False
) -> tuple[State, Result]:
    """Runs `step(state, *row)` down the leading axis of `rows`.

    With `remat`, a gradient keeps only each step's state, and computes the rest again.
    """
    step = jax.checkpoint(step, prevent_cse=False) if remat else step
    return jax.lax.scan(lambda carried, row: step(carried, *row), state, rows)
