"""An extended Kalman filter on a state and the coefficients of its quadratic vector field."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.legacy.constants import WIDEST_PRIOR
from filterfm_jax.store.settings import added

PerChannel = Float[Array, "series channels"]


class Belief(NamedTuple):
    """The standardised state, the coefficients, and their covariance in two blocks."""

    state: PerChannel
    weights: Float[Array, "series weights"]
    state_cov: Float[Array, "series channels channels+weights"]
    weight_cov: Float[Array, "series weights weights"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class JointKalman:
    """States are in their own deviations, and the vector field is in each one's usual speed.

    Attributes:
        constant_std: The prior deviation of an equation's constant term. The next four are those
            of its own state, another state, a square and a product of two states.
        range_variance: The variance of a state about which nothing is known.
        forcing: The deviation of the process noise, in usual speeds.
        roughness: More process noise, as a share of the readings' variance.
        drift: The coefficients' random walk per row, in prior deviations.
        furthest: States are kept within this, so that a quadratic cannot run away.
        longest_step: The most periods that one step integrates. Beyond it only the doubt grows.
        steepest: The limit on each entry of a step's Jacobian, less the identity.
        relevance: How far a replay's prior variances move towards what was learned, for the terms
            up to the linear ones and for the quadratic ones. Most systems use few of their terms,
            and this finds which (automatic relevance determination).
        caution: The process noise grows by this times the mean variance of an equation's
            coefficients, for what the linearisation misses while they are unknown.
    """

    constant_std: float = 0.6
    own_std: float = 0.7
    other_std: float = 1.1
    square_std: float = 0.27
    product_std: float = 0.6
    range_variance: float = 4.0
    forcing: float = 0.08
    roughness: float = 0.048
    drift: float = 0.004
    furthest: float = 8.0
    longest_step: float = 4.0
    steepest: float = 0.8
    relevance: tuple[float, float] = added((0.0, 0.0))
    caution: float = added(0.0)

    def _prior_variances(self, channels: int) -> Float[np.ndarray, "weights"]:
        first, second = np.triu_indices(channels)
        linear = np.where(np.eye(channels), self.own_std, self.other_std)
        quadratic = np.where(first == second, self.square_std, self.product_std)
        rows = [[self.constant_std, *row, *quadratic] for row in linear]
        return np.ravel(rows).astype(np.float32) ** 2

    def prior(self, series: int, channels: int) -> Belief:
        variances = self._prior_variances(channels)
        state_cov = self.range_variance * np.eye(channels, channels + len(variances))
        blocks = np.zeros(channels), 0 * variances, state_cov, np.diag(variances)
        parts = (jnp.asarray(x, jnp.float32) for x in blocks)
        return Belief(*(jnp.broadcast_to(x, (series, *x.shape)) for x in parts))

    def informed_prior(self, learned: Belief) -> Belief:
        """One step of expectation-maximisation on the coefficients' prior variances."""
        series, channels = learned.state.shape
        usual = self._prior_variances(channels)
        linear = np.arange(len(usual)) % (len(usual) // channels) <= channels
        found = learned.weights**2 + _diagonal(learned.weight_cov)
        found = jnp.where(jnp.isfinite(found), found, usual).clip(0, WIDEST_PRIOR * usual)
        variances = usual + np.where(linear, self.relevance[0], self.relevance[1]).astype(
            np.float32
        ) * (found - usual)
        weight_cov = variances[..., None] * np.eye(len(usual), dtype=np.float32)
        return self.prior(series, channels)._replace(weight_cov=weight_cov)

    def bounded(self, state: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return state.clip(-self.furthest, self.furthest)

    def predict(
        self, belief: Belief, pace: PerChannel, noise: PerChannel, dt: Float[Array, "series"]
    ) -> Belief:
        """One step of the midpoint rule. `pace` is the usual speed, and `noise` a variance."""
        state, weights, state_cov, weight_cov = belief
        series, channels = state.shape
        eye = jnp.asarray(np.eye(channels), jnp.float32)
        covered = jnp.minimum(dt, self.longest_step)[:, None]
        middle = self.bounded(state + covered * pace * direction(weights, state) / 2)
        heading, along = jax.linearize(functools.partial(direction, weights), middle)
        axes = jnp.broadcast_to(eye[:, None], (channels, *state.shape))
        slope = jax.vmap(along, out_axes=2)(axes) * (covered * pace)[..., None]
        slope = slope.clip(-self.steepest, self.steepest)
        half, terms = eye + slope / 2, _terms(middle)
        by_state, by_weights = eye + _product(half, slope), half * (covered * pace)[:, None]

        def through_terms(rows: Array) -> Array:
            rows = rows.reshape(series, channels, terms.shape[1], -1)
            return _product(by_weights, (rows * terms[:, None, :, None]).sum(2))

        own, cross = state_cov[..., :channels], state_cov[..., channels:]
        own = _product(by_state, own) + through_terms(cross.mT)
        cross = _product(by_state, cross) + through_terms(weight_cov)
        own = _product(by_state, own.mT) + through_terms(cross.mT)
        extra = covered * ((self.forcing * pace) ** 2 + self.roughness * noise)
        if self.caution:
            extra *= 1 + self.caution * _diagonal(weight_cov).reshape(series, channels, -1).mean(2)
        extra += jnp.minimum((dt[:, None] - covered) * pace, self.range_variance**0.5) ** 2
        own = (own + own.mT) / 2 + eye * extra[:, None]
        # Through a long gap the doubt stops growing, at about the channel's whole range.
        cap = jax.lax.rsqrt(jnp.maximum((own * eye).sum(2) / self.range_variance, 1))
        return Belief(
            state=self.bounded(state + covered * pace * heading),
            weights=weights,
            state_cov=jnp.concatenate([own * cap[:, None], cross], axis=2) * cap[..., None],
            weight_cov=weight_cov + np.diag(self.drift**2 * self._prior_variances(channels)),
        )

    def update(self, belief: Belief, reading: PerChannel, noise: PerChannel) -> Belief:
        """The Kalman update, one channel after another. NaN is no reading."""
        channels = reading.shape[1]
        mean = jnp.concatenate([belief.state, belief.weights], axis=1)
        state_cov, roots = belief.state_cov, []
        for index in range(channels):
            row, taken = state_cov[:, index], jnp.isfinite(reading[:, index])
            scale = taken * jax.lax.rsqrt(jnp.maximum(row[:, index], 0) + noise[:, index])
            root = row * scale[:, None]
            miss = scale * jnp.where(taken, reading[:, index] - mean[:, index], 0)
            mean += root * miss[:, None]
            state_cov -= root[:, :channels, None] * root[:, None]
            roots.append(root[:, channels:])
        learned = jnp.stack(roots, axis=1)
        weight_cov = belief.weight_cov - _product(learned.mT, learned)
        return Belief(mean[:, :channels], mean[:, channels:], state_cov, weight_cov)


def direction(weights: Float[Array, "series weights"], state: PerChannel) -> PerChannel:
    """The vector field at `state`."""
    return (weights.reshape(*state.shape, -1) * _terms(state)[:, None]).sum(2)


def _diagonal(cov: Float[Array, "series size size"]) -> Float[Array, "series size"]:
    return jnp.diagonal(cov, axis1=1, axis2=2)


def _terms(state: PerChannel) -> Float[Array, "series terms"]:
    columns = jnp.unstack(state, axis=1)
    products = [a * b for index, a in enumerate(columns) for b in columns[index:]]
    return jnp.stack([jnp.ones_like(columns[0]), *columns, *products], axis=1)


def _product(
    a: Float[Array, "series rows inner"], b: Float[Array, "series inner columns"]
) -> Float[Array, "series rows columns"]:
    """A batched matrix product over a short axis, as one fused sum."""
    terms = (a[:, :, index, None] * b[:, None, index] for index in range(a.shape[2]))
    return functools.reduce(jnp.add, terms)
