"""A fixed bank of level, velocity and acceleration Kalman filters, for unit reading noise."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

_BANDWIDTHS = {
    1: (0.004, 0.02, 0.1, 0.4),
    2: (0.01, 0.03, 0.08, 0.2, 0.5),
    3: (0.04, 0.1, 0.22, 0.5, 1.2),
}
_ORDER = np.array([[order] for order, widths in _BANDWIDTHS.items() for _ in widths])
_WIDTH = np.array([[width] for widths in _BANDWIDTHS.values() for width in widths], np.float32)
# Past this many periods without a reading a filter stops extrapolating and only grows unsure.
_HORIZON = 2 + 3 / _WIDTH
# Keeps the covariance positive in float32 when a long gap has correlated its entries.
_SHORT_OF_ONE = 1 - 1e-5

COUNT = len(_WIDTH)
BASELINE = 1
"""The slow level filter that other experts subtract to centre the signal."""
MOVING = slice(len(_BANDWIDTHS[1]), None)
"""The filters that have a velocity."""

Bank = Float[Array, "filters lanes"]


class Trends(NamedTuple):
    """Level, velocity and acceleration, and the upper triangle of their covariance."""

    level: Bank
    velocity: Bank
    acceleration: Bank
    ll: Bank
    lv: Bank
    la: Bank
    vv: Bank
    va: Bank
    aa: Bank


def init(lanes: int) -> Trends:
    """The bank just after a first reading of zero."""
    zero = jnp.zeros((COUNT, lanes), jnp.float32)
    vv, aa = (_ORDER > 1) * (0.1 + _WIDTH**2), (_ORDER > 2) * (1e-3 + _WIDTH**4)
    return Trends(zero, zero, zero, zero + 1, zero, zero, zero + vv, zero, zero + aa)


def predict(bank: Trends, dt: Float[Array, "lanes"], gap: Float[Array, "lanes"]) -> Trends:
    """Advances by `dt` periods, starting `gap` periods after the last reading."""
    t = jnp.clip(_HORIZON - gap, 0, dt)
    h = t * t / 2
    q1, q2, q3 = ((order == _ORDER) * _WIDTH ** (2 * order) for order in (1, 2, 3))
    row_l = bank.ll + t * bank.lv + h * bank.la
    row_v = bank.lv + t * bank.vv + h * bank.va
    row_a = bank.la + t * bank.va + h * bank.aa
    va = bank.va + t * bank.aa
    drift = q1 * t + q2 * t**3 / 3 + q3 * t**5 / 20 + _WIDTH**2 * (dt - t)
    return Trends(
        level=bank.level + t * bank.velocity + h * bank.acceleration,
        velocity=bank.velocity + t * bank.acceleration,
        acceleration=bank.acceleration,
        ll=row_l + t * row_v + h * row_a + drift,
        lv=row_v + t * row_a + q2 * h + q3 * t**4 / 8,
        la=row_a + q3 * t**3 / 6,
        vv=bank.vv + t * (bank.va + va) + q2 * t + q3 * t**3 / 3,
        va=va + q3 * h,
        aa=bank.aa + q3 * t,
    )


def update(
    bank: Trends,
    reading: Float[Array, "lanes"],
    variance: Float[Array, "lanes"],
    taken: Bool[Array, "lanes"],
) -> Trends:
    """The Kalman update, in the lanes where a reading is `taken`."""
    precision = taken / (bank.ll + variance)
    pull = precision * (reading - bank.level)
    left = jnp.where(taken, variance * precision, 1)
    shrink = _SHORT_OF_ONE * precision
    return Trends(
        level=bank.level + bank.ll * pull,
        velocity=bank.velocity + bank.lv * pull,
        acceleration=bank.acceleration + bank.la * pull,
        ll=bank.ll * left,
        lv=bank.lv * left,
        la=bank.la * left,
        vv=bank.vv - shrink * bank.lv**2,
        va=bank.va - shrink * bank.lv * bank.la,
        aa=bank.aa - shrink * bank.la**2,
    )
