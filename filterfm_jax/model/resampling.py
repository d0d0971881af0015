"""Estimates at chosen times, between and beyond the rows."""

import sys

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from filterfm_jax.interface.arrays import Numbers, is_traced
from filterfm_jax.interface.traits import Traits
from filterfm_jax.model import stream
from filterfm_jax.model.stream import StreamState
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.protocol import Answer, Rows

Times = Float[Numbers, "steps"]
Grid = Float[Numbers, "points"]


def filtered(
    weights: Weights, state: StreamState, rows: Rows, times: Times, grid: Grid, bar: tqdm | None
) -> Answer:
    """For one series: what `predict` would have said at each time, from the rows up to it."""
    if is_traced(weights.params, state.parts, rows, times, grid):
        return _traced(weights, state, rows, times, grid)
    latest = blank = stream.predict(weights, state, None).mapped(lambda x: np.nan * x)
    answer, taken = blank.mapped(lambda x: np.empty((len(grid), len(x)))), 0
    for point, count in enumerate(np.searchsorted(times, grid, "right").tolist()):
        if count > taken:
            state, found = stream.advance(weights, state, rows.at(slice(1), slice(taken, count)))
            latest = found.mapped(lambda x: x[0, -1])
            if bar is not None:
                bar.update(count - taken)
        taken, ahead = count, grid[point] - times[count - 1] if count else 0
        now = stream.predict(weights, state, ahead) if ahead > 0 else latest
        for field, part in zip(answer, blank if np.isnan(grid[point]) else now, strict=True):
            if field is not None:
                field[point] = part
    return answer


def _traced(weights: Weights, state: StreamState, rows: Rows, times: Times, grid: Grid) -> Answer:
    """One scan over the rows and the grid in time order. A point of the grid leaves no trace."""
    jax, steps = sys.modules["jax"], len(times)
    jnp, moments = jax.numpy, jax.numpy.concatenate([times, grid])
    order = jnp.argsort(moments, stable=True)
    is_row, source = order < steps, jnp.minimum(order, steps - 1)
    before = jax.lax.cummax(jnp.where(is_row, order, -1))
    ahead = moments[order] - jnp.asarray(times)[before]
    given = Rows._make(jnp.asarray(x)[0, source] for x in rows)
    y, noise_std, inputs = (jnp.where(is_row[:, None], x, np.nan) for x in (given.y, *given[2:]))
    events = Rows(y, jnp.where(is_row, given.dt, jnp.maximum(ahead, 0)), noise_std, inputs)

    def step(state: StreamState, event: tuple[Rows, Numbers]) -> tuple[StreamState, Answer]:
        moved, found = stream.advance(weights, state, Rows._make(x[None, None] for x in event[0]))
        kept = jax.tree.map(lambda new, old: jnp.where(event[1], new, old), moved, state)
        return kept, found.mapped(lambda x: x[0, 0])

    found = jax.lax.scan(step, state, (events, is_row))[1]
    place = jnp.argsort(order)
    points, last = place[steps:], before[place[steps:]]
    chosen = jnp.where(ahead[points] == 0, place[last], points)
    known = (last >= 0) & jnp.isfinite(grid)
    return found.mapped(lambda x: jnp.where(known[:, None], x[chosen], np.nan))


def interpolated(answer: Answer, times: Times, grid: Grid, traits: Traits) -> Answer:
    """A smoothed series between its rows: a cubic through the values and rates, kept from
    overshooting a jump. Outside the rows it is NaN.
    """
    left = (np.searchsorted(times, grid, "right") - 1).clip(0, len(times) - 1)
    right = np.minimum(left + 1, len(times) - 1)
    span, since = (times[right] - times[left])[:, None], (grid - times[left])[:, None]
    u = np.divide(since, span, out=np.zeros_like(since), where=span > 0) * ~traits.on_change

    def straight(x: Numbers) -> Numbers:
        v = u if x.shape[1] == u.shape[1] else u[:, :1]
        return np.where(v > 0, x[left] + v * (x[right] - x[left]), x[left])

    rise = answer.value[right] - answer.value[left]
    rise -= traits.wraps * 2 * np.pi * np.round(rise / (2 * np.pi))
    bend = u * (1 - u) * ((1 - u) * (span * answer.rate[left] - rise))
    bend -= u * u * (1 - u) * (span * answer.rate[right] - rise)
    value = answer.value[left] + np.where(u > 0, u * rise + bend, 0)
    found = answer.mapped(straight)._replace(
        value=value,
        lower=value - straight(answer.value - answer.lower),
        upper=value + straight(answer.upper - answer.value),
        surprise=np.where(since > 0, np.nan, answer.surprise[left]),
        rejected=np.where(since > 0, 0, answer.rejected[left]),
        fault=None if answer.fault is None else answer.fault[left],
    )
    inside = ((grid >= times[0]) & (grid <= times[-1]))[:, None]
    return found.mapped(lambda x: np.where(inside, x, np.nan))
