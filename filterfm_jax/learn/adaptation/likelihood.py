"""Refines drafted equations and their noises, until their filter best predicts the next reading."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float
from tqdm import tqdm

from filterfm_jax.filters.gaussian import Gaussian
from filterfm_jax.filters.learned_equations import Equations
from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.learn.adaptation.draft import Draft
from filterfm_jax.learn.adaptation.records import stacked
from filterfm_jax.stages.protocol import Answer, Rows

_WINDOW = 200
_LEARNING_RATE = 0.02
_VARIANCE_PACE, _NETWORK_PACE = 8.0, 0.2
_UPDATES = 80, 800
_MOST_EPOCHS = 150
_STARTS_TO_TRUST = 20

Changes = dict[str, Array]


class Windows(NamedTuple):
    """In the equations' units. A window that `opens` its run begins at the learned start."""

    y: Float[Numbers, "*windows steps channels"]
    dt: Float[Numbers, "*windows steps"]
    pushes: Float[Numbers, "*windows steps pushes"]
    opens: Bool[Numbers, "*windows"]


class _Frame(NamedTuple):
    """The draft, and the sizes in which changes to it are all about equally telling."""

    equations: Equations
    kinds: Numbers
    directions: Float[Numbers, "channels terms terms"]
    sizes: Float[Numbers, "channels"]
    spread: Float[Numbers, "variables"]
    starts: Float[Numbers, ""]


def _windows(runs: list[Rows], smoothed: list[Answer], draft: Draft) -> Windows:
    pieces, opens = [], []
    for rows, found in zip(runs, smoothed, strict=True):
        telling = found.accepted(rows.y) & (np.asarray(found.noise) > 0)
        rows = draft.units.scaled(rows._replace(y=np.where(telling, rows.y, np.nan)))
        last = np.pad(rows.inputs[:-1], ((1, 0), (0, 0)))
        rows = rows._replace(inputs=np.hstack([rows.inputs, last]))
        for first in range(0, len(rows.y), _WINDOW):
            pieces.append(rows.at(slice(first, first + _WINDOW)))
            opens.append(first == 0)
    y, dt, _, pushes = (np.array(x, np.float32) for x in stacked(pieces))
    dt[:, 0] = 0
    return Windows(y, np.nan_to_num(dt), np.nan_to_num(pushes), np.array(opens))


