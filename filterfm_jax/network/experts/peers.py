"""Each channel predicted from the others at the same instant, at a cost linear in their number.

A frequent-directions sketch (Liberty, 2013) holds the leading directions of the channels' running
correlation. It is refreshed once per patch, and starts from the data rather than from a random
basis, so the order of the channels cannot matter.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

MEMORY = 512
"""Steps over which correlations are forgotten."""
_RANK = 10


class Sketch(NamedTuple):
    """Each channel brings `parts` numbers; its first is the one that is predicted."""

    rows: Float[Array, "rank parts lanes"]
    pending: Float[Array, "patch parts lanes"]
    energy: Float[Array, "parts lanes"]
    directions: Float[Array, "rank parts lanes"]
    agreement: Float[Array, "lanes"]
    power: Float[Array, "lanes"]


def init(lanes: int, channels: int, parts: int, patch: int) -> Sketch:
    rows = jnp.zeros((min(_RANK, parts * channels), parts, lanes), jnp.float32)
    pending = jnp.zeros((patch, parts, lanes), jnp.float32)
    return Sketch(rows, pending, rows[0], rows, rows[0, 0], rows[0, 0])


def _inverse_norm(energy: Array) -> Array:
    return jnp.where(energy > 1e-30, energy**-0.5, 0.0)


def observe(
    sketch: Sketch,
    vector: Float[Array, "parts lanes"],
    learn: Bool[Array, "lanes"],
    slot: Int[Array, ""],
    channels: int,
) -> tuple[Sketch, Float[Array, "lanes"]]:
    """Records `vector`, and predicts each lane's first part from everything but itself."""
    scaled = vector * _inverse_norm(sketch.energy)
    own = sketch.directions[:, 0]
    factors = (sketch.directions * scaled).sum(1).reshape(len(own), -1, channels).sum(2)
    leverage = (own**2).sum(0)
    through_all = (own * jnp.repeat(factors, channels, axis=1)).sum(0)
    left_out = (through_all - leverage * scaled[0]) / jnp.maximum(1 - leverage, 1e-4)
    guess = left_out * jnp.sqrt(sketch.energy[0])
    # A running slope undoes the ridge's shrinkage, and silences peers that only add noise.
    doubt = 1e-3 * sketch.energy[0] + 1e-30
    slope = jnp.clip((sketch.agreement + doubt) / (sketch.power + doubt), 0, 1.5)
    keep = 1 - learn / 128
    recorded = sketch._replace(
        pending=sketch.pending.at[slot].set(vector),
        agreement=keep * sketch.agreement + learn * guess * vector[0],
        power=keep * sketch.power + learn * guess**2,
    )
    return recorded, slope * guess


def refresh(sketch: Sketch, steps: Int[Array, ""], channels: int) -> Sketch:
    """Folds the finished patch in, `steps` rows into the stream."""
    rank, parts, lanes = sketch.rows.shape
    keep = 1 - len(sketch.pending) / MEMORY
    energy = keep * sketch.energy + (sketch.pending**2).sum(0)
    inverse_norm = _inverse_norm(energy)

    def by_series(x: Array) -> Float[Array, "series rows parts*channels"]:
        x = x.reshape(len(x), parts, -1, channels).transpose(2, 0, 1, 3)
        return x.reshape(*x.shape[:2], -1)

    def by_lane(x: Array) -> Float[Array, "rank parts lanes"]:
        return x.reshape(-1, rank, parts, channels).transpose(1, 2, 0, 3).reshape(-1, parts, lanes)

    stack = jnp.concatenate([keep**0.5 * sketch.rows, sketch.pending]) * inverse_norm
    strengths, rows = _principal_rows(by_series(stack))
    cut = strengths[:, -rank - 1, None] if strengths.shape[1] > rank else 0.0
    strengths, rows = strengths[:, -rank:], rows[:, -rank:]
    rows *= jnp.sqrt((strengths - cut) / (strengths + 1e-9))[..., None]
    strengths -= cut

    active = jnp.maximum(by_series(inverse_norm[None] > 0).sum(2), 1)
    unexplained = jnp.maximum(1 - strengths.sum(1, keepdims=True) / active, 0)
    ridge = unexplained + (1 + 0.25 * active) / jnp.minimum(steps, MEMORY)
    return sketch._replace(
        rows=by_lane(rows) * jnp.sqrt(energy),
        energy=energy,
        directions=by_lane(rows / jnp.sqrt(strengths + ridge)[..., None]),
    )


def _principal_rows(stack: Float[Array, "series rows columns"]) -> tuple[Array, Array]:
    """Squared singular values, ascending, and the right singular vectors scaled by their roots."""
    wide = stack.shape[2] > stack.shape[1]
    side = stack if wide else stack.mT
    strengths, vectors = jnp.linalg.eigh(jnp.matmul(side, side.mT, precision="highest"))
    strengths = jnp.maximum(strengths, 0)
    if wide:
        return strengths, jnp.matmul(vectors.mT, stack, precision="highest")
    return strengths, vectors.mT * jnp.sqrt(strengths)[..., None]
