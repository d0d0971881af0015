"""The caller's `steadiness`: a calmer level, which follows the estimate only as far as it must.

It is drawn to the estimate weakly while their gap is small beside the noise, and at once beyond
that. So its lag is bounded, in any unit and at any speed. It also moves with any clear rate.
"""

import jax.numpy as jnp

from filterfm_jax.core.arithmetic import quotient, within
from filterfm_jax.core.intake import PerChannel
from filterfm_jax.core.network import LONGEST_CARRY, Readout
from filterfm_jax.core.observation import Observation

RESTING_PULL = 0.1  # Per stride, at a steadiness of one half.
LEAST_PULL = 0.002
WIDEST_GAP = 5.0  # In the noise's deviations, at a steadiness of one.
CLEAR_RATE = 6.0  # In the half widths of the rate's band, likewise.


def step(
    level: PerChannel, found: Readout, seen: Observation, steadiness: PerChannel
) -> tuple[PerChannel, Readout]:
    share = steadiness * (1 + steadiness**2) / 2
    clear = within(quotient(found.rate, CLEAR_RATE * share * found.rate_reach + 1e-20), 1e3) ** 4
    moving = clear / (1 + clear)
    gap = found.level - level - moving * found.rate * jnp.minimum(seen.dt, LONGEST_CARRY)
    strain = within(gap / (WIDEST_GAP * share * found.noise), 1e3) ** 4
    pull = LEAST_PULL + RESTING_PULL * (1 / steadiness - 1) ** 2 + moving
    gap *= jnp.exp(-seen.dt * pull - strain * (1 - seen.standing))
    reach = jnp.hypot(found.reach, gap)
    return found.level - gap - seen.origin_step, found._replace(
        level=found.level - gap, reach=reach
    )
