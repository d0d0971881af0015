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

from filterfm_jax.arrays import Numbers, is_traced, namespace
from filterfm_jax.constants import BAND_DEVIATIONS
from filterfm_jax.model.adapted.equations import Belief, Channels, Equations
from filterfm_jax.model.backends.protocol import Answer, Rows
from filterfm_jax.model.engines.protocol import Packed, default_settings

_CHUNK = 64
_KEPT = 1 - 1 / 500


class _State(NamedTuple):
    """`period` is NaN until it is known, and `pushes` are the last inputs."""

    belief: Belief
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
        prior=mixed(base.prior, prior.mean, early),
        prior_width=mixed(base.prior_width, before, early),
    )
    moved = _State(belief, jnp.ones(()), period, now, evidence)
    return moved, found.mapped(lambda x: jnp.where(unread, jnp.nan, x))


@jax.jit
@default_settings()
def _start(params: dict, period: Float[Numbers, ""]) -> Packed:
    return ravel_pytree(_blank(params, jnp.asarray(period)))[0]


@functools.partial(jax.jit, static_argnums=1)
@default_settings()
def _run(
    params: dict, direction: int, packed: Packed, rows: Rows, base: Array, count: Array
) -> tuple[Packed, Array]:
    """Rows from `count` on are padding."""

    def step(state: _State, given: tuple[Array, Rows, Array]) -> tuple[_State, Array]:
        index, row, fields = given

        def take() -> tuple[_State, Array]:
            moved, found = _step(params, direction, state, row, Answer(*fields))
            return moved, jnp.array(found)

        return jax.lax.cond(index < count, take, lambda: (state, fields))

    state = ravel_pytree(_blank(params, jnp.zeros(())))[1](packed)
    state, found = jax.lax.scan(step, state, (jnp.arange(len(base)), rows, base))
    return ravel_pytree(state)[0], found


_LEVELS = ("value", "lower", "upper", "prior")
_SIZES = ("rate", "acceleration", "prior_width")


@dataclasses.dataclass(frozen=True, eq=False)
class Correction:
    """`direction` is -1 for rows that run backwards in time."""

    params: dict
    direction: int = 1

    def backward(self) -> "Correction":
        equations = Equations(**self.params["equations"]).anywhere()
        return Correction({**self.params, "equations": equations._asdict()}, -1)

    @functools.cached_property
    def size(self) -> int:
        return _start.eval_shape(self.params, np.float32(1)).size

    def start(self, period: Float[Numbers, ""]) -> Numbers:
        period = period.astype(np.float32)
        if is_traced(self.params, period):
            return _start(self.params, period)
        with jax.core.eval_context():
            return np.asarray(_start(self.params, period))

    @functools.cached_property
    def _on_device(self) -> dict:
        with jax.core.eval_context():
            return jax.device_put(self.params)

    def advance(self, packed: Numbers, rows: Rows, base: Answer) -> tuple[Numbers, Answer]:
        """One series, with no axis for it."""
        params, xp = self.params, namespace(self.params, packed, rows, base)
        (high, low), (push_high, push_low) = params["centre"], params["input_centre"]
        scale, steps = params["scale"], len(rows.y)
        scaled = rows._replace(
            y=(rows.y - high - low) / scale,
            noise_std=rows.noise_std / scale,
            inputs=(rows.inputs - push_high - push_low) / params["input_scale"],
        )
        given = base._asdict()
        levels = {name: (given[name] - high - low) / scale for name in _LEVELS}
        sizes = {name: given[name] / scale for name in _SIZES}
        fields = xp.stack(base._replace(**levels, **sizes), axis=1).astype(np.float32)
        scaled = Rows._make(x.astype(np.float32) for x in scaled)
        if xp is np:
            packed, found = self._in_chunks(packed, scaled, fields)
        else:
            packed, found = _run(params, self.direction, packed, scaled, fields, np.int32(steps))
        # Only the changes come back, so that a channel with no share keeps its precision.
        changes = dict(zip(Answer._fields, (found - fields).swapaxes(0, 1), strict=True))
        moved = {x: given[x] + xp.nan_to_num(changes[x]) * scale for x in _LEVELS + _SIZES}
        return packed, base._replace(**moved)

    @jax.core.eval_context()
    def _in_chunks(self, packed: Numbers, rows: Rows, fields: Numbers) -> tuple[Numbers, Numbers]:
        """So that a new length compiles nothing."""
        length, parts = 1 if len(fields) == 1 else _CHUNK, []

        def chunk(x: Numbers, first: int) -> np.ndarray:
            return np.resize(x[first : first + length], (length, *x.shape[1:]))

        for first in range(0, len(fields), length):
            given = Rows._make(chunk(x, first) for x in rows), chunk(fields, first)
            count = np.int32(len(fields) - first)
            packed, found = _run(self._on_device, self.direction, packed, *given, count)
            parts.append(np.asarray(found)[:count])
        return np.asarray(packed), np.concatenate(parts)
