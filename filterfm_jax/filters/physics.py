"""The caller's equations, completed by what was fitted, as one row of an extended Kalman filter.

The state is the caller's and, where that helps, a hidden rate for each of its entries.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from filterfm_jax.filters import gaussian, watch
from filterfm_jax.filters.gaussian import Gaussian, Innovation, Matrix, Vector, linearised
from filterfm_jax.filters.watch import OUTLIER, Watch
from filterfm_jax.interface.arrays import Numbers

_LOST, _FORGETTING = 0.4, 0.1  # The running share of outliers at which the track is lost.
_FURTHEST = 3.0  # In deviations of the record. Learned terms see no more.
_PAUSE = 4.0  # A silence of so many times `longest` leaves the estimate untested.
_BELIEF = (OUTLIER**2 - 1) / 2 - np.log(OUTLIER)  # With it, a believed miss costs as an outlier.


@dataclasses.dataclass(frozen=True)
class Functions:
    """`transition(x, u, dt, params)` and `observe(x, params)`. `angles` are channels that wrap.

    They run in both precisions. An inner `jit` keeps a NumPy constant in the first that it saw.
    """

    transition: Callable | None
    observe: Callable | None
    angles: tuple[int, ...] = ()

    @jax.disable_jit()
    def moved(self, x: Array, u: Array, dt: Array, params: PyTree) -> Array:
        if self.transition is None:
            return x
        return jnp.asarray(self.transition(x, u if len(u) else None, dt, params), x.dtype)

    @jax.disable_jit()
    def sensed(self, x: Array, params: PyTree) -> Array:
        return (
            x
            if self.observe is None
            else jnp.atleast_1d(jnp.asarray(self.observe(x, params), x.dtype))
        )

    def wrapped(self, miss: Array) -> Array:
        wraps = np.isin(np.arange(miss.shape[-1]), self.angles)
        return miss - wraps * 2 * np.pi * jnp.round(miss / (2 * np.pi)) if self.angles else miss


class Learned(NamedTuple):
    """Variances are per unit of time where they add up. `rate_var` is empty with no hidden rates.

    Attributes:
        slip_var: The variance that is added for each squared change of an entry.
        rate_time: The time in which a hidden rate fades.
        linear: What the equations leave out, from one, the state and the inputs, each measured
            from its `centre` in its `spread`. It moves the state or, with no transition, its rates.
        search_var: What is added when the track is lost.
        period: The usual interval. Learned terms act for at most `longest` at a time.
    """

    noise_var: Float[Numbers, "channels"]
    process_var: Float[Numbers, "states"]
    slip_var: Float[Numbers, "states"]
    rate_var: Float[Numbers, "rates"]
    rate_time: Float[Numbers, "rates"]
    linear: Float[Numbers, "states terms"]
    centre: Float[Numbers, "_"]
    spread: Float[Numbers, "_"]
    start_mean: Float[Numbers, "states"]
    start_var: Float[Numbers, "states"]
    search_var: Float[Numbers, "states"]
    period: Float[Numbers, ""]
    longest: Float[Numbers, ""]


class Track(NamedTuple):
    """`astray` is the running share of outliers, and negative before the first row."""

    mean: Vector
    cov: Matrix
    inputs: Vector
    astray: Float[Array, ""]
    watch: Float[Array, "fields channels"]


class Row(NamedTuple):
    """As in `Rows`. A row that `opens` a run starts from the learned start."""

    y: Float[Numbers, "*steps channels"]
    dt: Float[Numbers, "*steps"]
    noise_std: Float[Numbers, "*steps channels"]
    inputs: Float[Numbers, "*steps inputs"]
    opens: Bool[Numbers, "*steps"]


class Step(NamedTuple):
    """`link` is the covariance of the last posterior with this prior, and `doubt` the variance of
    the `expected` reading without its noise. `rejected` is as in `Answer`.
    """

    prior: Gaussian
    posterior: Gaussian
    link: Array
    innovation: Innovation
    expected: Array
    doubt: Array
    noise_var: Array
    surprise: Array
    rejected: Array
    inputs: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Tracker:
    """While `fitting`, a wrong estimate is given up only at a start or after a pause.

    Elsewhere it must show in the likelihood.
    """

    functions: Functions
    learned: Learned
    params: PyTree
    keep_outliers: bool = False
    fitting: bool = False

    @property
    def _states(self) -> int:
        return len(self.learned.start_mean)

    def blank(self) -> Track:
        own = self.learned
        mean, variances = (
            jnp.pad(own.start_mean, (0, len(own.rate_var))),
            jnp.append(own.start_var, own.rate_var),
        )
        return Track(
            mean,
            jnp.diag(variances),
            jnp.asarray(own.centre[len(mean) :]),
            -jnp.ones((), mean.dtype),
            jnp.zeros((len(Watch._fields), len(own.noise_var)), mean.dtype),
        )

    def advanced(self, state: Array, u: Array, dt: Array) -> Array:
        own, (x, rates) = self.learned, jnp.split(state, [self._states])
        terms = ((jnp.append(state, u) - own.centre) / own.spread).clip(-_FURTHEST, _FURTHEST)
        push = jnp.minimum(dt, own.longest) * (
            own.linear[:, 0] + (own.linear[:, 1:] * terms).sum(1)
        )
        moved = self.functions.moved(x, u, dt, self.params)
        if not len(rates):
            return moved + push
        span, later = (
            -own.rate_time * jnp.expm1(-dt / own.rate_time),
            rates * jnp.exp(-dt / own.rate_time),
        )
        if self.functions.transition is None:
            return jnp.append(moved + span * (rates + push / 2), later + push)
        return jnp.append(moved + span * rates + push, later)

    def _process_cov(self, change: Array, dt: Array) -> Array:
        own = self.learned
        plain = dt * own.process_var + own.slip_var * change**2
        if not len(own.rate_var):
            return jnp.diag(plain)
        fresh, span = (
            -own.rate_var * jnp.expm1(-2 * dt / own.rate_time),
            -own.rate_time * jnp.expm1(-dt / own.rate_time),
        )
        shared, level = (
            jnp.diag(fresh * span / 2),
            plain + fresh * span * jnp.maximum(span / 3, dt / 3),
        )
        return jnp.block([[jnp.diag(level), shared], [shared, jnp.diag(fresh)]])

    def sensed(self, belief: Gaussian) -> tuple[Array, Array, Array]:
        """The expected reading, its slope, and the variance that the slope leaves out.

        They are averaged a deviation to either side, so that a flat spot cannot blind the filter.
        """
        x, extra = belief.mean[: self._states], ((0, 0), (0, len(belief.mean) - self._states))
        if self.functions.observe is None:
            return x, jnp.pad(jnp.eye(len(x), dtype=x.dtype), extra), 0 * x
        reach = jnp.sqrt(jnp.diag(belief.cov)[: len(x)] + 1e-30)
        points = x + jnp.stack([reach, -reach])
        slopes, values = jax.vmap(
            lambda z: linearised(lambda z: self.functions.sensed(z, self.params), z)
        )(points)
        expected = values[0] + self.functions.wrapped(values[1] - values[0]) / 2
        return (
            expected,
            jnp.pad(slopes.mean(0), extra),
            (((slopes[0] - slopes[1]) * reach) ** 2).sum(1) / 8,
        )

    def step(self, track: Track, row: Row, forced: Array | bool = False) -> tuple[Track, Step]:
        """Where `forced`, an outlier is believed."""
        own, blank, opens = self.learned, self.blank(), row.opens | (track.astray < 0)
        u = jnp.where(
            jnp.isfinite(row.inputs), row.inputs, jnp.where(opens, blank.inputs, track.inputs)
        )
        dt = jnp.where(jnp.isnan(row.dt), own.period, row.dt).clip(0)
        flow, mean = linearised(lambda state: self.advanced(state, u, dt), track.mean)
        process_cov = self._process_cov((mean - track.mean)[: self._states], dt)
        prior, lost = gaussian.predicted(track.cov, mean, flow, process_cov), track.astray > _LOST
        search = jnp.diag(scale := jnp.append(own.search_var, own.rate_var))
        anew = opens | ~(jnp.isfinite(prior.mean).all() & jnp.isfinite(prior.cov).all())
        cov = jnp.where(anew, blank.cov + ~opens * search, prior.cov + lost * search)
        prior = Gaussian(jnp.where(anew, blank.mean, prior.mean), cov)

        expected, slope, bent = self.sensed(prior)
        present = jnp.isfinite(row.y) & jnp.isfinite(expected + bent)
        miss = self.functions.wrapped(jnp.where(present, jnp.nan_to_num(row.y) - expected, 0))
        noise_var = jnp.where(
            jnp.isnan(row.noise_std),
            own.noise_var,
            jnp.nan_to_num(row.noise_std) ** 2 + 1e-12 * own.noise_var,
        )
        doubt = (gaussian.product(slope, prior.cov) * slope).sum(1) + bent
        surprise = miss / jnp.sqrt(jnp.where(present, doubt + noise_var, 1))

        seen = Watch(*track.watch)
        seen = seen._replace(silence=seen.silence + dt)
        seen = seen.restarted(jnp.logical_or(anew, seen.silence > _PAUSE * own.longest))
        if self.fitting:
            believed = (seen.heard == 0) & (jnp.abs(surprise) > OUTLIER)
            seen = seen._replace(
                heard=jnp.maximum(seen.heard, present), silence=~present.any() * seen.silence
            )
        else:
            alike, forced = watch.likeness(slope, scale), present & (forced | self.keep_outliers)
            seen, believed = watch.judged(
                seen, surprise, present, doubt < 9 * noise_var, alike, forced
            )
        # The last move is in doubt too: over a long pause, equations may well overshoot.
        most, moved = jnp.square(_FURTHEST * own.spread[: len(mean)]), prior.mean - track.mean
        wrong = jnp.sqrt(jnp.maximum(miss**2, 4 * (doubt + noise_var)))
        wrong = jnp.where(believed, wrong, present * jnp.sqrt(seen.slack * noise_var))
        room = watch.room(slope, scale, most, wrong, present)
        room += jnp.diag(jnp.where(believed.any() & ~anew, moved, 0) ** 2)
        prior = Gaussian(prior.mean, prior.cov + jax.lax.stop_gradient(room))

        doubted = ~believed & (not self.keep_outliers)
        excess = ~believed * jnp.maximum((miss / OUTLIER) ** 2 - doubt - noise_var, 0)
        widened = noise_var + bent + doubted * excess
        posterior, innovation = gaussian.updated(prior, miss, slope, jnp.diag(widened), present)
        innovation = innovation._replace(
            log_deviation=innovation.log_deviation + believed * _BELIEF
        )

        astray = jnp.where(opens, _LOST - _FORGETTING / 2, jnp.where(lost, _LOST / 2, track.astray))
        share = (excess > 0).sum() / present.sum().clip(1)
        astray += present.any() * _FORGETTING * (share - astray)
        link = jnp.where(anew, 0, gaussian.product(track.cov, flow.T))
        rejected = doubted * (1 - (OUTLIER / jnp.abs(surprise).clip(OUTLIER)) ** 2)
        readings = expected, doubt, noise_var, jnp.where(present, surprise, jnp.nan), rejected
        kept = (x.astype(track.astray.dtype) for x in (astray, jnp.stack(seen)))
        return Track(*posterior, u, *kept), Step(prior, posterior, link, innovation, *readings, u)

    def run(self, track: Track, rows: Row) -> tuple[Track, Step]:
        return jax.lax.scan(self.step, track, rows)

    def run_in_hindsight(self, track: Track, rows: Row) -> tuple[Track, Step]:
        """Outliers that led up to one that was believed are believed from the first."""

        def earlier(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            surprise, rejected = row
            side = jnp.sign(surprise) * (jnp.abs(surprise) > OUTLIER)
            side *= (rejected == 0) | (side == later)
            return jnp.where(jnp.isnan(surprise), later, side), jnp.abs(side) > 0

        first = self.run(track, rows)[1]
        given = first.surprise, first.rejected
        forced = jax.lax.scan(earlier, jnp.zeros_like(given[0][0]), given, reverse=True)[1]
        return jax.lax.scan(lambda track, x: self.step(track, *x), track, (rows, forced))

    def smoothed(self, steps: Step) -> Gaussian:
        priors, links = jax.tree.map(lambda x: jnp.roll(x, -1, 0), (steps.prior, steps.link))
        return gaussian.smoothed(steps.posterior, priors, links)

    def rate(self, belief: Gaussian, u: Array) -> tuple[Array, Array]:
        """Over the next period, with its variance."""
        period, count = jnp.asarray(self.learned.period), self._states
        slope, rate = linearised(
            lambda z: (self.advanced(z, u, period) - z)[:count] / period, belief.mean
        )
        return rate, (gaussian.product(slope, belief.cov) * slope).sum(1)
