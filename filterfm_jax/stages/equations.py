"""Runs the learned equations beside the streaming model, and mixes their answers.

A channel's share starts at what validation found, and then follows the regression of its readings
on the two priors. So equations that stop fitting a stream lose their say in it. The first
share counts as `habit` of squared disagreement between the priors, in noise variances.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from filterfm_jax.filters.gaussian import Gaussian
from filterfm_jax.filters.learned_equations import Channels, Equations
from filterfm_jax.interface.arrays import Numbers, is_traced, namespace
from filterfm_jax.interface.estimate import BAND_DEVIATIONS
from filterfm_jax.interface.precision import default_settings
from filterfm_jax.stages.chunks import in_chunks
from filterfm_jax.stages.protocol import CORE_FIELDS, Answer, Rows, Stage, Start, State

_KEPT = 1 - 1 / 500


class _State(NamedTuple):
    """`period` is NaN until it is known, and `pushes` are the last inputs."""

    belief: Gaussian
    rows: Float[Array, ""]
    period: Float[Array, ""]
    pushes: Float[Array, "inputs"]
    evidence: Float[Array, "2 channels"]


def _blank(params: dict, period: Array) -> _State:
    pushes, evidence = jnp.zeros(len(params["input_scale"])), jnp.zeros((2, len(params["share"])))
    return _State(Equations(**params["equations"]).start(), jnp.zeros(()), period, pushes, evidence)


def _share(params: dict, evidence: Array, ours: Channels, theirs: Numbers) -> Channels:
    """`ours` and `theirs` are the two bands' widths. In a gap, ours may grow to say nothing."""
    found = (params["habit"] * params["share"] + evidence[0]) / (params["habit"] + evidence[1])
    reading = (2 * BAND_DEVIATIONS) ** 2 * params["equations"]["noise_var"]
    sure = (2 * jnp.maximum(theirs**2, reading) / ours.clip(1e-9) ** 2).clip(max=1)
    return (params["share"] > 0) * found.clip(0, 1) * sure


def _reach(share: Channels, ours: Channels, theirs: Numbers) -> Channels:
    """Of a mixture's band. Two errors are alike about as far as their sizes are."""
    alike = 0.1 + 0.8 * jnp.minimum(ours, theirs) / jnp.maximum(ours, theirs)
    ours, theirs = share * ours, (1 - share) * theirs
    return jnp.sqrt(ours**2 + theirs**2 + 2 * alike * ours * theirs + 1e-30)


def _step(
    params: dict, direction: int, state: _State, row: Rows, base: Answer
) -> tuple[_State, Answer]:
    """All in the equations' units, but for time."""
    equations, count = Equations(**params["equations"]), len(row.y)
    dt = jnp.where(state.rows > 0, row.dt, 0)
    period = jnp.where(jnp.isnan(state.period) & (dt > 0), dt, state.period)
    usual = jnp.nan_to_num(period, nan=1)
    unit = jnp.where(params["period"] > 0, params["period"], usual)
    now = jnp.where(jnp.isfinite(row.inputs), row.inputs, state.pushes)
    pushes = jnp.concatenate([now, state.pushes][::direction])
    dt = jnp.where(jnp.isnan(dt), usual, dt)
    prior = equations.predict(state.belief, direction * dt / unit, pushes)

    unread, base = jnp.isnan(base.value), base.mapped(jnp.nan_to_num)
    believed = base.accepted(row.y)
    hinted = jnp.nan_to_num(row.noise_std) ** 2
    noise_var = jnp.where(jnp.isnan(row.noise_std), equations.noise_var, hinted)
    belief = equations.update(prior, jnp.where(believed, row.y, jnp.nan), noise_var)[0]
    sound = jnp.isfinite(belief.cov).all() & jnp.isfinite(belief.mean).all()
    prior, belief = jax.tree.map(
        functools.partial(jnp.where, sound), (prior, belief), (equations.anywhere().start(),) * 2
    )

    assert base.prior is not None and base.prior_width is not None
    lead = (believed & (base.prior_width > 0)) * (prior.mean[:count] - base.prior)
    news = jnp.stack([jnp.nan_to_num(row.y) - base.prior, lead]) * lead / equations.noise_var
    evidence = _KEPT * state.evidence + jax.lax.stop_gradient(news.clip(-1e6, 1e6))
    before, after = (
        2 * BAND_DEVIATIONS * jnp.sqrt(jnp.diag(x.cov)[:count].clip(1e-18)) for x in (prior, belief)
    )
    early = _share(params, state.evidence, before, base.prior_width)
    share = _share(params, evidence, after, base.upper - base.lower)

    def mixed(theirs: Numbers, ours: Array, share: Channels = share) -> Array:
        return share * (ours[:count] - theirs) + theirs

    value, motion = mixed(base.value, belief.mean), equations.field(belief.mean, pushes)
    sides = base.value - base.lower, base.upper - base.value
    below, above = (_reach(share, after / 2, side) for side in sides)
    found = base._replace(
        value=value,
        lower=jnp.minimum(value - below, jnp.where(base.rejected > 0, base.lower, value)),
        upper=jnp.maximum(value + above, jnp.where(base.rejected > 0, base.upper, value)),
        rate=mixed(base.rate, direction * motion / unit),
        acceleration=mixed(
            base.acceleration, equations.jacobian(belief.mean, pushes) @ motion / unit**2
        ),
        rate_reach=jnp.asarray(base.rate_reach)
        * (below + above)
        / (base.upper - base.lower).clip(1e-30),
        prior=mixed(base.prior, prior.mean, early),
        prior_width=mixed(base.prior_width, before, early),
    )
    moved = _State(belief, jnp.ones(()), period, now, evidence)
    return moved, found.mapped(lambda x: jnp.where(unread, jnp.nan, x))


