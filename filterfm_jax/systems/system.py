"""A dynamical system with additive noise (Eq. 1), and its simulator."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from filterfm_jax.interface.contract import StateSpaceModel
from filterfm_jax.systems.integrate import VectorField, diffrax_step, plain_step

_DIVERGED_ABOVE = 1e6
_MAX_DRAWS = 20


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Run:
    """Simulated trajectories: the true states and what the sensors read."""

    states: Float[Array, "trajectories steps states"]
    observations: Float[Array, "trajectories steps channels"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class System:
    """An ordinary differential equation, sampled every `dt` and read through a noisy sensor.

    Attributes:
        name: What tables and errors call it.
        field: The state's time derivative.
        dt: Time between samples; also the integrator's step.
        process_var: Variance added to every state at each step, unscaled by `dt`.
        noise_var: Variance of the noise on every channel.
        initial_mean: Mean of the first state.
        initial_std: Standard deviation of the first state.
        observe: What the sensors would read without noise.
        invert: Undoes `observe` on NumPy arrays, for the methods that know no equations.
        method: "rk4" or "euler".
    """

    name: str
    field: VectorField
    dt: float
    process_var: float
    noise_var: float
    initial_mean: Float[np.ndarray, "states"]
    initial_std: float
    observe: Callable[[Float[Array, "states"]], Float[Array, "channels"]] = lambda x: x
    invert: Callable[[np.ndarray], np.ndarray] = lambda y: y
    method: str = "rk4"

    @functools.cached_property
    def model(self) -> StateSpaceModel:
        """The true equations and start distribution, for the filters that need them."""
        states = np.eye(len(self.initial_mean))
        channels = np.eye(len(jax.eval_shape(self.observe, self.initial_mean)))
        return StateSpaceModel(
            transition=lambda x: plain_step(self.field, x, self.dt, self.method),
            observe=self.observe,
            process_cov=self.process_var * states,
            noise_cov=self.noise_var * channels,
            initial_mean=self.initial_mean,
            initial_cov=self.initial_std**2 * states,
        )

    def simulate(self, key: PRNGKeyArray, num_trajectories: int = 20, num_steps: int = 200) -> Run:
        """Draws trajectories, and draws again any that diverges.

        Args:
            key: Fixes every random draw.
            num_trajectories: How many to draw.
            num_steps: How many rows each has.

        Returns:
            The true `states` and the noisy `observations`.

        Raises:
            ValueError: A count is under one.
            FloatingPointError: The system kept diverging.

        Examples:
            >>> ffm.systems.get("pendulum").simulate(jax.random.key(0), 2).states.shape
            (2, 200, 4)
        """
        if num_trajectories < 1 or num_steps < 1:
            raise ValueError(
                "num_trajectories and num_steps must be at least 1, "
                f"but are {num_trajectories} and {num_steps}."
            )
        run = _draw(self, key, num_trajectories, num_steps)
        for attempt in range(1, _MAX_DRAWS):
            # A fixed-step solver reports success on NaN, which this comparison rejects.
            sound = (jnp.abs(run.states) < _DIVERGED_ABOVE).all(axis=(1, 2), keepdims=True)
            if sound.all():
                return run
            again = _draw(
                self, jax.random.fold_in(key, 2**30 + attempt), num_trajectories, num_steps
            )
            run = jax.tree.map(functools.partial(jnp.where, sound), run, again)
        raise FloatingPointError(
            f"{self.name} kept diverging within {num_steps} steps, in {_MAX_DRAWS} draws."
        )


@functools.partial(jax.jit, static_argnums=(0, 2, 3))
def _draw(system: System, key: PRNGKeyArray, num_trajectories: int, num_steps: int) -> Run:
    def advance(x: Array, kick: Array) -> tuple[Array, Array]:
        moved = diffrax_step(system.field, x, system.dt, system.method)
        return moved + system.process_var**0.5 * kick, x

    def trajectory(key: PRNGKeyArray) -> Run:
        start_key, process_key, noise_key = jax.random.split(key, 3)
        size = len(system.initial_mean)
        start = system.initial_mean + system.initial_std * jax.random.normal(start_key, (size,))
        _, states = jax.lax.scan(advance, start, jax.random.normal(process_key, (num_steps, size)))
        clean = jax.vmap(system.observe)(states)
        return Run(
            states, clean + system.noise_var**0.5 * jax.random.normal(noise_key, clean.shape)
        )

    return jax.vmap(trajectory)(jax.random.split(key, num_trajectories))
