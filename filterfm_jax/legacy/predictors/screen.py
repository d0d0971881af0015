"""Keeps a logger's marks for "no value", and other wild numbers, out of the known inputs.

A value far outside an input's range is withheld for a row. While it repeats exactly, it is withheld
for longer, the further out it lies.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool

from filterfm_jax.legacy.constants import MOST_COUNTED, WILD_INPUT
from filterfm_jax.legacy.predictors.arithmetic import apart, chosen, known
from filterfm_jax.legacy.predictors.inputs import PerInput


class ScreenState(NamedTuple):
    """The range so far lies `below` and `above` the `last` value that was passed.

    `waited` counts the rows that were withheld since, up to the `latest` value.
    """

    last: PerInput
    last_residue: PerInput
    below: PerInput
    above: PerInput
    passed: PerInput
    latest: PerInput
    latest_residue: PerInput
    waited: PerInput


def init(inputs: int, signals: int) -> ScreenState:
    return ScreenState(*jnp.zeros((len(ScreenState._fields), inputs, signals), jnp.float32))


def step(
    state: ScreenState, values: PerInput, residues: PerInput
) -> tuple[ScreenState, tuple[PerInput, PerInput], Bool[Array, "inputs signals"]]:
    """NaN repeats the latest value. Gives NaN for those withheld, and where the first was wrong."""
    given, latest = jnp.isfinite(values), (state.latest, state.latest_residue)
    read, now = given | (state.passed > 0), chosen(given, (known(values), known(residues)), latest)
    again = jnp.abs(apart(now, latest))
    change = (state.passed > 0) * apart(now, (state.last, state.last_residue))
    size, span = jnp.abs(change), state.below + state.above
    repeats = (again == 0) & (span > 0) & (size > WILD_INPUT[1] * span * state.waited)
    withheld = read & (size > WILD_INPUT[0] * span) & ((state.waited == 0) | repeats)
    passes = read & ~withheld
    anew = passes & (state.passed == 1) & (state.waited > 0)
    anew &= size > WILD_INPUT[2] * again
    kept, zero = ~anew * change, jnp.zeros_like(change)
    below, above = (state.below + kept).clip(0), (state.above - kept).clip(0)
    moved = ScreenState(*now, below, above, jnp.minimum(state.passed + 1, 2), *now, zero)
    waiting = state._replace(
        latest=now[0], latest_residue=now[1], waited=jnp.minimum(state.waited + 1, MOST_COUNTED)
    )
    state = chosen(passes, moved, chosen(withheld, waiting, state))
    return state, (jnp.where(passes, now[0], jnp.nan), now[1]), anew
