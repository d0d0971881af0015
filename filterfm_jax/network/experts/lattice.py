"""Running least-squares autoregression, as an a-priori lattice with error feedback.

The lattice costs O(order) per step where plain recursive least squares costs O(order^2), gives
every lower order for free, and has no covariance matrix to lose its definiteness in float32.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

COUNT = 3
_ORDER = 32
_FORGET = 0.998
_RIDGE = 12.0
_BEFORE = np.tri(_ORDER, k=-1, dtype=np.float32)

Stages = Float[Array, "order lanes"]


class Lattice(NamedTuple):
    backward_error: Stages
    forward_gain: Stages
    backward_gain: Stages
    forward_energy: Stages
    backward_energy: Stages


def init(lanes: int) -> Lattice:
    return Lattice(*jnp.zeros((5, _ORDER, lanes), jnp.float32))


def predict(lattice: Lattice, variance: Float[Array, "lanes"]) -> Float[Array, "3 lanes"]:
    """The next value at orders 3 and 10, and at full order with weak stages shrunk away."""
    terms = lattice.forward_gain * lattice.backward_error
    significance = (lattice.forward_gain**2 * lattice.backward_energy / variance) ** 2
    shrunk = terms * (1 - 4 / (4 + significance))
    return jnp.stack([terms[:3].sum(0), terms[:10].sum(0), shrunk.sum(0)])


def update(
    lattice: Lattice,
    value: Float[Array, "lanes"],
    variance: Float[Array, "lanes"],
    learn: Bool[Array, "lanes"],
) -> Lattice:
    """Shifts `value` in. Gains adapt only where `learn`, so a filled gap teaches nothing."""
    old, ridge = lattice.backward_error, _RIDGE * variance
    terms = lattice.forward_gain * old
    leverage = jnp.minimum(old**2 / (_FORGET * lattice.backward_energy + ridge), 1e12)
    forward = value - jnp.matmul(_BEFORE, terms, precision="highest")
    weight = learn / (1 + jnp.matmul(_BEFORE, leverage, precision="highest"))
    backward = old - lattice.backward_gain * forward
    forget = jnp.where(learn, _FORGET, 1.0)
    forward_energy = forget * lattice.forward_energy + weight * forward**2
    backward_energy = forget * lattice.backward_energy + weight * old**2
    forward_step = weight * old * (forward - terms) / (backward_energy + ridge)
    backward_step = weight * forward * backward / (forward_energy + ridge)
    return Lattice(
        backward_error=jnp.concatenate([value[None], backward[:-1]]),
        # A stationary signal's reflection coefficients lie in [-1, 1].
        forward_gain=jnp.clip(lattice.forward_gain + forward_step, -1.2, 1.2),
        backward_gain=jnp.clip(lattice.backward_gain + backward_step, -1.2, 1.2),
        forward_energy=forward_energy,
        backward_energy=backward_energy,
    )