@jax.jit
@default_settings()
def _start(params: dict, period: Float[Numbers, "series"]) -> Float[Array, "series size"]:
    return jax.vmap(lambda x: ravel_pytree(_blank(params, x))[0])(jnp.float32(period))


@functools.partial(jax.jit, static_argnums=0)
@default_settings()
def _run(
    direction: int, params: dict, packed: Array, given: tuple[Rows, Array]
) -> tuple[Array, Array]:
    def step(state: _State, row: tuple[Rows, Array]) -> tuple[_State, Array]:
        state, found = _step(params, direction, state, row[0], Answer(*row[1]))
        return state, jnp.stack(jax.tree.leaves(found[: len(CORE_FIELDS)]))

    def one(series: tuple[Array, tuple[Rows, Array]]) -> tuple[Array, Array]:
        state = ravel_pytree(_blank(params, jnp.zeros(())))[1](series[0])
        state, found = jax.lax.scan(step, state, series[1])
        return ravel_pytree(state)[0], found

    return jax.lax.map(one, (packed, given))


_LEVELS = ("value", "lower", "upper", "prior")
_SIZES = ("rate", "acceleration", "prior_width", "rate_reach")


@dataclasses.dataclass(frozen=True, eq=False)
class Corrected:
    """`direction` is -1 for rows that run backwards in time, and may then begin anywhere."""

    inner: Stage
    learned: dict
    direction: int = 1

    @functools.cached_property
    def _params(self) -> dict:
        equations = Equations(**self.learned["equations"])
        return self.learned | {
            "equations": (equations if self.direction > 0 else equations.anywhere())._asdict()
        }

    def init(self, start: Start) -> State:
        if is_traced(self.learned, start.period):
            return self.inner.init(start) | {"equations": _start(self._params, start.period)}
        with jax.core.eval_context():
            blank = np.asarray(_start(self._params, np.float32(start.period)))
        return self.inner.init(start) | {"equations": blank}

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        state, base = self.inner.advance(state, rows)
        params, xp = self._params, namespace(self.learned, state["equations"], rows, base)
        (high, low), (push_high, push_low) = params["centre"], params["input_centre"]
        scale, given = params["scale"], base._asdict()
        scaled = rows._replace(
            y=(rows.y - given["tones"] - high - low) / scale,
            noise_std=rows.noise_std / scale,
            inputs=(rows.inputs - push_high - push_low) / params["input_scale"],
        )
        levels = {name: (given[name] - high - low) / scale for name in _LEVELS}
        sizes = {name: given[name] / scale for name in _SIZES}
        fields = xp.stack(base._replace(**levels, **sizes)[: len(CORE_FIELDS)], 2).astype(
            np.float32
        )
        scaled = Rows._make(x.astype(np.float32) for x in scaled)
        packed, found = in_chunks(
            functools.partial(_run, self.direction), params, state["equations"], (scaled, fields)
        )
        # Only the changes come back, so that a channel with no share keeps its precision.
        changes = dict(zip(CORE_FIELDS, xp.moveaxis(found - fields, 2, 0), strict=True))
        moved = {x: given[x] + xp.nan_to_num(changes[x]) * scale for x in _LEVELS + _SIZES}
        return state | {"equations": packed}, base._replace(**moved)
