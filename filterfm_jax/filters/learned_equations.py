"""Learned equations of motion, and the extended Kalman filter that follows them.

Time counts periods, and each channel is measured from its centre in its own scale. The state is
the channels and, in equations of the second order, their rates after them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.filters import gaussian
from filterfm_jax.filters.gaussian import Gaussian
from filterfm_jax.interface.arrays import Numbers

_WIDEST = 25.0  # The largest variance.
_UNEXPLAINED = 4.5  # In deviations. A believed reading this far off is a jump of the state.
_LEAST_NOISE = 1e-7

State = Float[Array, "states"]
Channels = Float[Array, "channels"]
Pushes = Float[Array, "pushes"]
"""The inputs of this row, and then those of the last."""


class Equations(NamedTuple):
    """A channel's highest derivative is a few monomials, plus a network that may have no units.

    Attributes:
        factors: For each monomial, three places in (1, state, pushes), stored as floats.
        reach: How far from zero the field takes each of those; beyond it, it stays the same.
        process_var: Per period. `slip_var` adds to it in proportion to the field's square.
        start_mean: The state at a stream's first row, with the variances `start_var`.
        longest_step: The rest of a longer interval only adds variance.
    """

    factors: Float[Numbers, "channels terms 3"]
    coefficients: Float[Numbers, "channels terms"]
    inner: Float[Numbers, "units variables"]
    outer: Float[Numbers, "channels units"]
    reach: Float[Numbers, "variables"]
    process_var: Float[Numbers, "states"]
    slip_var: Float[Numbers, "states"]
    noise_var: Float[Numbers, "channels"]
    start_mean: Float[Numbers, "states"]
    start_var: Float[Numbers, "states"]
    longest_step: Float[Numbers, ""]

    def _variables(self, state: State, pushes: Pushes) -> tuple[Array, Array]:
        """Also each monomial's factors."""
        variables = jnp.concatenate([jnp.ones(1), state, pushes]).clip(-self.reach, self.reach)
        return variables, variables[self.factors.astype(jnp.int32)]

    def field(self, state: State, pushes: Pushes) -> State:
        variables, factors = self._variables(state, pushes)
        highest = (self.coefficients * factors[..., 0] * factors[..., 1] * factors[..., 2]).sum(1)
        highest += self.outer @ jnp.tanh(self.inner @ variables)
        return jnp.concatenate([state[len(highest) :], highest])

    def jacobian(self, state: State, pushes: Pushes) -> Float[Array, "states states"]:
        """By hand, since differentiating `field` would cost a pass for each state."""
        (variables, factors), size = self._variables(state, pushes), len(state)
        slopes = self.coefficients[..., None] * jnp.roll(factors, 1, 2) * jnp.roll(factors, 2, 2)
        found = (self.outer * (1 - jnp.tanh(self.inner @ variables) ** 2)) @ self.inner
        own = jnp.arange(len(found))[:, None, None]
        found = found.at[own, self.factors.astype(jnp.int32)].add(slopes)
        found *= jnp.abs(variables) < self.reach
        chain = jnp.eye(size - len(found), size, len(found))
        return jnp.concatenate([chain, found[:, 1 : 1 + size]])

    def start(self) -> Gaussian:
        return Gaussian(jnp.asarray(self.start_mean), jnp.diag(self.start_var))

    def anywhere(self) -> "Equations":
        """These, for a stream that may begin at any state."""
        reach = self.reach[1 : 1 + len(self.start_mean)]
        return self._replace(start_mean=0 * self.start_mean, start_var=reach**2 / 2)

    def predict(self, belief: Gaussian, dt: Float[Array, ""], pushes: Pushes) -> Gaussian:
        """One Runge-Kutta step. `dt` is negative backwards in time."""
        (mean, cov), step = belief, dt.clip(-self.longest_step, self.longest_step)
        first = self.field(mean, pushes)
        second = self.field(mean + step / 2 * first, pushes)
        third = self.field(middle := mean + step / 2 * second, pushes)
        fourth = self.field(mean + step * third, pushes)
        mean = mean + step / 6 * (first + 2 * second + 2 * third + fourth)
        slope = step * jax.lax.stop_gradient(self.jacobian(middle, pushes))
        transition = jnp.eye(len(mean)) + slope + slope @ slope / 2
        added = jnp.abs(dt) * (self.process_var + self.slip_var * jax.lax.stop_gradient(third) ** 2)
        added += jnp.minimum(jax.lax.stop_gradient((dt - step) * third) ** 2, _WIDEST)
        cov = gaussian.predicted(cov, mean, transition, jnp.diag(added)).cov
        shrink = jax.lax.stop_gradient(jnp.sqrt(_WIDEST / jnp.diag(cov).clip(_WIDEST)))
        reach = 2 * self.reach[1 : 1 + len(mean)]
        return Gaussian(mean.clip(-reach, reach), cov * shrink * shrink[:, None])

    def update(self, belief: Gaussian, y: Channels, noise_var: Numbers) -> tuple[Gaussian, Array]:
        """Also gives the readings' negative log likelihood, less a constant. NaN is no reading."""
        (mean, cov), read, count = belief, jnp.isfinite(y), len(y)
        miss = read * (jnp.nan_to_num(y) - mean[:count])
        noise_var = jnp.where(read, noise_var + _LEAST_NOISE, 1)
        expected = jnp.diag(cov)[:count] + noise_var
        jump = jax.lax.stop_gradient(jnp.maximum(miss**2 - _UNEXPLAINED**2 * expected, 0))
        cov += jnp.diag(jnp.pad(jump, (0, len(mean) - count)))
        slope = jnp.eye(count, len(mean))
        belief, found = gaussian.updated(
            Gaussian(mean, cov), miss, slope, jnp.diag(noise_var), read
        )
        return belief, found.cost
