"""The predict-and-update recursion (Eq. 2) that every filter with equations shares."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, Bool, Float, PyTree

from filterfm_jax.filters import gaussian
from filterfm_jax.filters.gaussian import Innovation, Vector
from filterfm_jax.interface import arrays
from filterfm_jax.interface.contract import StateSpaceModel, scan_steps
from filterfm_jax.interface.estimate import BAND_DEVIATIONS, Estimate, of_levels

Map = Callable[[Vector], Vector]


class Observation(NamedTuple):
    """One row. Absent channels read zero, with unit noise that is independent of the rest.

    `dt` is the time until the next.
    """

    value: Float[Array, "channels"]
    present: Bool[Array, "channels"]
    noise_cov: Float[Array, "channels channels"]
    dt: Float[Array, ""] | float = 1.0


class Moments(NamedTuple):
    """What a step found: the posterior, the reading that the prior expected, the next prior.

    Some filters add the readings' likelihood, and the `links` that `gaussian.smoothed` takes.
    """

    mean: Vector
    variance: Vector
    expected: Vector
    expected_variance: Vector
    next_mean: Vector
    innovation: Innovation | None = None
    links: tuple | None = None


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
        """Makes the state before the first reading.

        Args:
            num_channels: If given, it is checked against the equations.

        Returns:
            The state, for `step`.

        Raises:
            ValueError: The equations observe another number of channels.

        Examples:
            >>> known = ffm.filters.ekf(ffm.systems.get("pendulum").model)
            >>> state = known.init()
        """
        if num_channels not in (None, self.model.num_channels):
            raise ValueError(
                f"The model observes {self.model.num_channels} channels, not {num_channels}."
            )
        return self.start()

    def step(
        self,
        state: PyTree,
        y: npt.ArrayLike,
        inputs: npt.ArrayLike | None = None,
        dt: npt.ArrayLike | None = None,
    ) -> tuple[PyTree, Estimate]:
        """Takes in one row.

        Args:
            state: What `init` or the last step returned.
            y: One reading for each channel, with NaN for none.
            inputs: What the transition is given, on its way to the next row.
            dt: The time until the next row.

        Returns:
            The next state, and the estimate at this row.

        Raises:
            ValueError: The row, or what the transition returns, has the wrong shape.

        Examples:
            >>> known = ffm.filters.ekf(ffm.systems.get("pendulum").model)
            >>> state, now = known.step(known.init(), [2.3, 0.0, -0.2, 0.0])
        """
        state, (estimate, _) = self._step(
            state, arrays.as_row(y, self.model.num_channels), inputs, dt
        )
        return state, estimate

    def filter(
        self,
        y: npt.ArrayLike,
        *,
        times: npt.ArrayLike | None = None,
        inputs: npt.ArrayLike | None = None,
    ) -> Estimate:
        """Estimates the state at every row, from that row and the ones before it.

        Args:
            y: Readings of shape [T], [T, M] or [B, T, M], with NaN for none.
            times: When each row was read, as [T] or [B, T]. The transition then also gets `dt=`,
                and the process noise is per unit of time.
            inputs: What the transition is given. Its shape starts with T, or with [B, T].

        Returns:
            An estimate with a column for each state.

        Raises:
            ValueError: A shape is wrong, or `times` runs backwards.

        Examples:
            >>> known = ffm.filters.ekf(ffm.systems.get("pendulum").model)
            >>> known.filter(np.zeros((10, 4))).value.shape
            (10, 4)
        """
        return self._over(y, times, inputs, "filter")

    def smooth(
        self,
        y: npt.ArrayLike,
        *,
        times: npt.ArrayLike | None = None,
        inputs: npt.ArrayLike | None = None,
    ) -> Estimate:
        """Estimates the state at every row from the whole record.

        Args:
            y: Readings. These and the other arguments are as in `filter`.

        Returns:
            An estimate with a column for each state.

        Raises:
            ValueError: The filter is neither `ekf` nor `ukf`, or a shape is wrong.

        Examples:
            >>> known = ffm.filters.ekf(ffm.systems.get("pendulum").model)
            >>> known.smooth(np.zeros((10, 4))).value.shape
            (10, 4)
        """
        return self._over(y, times, inputs, "smooth")

    def log_likelihood(
        self,
        y: npt.ArrayLike,
        *,
        times: npt.ArrayLike | None = None,
        inputs: npt.ArrayLike | None = None,
    ) -> Array:
        """Says how well the equations explain the readings, as the filter approximates it.

        Args:
            y: Readings. These and the other arguments are as in `filter`.

        Returns:
            The log likelihood of each series.

        Raises:
            ValueError: The filter has no likelihood, or a shape is wrong.

        Examples:
            >>> known = ffm.filters.ekf(ffm.systems.get("pendulum").model)
            >>> known.log_likelihood(np.zeros((10, 4))).shape
            ()
        """
        return self._over(y, times, inputs, "log_likelihood")

    def _over(
        self, y: npt.ArrayLike, times: npt.ArrayLike | None, inputs: npt.ArrayLike | None, call: str
    ) -> PyTree:
        batch, shape = arrays.as_batch(y)
        self.init(batch.shape[2])
        if inputs is not None:
            inputs, leading = jnp.asarray(inputs), shape[:2] if len(shape) == 3 else shape[:1]
            if inputs.shape[: len(leading)] != leading:
                raise ValueError(f"inputs must start with shape {leading}, but has {inputs.shape}.")
            inputs = inputs if len(shape) == 3 else inputs[None]
        return self._run(
            batch,
            inputs,
            None if times is None else _intervals(times, *batch.shape[:2]),
            shape,
            call,
        )

    @functools.cached_property
    def _run(self) -> Callable[..., PyTree]:
        def one(call: str, series: tuple[Array, Array | None, Array | None]) -> PyTree:
            estimate, found = scan_steps(self._step, self.start(), *series)[1]
            if call == "filter":
                return estimate
            if (needed := found.links if call == "smooth" else found.innovation) is None:
                raise ValueError(f"This filter has no {call}; only ekf and ukf do.")
            if call == "log_likelihood" and found.innovation:
                return found.innovation.log_likelihood(jnp.isfinite(series[0])).sum()
            with jax.default_matmul_precision("highest"):
                mean, cov = gaussian.smoothed(*needed)
            reach, dt = BAND_DEVIATIONS * jnp.sqrt(jnp.diagonal(cov, 0, 1, 2).clip(0)), series[2]
            rate = jnp.diff(mean, axis=0, append=found.next_mean[-1:]) / (
                1 if dt is None else dt[:, None]
            )
            return of_levels(mean, mean - reach, mean + reach, rate, estimate.surprise)

        def each(
            y: Array, inputs: Array | None, dt: Array | None, shape: tuple[int, ...], call: str
        ) -> PyTree:
            # One series at a time: a batch of ensembles would only fall out of the cache.
            found = jax.lax.map(functools.partial(one, call), (y, inputs, dt))
            if call == "log_likelihood":
                return found if len(shape) == 3 else found[0]
            return jax.tree.map(lambda x: arrays.like_input(x, shape), found)

        return jax.jit(each, static_argnums=(3, 4))

    @functools.cached_property
    def _step(self) -> Callable[..., tuple[PyTree, tuple[Estimate, Moments]]]:
        model = self.model

        def step(
            state: PyTree, y: Vector, inputs: Array | None, dt: Array | None
        ) -> tuple[PyTree, tuple[Estimate, Moments]]:
            def transition(x: Vector) -> Vector:
                moved = model.transition(
                    x, *[inputs] * (inputs is not None), **({} if dt is None else {"dt": dt})
                )
                if jnp.shape(moved) != x.shape:
                    raise ValueError(
                        f"transition must return shape {x.shape}, but returns {jnp.shape(moved)}."
                    )
                return moved

            present, interval = jnp.isfinite(y), 1.0 if dt is None else dt
            noise_cov = jnp.where(
                present & present[:, None], as_float(model.noise_cov), jnp.eye(len(y))
            )
            reading = Observation(jnp.where(present, y, 0), present, noise_cov, interval)
            with jax.default_matmul_precision("highest"):
                state, found = self.advance(state, reading, transition)
            mean, reach = found.mean, BAND_DEVIATIONS * jnp.sqrt(found.variance)
            surprise = jnp.where(
                present, (y - found.expected) / jnp.sqrt(found.expected_variance), jnp.nan
            )
            rate = (found.next_mean - mean) / interval
            return state, (of_levels(mean, mean - reach, mean + reach, rate, surprise), found)

        return jax.jit(step)


def _intervals(times: npt.ArrayLike, series: int, steps: int) -> arrays.Numbers:
    """Until the next row. The last row's is that before it."""
    clock = arrays.as_floats(times, "times")
    if clock.shape not in ((steps,), (series, steps)):
        raise ValueError(f"times must have shape ({steps},), one per row, but has {clock.shape}.")
    xp = arrays.namespace(clock)
    gaps = xp.diff(xp.broadcast_to(clock, (series, steps)), axis=1)
    if xp is np and not (gaps >= 0).all():
        raise ValueError(
            f"times goes backwards, or is not finite, at row {np.argwhere(~(gaps >= 0))[0, 1] + 1}."
        )
    return xp.hstack([gaps, gaps[:, -1:] if steps > 1 else xp.ones((series, 1))])


def as_float(x: npt.ArrayLike) -> Array:
    return jnp.asarray(x, float)
