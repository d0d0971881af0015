"""Brings known inputs to units of their own first change, and withholds wild ones."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.core.arithmetic import averaged, difference, known, quotient, root, within

WILD_INPUT = 50.0  # In the input's deviations.
INPUT_PATIENCE = 3.0  # A wild value counts once it has stood for so many rows; a wilder one later.
LONGEST_WITHHELD = 100.0
EARLY_ROWS = 8.0
FALSE_FIRST_INPUT = 30.0  # An early change that is so many times too small shows a false start.
LARGEST_INPUT = 1e6
BASELINE_RATE = 0.02  # Channels and inputs lose the same slow part, which keeps their relation.
MOMENTS_SPAN = 512.0

PerInput = Float[Array, "inputs"]


class Inputs(NamedTuple):
    """`change` is since the row before. The next two are distances of the latest value."""

    last: PerInput
    last_residue: PerInput
    unit: PerInput
    rows: PerInput
    withheld: PerInput
    change: PerInput
    from_baseline: PerInput
    from_mean: PerInput
    variance: PerInput


def step(state: Inputs, value: PerInput, residue: PerInput) -> Inputs:
    """NaN holds the last value."""
    read, begun = jnp.isfinite(value), state.rows > 0
    now = known(value), known(residue)
    moved = (read & begun) * difference(now, (state.last, state.last_residue))
    slight = FALSE_FIRST_INPUT * jnp.abs(moved) < state.unit * root(state.variance)
    false_start = slight & (moved != 0) & (state.rows <= EARLY_ROWS)
    forgotten = "unit", "rows", "from_baseline", "from_mean", "variance"
    state = state._replace(**{name: ~false_start * getattr(state, name) for name in forgotten})
    unit = jnp.where(state.unit == 0, jnp.abs(moved), state.unit)
    change = quotient(moved, jnp.where(unit > 0, unit, 1))
    wildness = jnp.abs(change) / (WILD_INPUT * (1 + root(state.variance)))
    wild = wildness > 1
    withheld = jnp.where(wild, state.withheld + 1, ~read * state.withheld)
    taken = read & (~wild | (withheld >= wildness.clip(INPUT_PATIENCE, LONGEST_WITHHELD)))
    change = taken * within(change, LARGEST_INPUT)
    rows = jnp.minimum(state.rows + (taken | begun), MOMENTS_SPAN)
    offset = state.from_mean + change
    return Inputs(
        last=jnp.where(taken, now[0], state.last),
        last_residue=jnp.where(taken, now[1], state.last_residue),
        unit=unit,
        rows=rows,
        withheld=~taken * withheld,
        change=change,
        from_baseline=(1 - BASELINE_RATE) * state.from_baseline + change,
        from_mean=averaged(offset, 0, rows, MOMENTS_SPAN),
        variance=averaged(state.variance, offset**2, rows, MOMENTS_SPAN),
    )
