"""The streaming preset's tokens: the experts' errors, in units of the running noise scale."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.network.experts import panel
from filterfm_jax.network.experts.panel import Evidence

_REACH = 100.0
"""No candidate lies further than this many scales from the blend, so no weight on it can hurt."""

Field = Float[Array, "steps lanes"]


class Tokens(NamedTuple):
    """What the network reads, and the candidates that its heads mix.

    Attributes:
        candidates: Each expert's prediction, then the reading, as offsets from the blend.
        prior_candidates: The same for the experts that use only the past, in `prior_scale`.
        velocities: The trend filters' and the field's rates, as offsets from the trends' blend.
        basis: Directions of about unit size, which the heads may add with weights of either sign.
        pace: The usual size of the rate, in `scale`, kept between 0.05 and 1.
        scale: The unit of `candidates` and `velocities`, in the gauge's unit.
    """

    features: Float[Array, "steps features lanes"]
    candidates: Float[Array, "steps candidates lanes"]
    prior_candidates: Float[Array, "steps temporal lanes"]
    velocities: Float[Array, "steps moving lanes"]
    basis: Float[Array, "steps basis lanes"]
    pace: Field
    scale: Field
    prior_scale: Field


def _squash(x: Array) -> Array:
    """Linear near zero and logarithmic beyond, up to a limit."""
    return jnp.sign(x) * jnp.log(1 + jnp.minimum(jnp.abs(x), 1e3))


def _log(x: Array) -> Array:
    return jnp.log(jnp.clip(x, 1e-5, 1e7))


def tokenise(evidence: Evidence, muted: tuple[str, ...] = ()) -> Tokens:
    """`evidence` has a leading axis of steps."""
    e = evidence
    audible = panel.audible(muted)
    experts = np.pad(audible, ((0, 3), (0, 0)), constant_values=1) * e.experts

    noise = jnp.sqrt(e.variance)
    widening = jnp.sqrt(jnp.where(e.fresh, 1, jnp.maximum(e.growth, 1)))
    scale, prior_scale = noise * widening, jnp.sqrt(e.prior_variance * e.growth)
    reading = (e.innovation - e.shift) / scale
    offsets = jnp.concatenate([experts / scale[:, None], reading[:, None]], axis=1)
    offsets = jnp.where((e.shift == 0)[:, None], offsets, 0)
    velocities = (e.velocities - e.rate[:, None]) / scale[:, None]
    # Good experts differ by a few percent, so scores are magnified around the best temporal one.
    best = e.scores[:, :, : panel.TEMPORAL].min(2, keepdims=True) + 1e-3
    ranking = _squash(8 * ((e.scores + 1e-3) / best - 1)) * audible / 2

    hinted = jnp.isfinite(e.hint) & (e.unit > 0)
    hint = jnp.where(hinted, e.hint / (e.unit * noise), 1)
    spread = jnp.sqrt(e.spread + e.variance)
    speed = jnp.sqrt(e.motion + 1e-4 * e.variance)
    in_field = e.field_variances > 0
    scalars = [
        jnp.clip(reading, -4, 4),
        jnp.minimum(reading**2, 16) / 4,
        e.present,
        e.fresh,
        e.repeat,
        e.unit > 0,
        2 * e.repeats,
        1 - e.trust,
        e.shift != 0,
        _squash(e.commotion),
        hinted,
        jnp.clip(2 * _log(hint), -5, 4),
        _squash(_log(e.growth) * 2),
        _squash(e.dt - 1),
        _squash(e.gap) / 2,
        jnp.log(1 + jnp.minimum(e.taken, 400)) / 2 - 2,
        3 / (e.taken + 2),
        _log(e.variances[:, 0] / e.variance),
        jnp.clip(_log(e.variances[:, 2] / e.variance), -3, 3),
        _log(e.variance / e.prior_variance).clip(-1, 1) * 4,
        _log(spread / noise) / 2,
        jnp.clip(e.from_mean / spread, -5, 5),
        _squash(e.from_mean / noise) / 2,
        _squash(4 * e.rate / scale),
        _squash(10 * e.rate / spread),
        _squash(e.skew),
        _log(speed / noise) / 2 + 1,
        jnp.clip(e.rate / speed, -4, 4),
        in_field[:, 0],
    ]
    blocks: list[Array] = [
        jnp.stack([x.astype(jnp.float32) for x in scalars], axis=1),
        _squash(2 * offsets),
        ranking.reshape(len(ranking), -1, ranking.shape[-1]) - 0.5,
        _log(best[:, :, 0]) * 2,
        _squash(8 * velocities[:, ::2]),
        in_field * (_log(e.field_variances / e.variance[:, None]) + 1.5),
        e.reflections * audible[panel.FAMILIES["lattice"]],
    ]
    basis = [
        offsets[:, : panel.SCORED] * jax.lax.rsqrt(e.scores[:, 1] + 0.1),
        offsets[:, panel.SCORED :],
        3 * velocities[:, ::2],
        jnp.stack([e.from_mean / spread, e.rate / speed], axis=1),
    ]
    return Tokens(
        features=jnp.concatenate(blocks, axis=1),
        candidates=jnp.clip(offsets, -_REACH, _REACH),
        prior_candidates=jnp.clip(
            experts[:, : panel.TEMPORAL] / prior_scale[:, None], -_REACH, _REACH
        ),
        velocities=jnp.clip(velocities, -_REACH, _REACH),
        basis=jnp.concatenate(basis, axis=1).clip(-4, 4),
        pace=jnp.clip(speed / scale, 0.05, 1),
        scale=scale,
        prior_scale=prior_scale,
    )