def _frame(draft: Draft, runs: int) -> _Frame:
    """Monomials are strongly correlated, so their coefficients move along whitened directions."""
    structure, samples = draft.structure, draft.samples
    variables = samples.variables[:: -(-len(samples.variables) // 4000)]
    sizes, (channels, terms) = samples.targets.std(0), structure.coefficients.shape
    directions = np.zeros((channels, terms, terms))
    for kind in range(structure.kinds.max() + 1):
        members = np.flatnonzero(structure.kinds == kind)
        features = np.concatenate([structure.features(variables, n) for n in members.tolist()])
        gram = features.T.astype(np.float64) @ features / len(features)
        powers, axes = np.linalg.eigh(gram + 1e-4 * np.eye(len(gram)))
        sizes[members] = sizes[members].mean()
        directions[members] = (axes / np.sqrt(powers)) @ axes.T * sizes[members[0]]
    used = structure.factors[..., 0] >= 0
    directions *= (used / draft.spread[structure.factors].prod(2))[..., None]
    found = directions, sizes, draft.spread, runs >= _STARTS_TO_TRUST
    return _Frame(draft.equations, structure.kinds, *(np.asarray(x, np.float32) for x in found))


def _no_changes(equations: Equations) -> Changes:
    shapes = {name: x.shape for name, x in equations._asdict().items()}
    return {
        name: jnp.zeros(shapes[name])
        for name in shapes.keys() - {"factors", "reach", "longest_step"}
    } | {
        "drift": jnp.zeros(shapes["noise_var"]),
        "own_noise": jnp.zeros(shapes["noise_var"]),
        "common": jnp.zeros(4),
    }


def _changed(frame: _Frame, changes: Changes) -> Equations:
    """Channels of one kind change together, but for a little drift and their own noise."""
    draft, kinds = frame.equations, frame.kinds
    order = len(draft.process_var) // len(kinds)
    alike = jnp.concatenate([kinds + n * len(kinds) for n in range(order)])

    def factor(name: str, index: int) -> Array:
        logs = changes[name][alike[: len(changes[name])]] + changes["common"][index]
        return jnp.exp((_VARIANCE_PACE / 2 * logs).clip(-14, 8))

    moves = jnp.einsum("cij,cj->ci", frame.directions, changes["coefficients"][kinds])
    moves = moves.at[:, 0].add(0.1 * frame.sizes * changes["drift"])
    shift = jnp.sqrt(draft.start_var) * changes["start_mean"]
    return draft._replace(
        coefficients=draft.coefficients + moves,
        inner=draft.inner + _NETWORK_PACE * changes["inner"] / frame.spread,
        outer=draft.outer + _NETWORK_PACE * changes["outer"] * frame.sizes[:, None] / 4,
        process_var=draft.process_var * factor("process_var", 0),
        slip_var=draft.slip_var * factor("slip_var", 1),
        noise_var=draft.noise_var
        * factor("noise_var", 2) ** 0.2
        * jnp.exp(changes["own_noise"] / 4),
        start_mean=draft.start_mean + frame.starts * shift,
        start_var=draft.start_var * factor("start_var", 3) ** frame.starts,
    )


def _cost(equations: Equations, window: Windows) -> Float[Array, ""]:
    def step(belief: Gaussian, row: tuple) -> tuple[Gaussian, Array]:
        y, dt, pushes = row
        return equations.update(equations.predict(belief, dt, pushes), y, equations.noise_var)

    starts = equations.start(), jax.lax.stop_gradient(equations).anywhere().start()
    start = jax.tree.map(functools.partial(jnp.where, window.opens), *starts)
    return jax.lax.scan(step, start, window[:3])[1].mean() / window.y.shape[1]


_optimiser = optax.scale_by_adam(0.8, 0.95)


@jax.jit
def _update(
    frame: _Frame, changes: Changes, moments: optax.OptState, batch: Windows, rate: Array
) -> tuple[Changes, optax.OptState]:
    def loss(changes: Changes) -> Array:
        return jax.vmap(_cost, (None, 0))(_changed(frame, changes), batch).mean()

    slopes = jax.grad(loss)(changes)
    steps, moved = _optimiser.update(slopes, moments)
    found = jax.tree.map(lambda x, step: x - rate * step, changes, steps), moved
    sound = jnp.isfinite(optax.tree.norm(slopes))
    return jax.tree.map(functools.partial(jnp.where, sound), found, (changes, moments))


def refined(
    draft: Draft,
    runs: list[Rows],
    smoothed: list[Answer],
    rng: np.random.Generator,
    progress: tqdm,
) -> Equations:
    """The number of updates follows from the sizes alone, so that the result is repeatable."""
    windows, frame = _windows(runs, smoothed, draft), _frame(draft, len(runs))
    count, states = len(windows.y), len(draft.equations.process_var)
    batch = min(int(np.clip(128 // states, 2, 16)), count)
    # In microseconds, roughly: what one row costs, and what a record of this size may take.
    cost = 15 + states**3 / 800 + states**2 / 16
    budget = 1e6 * np.interp(windows.y.size, (2e4, 1.2e6), (10, 100))
    updates = min(budget / (cost * batch * windows.y.shape[1]), _MOST_EPOCHS * count / batch)
    progress.reset(total=int(np.clip(updates, *_UPDATES)))
    changes = _no_changes(draft.equations)
    moments, order = _optimiser.init(changes), np.zeros(0, int)
    for done in np.arange(progress.total) / progress.total:
        order = np.append(order, rng.permutation(count)) if len(order) < batch else order
        chosen, order = order[:batch], order[batch:]
        rate = np.float32(_LEARNING_RATE * min(0.1 + 20 * done, (1 - done) ** 1.5))
        given = Windows._make(x[chosen] for x in windows), rate
        changes, moments = jax.block_until_ready(_update(frame, changes, moments, *given))
        progress.update()
    return jax.device_get(jax.jit(_changed)(frame, changes))
