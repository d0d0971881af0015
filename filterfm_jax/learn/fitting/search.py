"""Maximises the likelihood by Fisher scoring, which needs no learning rate and knows no units.

A step is taken only if it pays. Its information matrix then gives the standard errors.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PyTree

from filterfm_jax.filters.gaussian import Innovation
from filterfm_jax.filters.physics import Functions, Learned, Row, Tracker

LOGARITHMIC = ("noise_var", "process_var", "slip_var", "rate_var", "rate_time", "start_var")
_LOG_PRIOR, _LINEAR_PRIOR = 8.0, 3.0  # Deviations about the start. They only keep it in bounds.
_LONGEST_LOG_STEP, _LONGEST_RELATIVE_STEP = 3.0, 1.0
_CONVERGED = 0.05  # The gain that is still expected, in the log likelihood.


class Point(NamedTuple):
    learned: Learned
    params: PyTree


def flat(params: PyTree) -> Float[np.ndarray, "params"]:
    return np.concatenate([[], *map(np.ravel, jax.tree.leaves(params))])


class Space(NamedTuple):
    """The free directions about a `start`. Each takes some of the coordinates to one field.

    Attributes:
        directions: By field, and for "params". Those of `LOGARITHMIC` fields act on the log.
        precision: Of each coordinate's prior, which is zero for the caller's parameters.
        relative: Which of those parameters move by factors, and so keep their signs.
    """

    start: Point
    directions: dict[str, Float[np.ndarray, "_ _"]]
    precision: Float[np.ndarray, "coordinates"]
    relative: Bool[np.ndarray, "params"]

    @classmethod
    def of(cls, start: Point, directions: dict[str, np.ndarray], relative: bool) -> "Space":
        priors = {"params": 0.0, "linear": _LINEAR_PRIOR**-2, "start_mean": 1.0}
        kept = {name: x for name, x in sorted(directions.items()) if x.size}
        precision = [
            np.full(x.shape[1], priors.get(name, _LOG_PRIOR**-2)) for name, x in kept.items()
        ]
        return cls(start, kept, np.concatenate(precision), relative & (flat(start.params) != 0))

    def longest_steps(self) -> Float[np.ndarray, "coordinates"]:
        def longest(name: str, directions: np.ndarray) -> np.ndarray:
            if name == "params":
                return np.where(self.relative @ directions, _LONGEST_RELATIVE_STEP, np.inf)
            return np.full(
                directions.shape[1], _LONGEST_LOG_STEP if name in LOGARITHMIC else np.inf
            )

        return np.concatenate([longest(*item) for item in self.directions.items()])

    def parts(self, place: Array | np.ndarray) -> dict:
        edges = np.cumsum([0, *(x.shape[1] for x in self.directions.values())])
        return {
            name: place[a:b] for name, a, b in zip(self.directions, edges, edges[1:], strict=False)
        }

    def at(self, place: Array | np.ndarray) -> Point:
        changes = {name: self.directions[name] @ x for name, x in self.parts(place).items()}
        (given, restored), learned = ravel_pytree(self.start.params), self.start.learned
        moved = {
            name: getattr(learned, name) * jnp.exp(changes[name])
            for name in LOGARITHMIC
            if name in changes
        }
        for name in {"linear", "start_mean"} & set(changes):
            moved[name] = getattr(learned, name) + changes[name].reshape(
                getattr(learned, name).shape
            )
        change = changes.get("params", 0)
        factor = jnp.exp(self.relative * change)
        return Point(learned._replace(**moved), restored(given * factor + ~self.relative * change))


@functools.partial(jax.jit, static_argnums=0)
def innovations(functions: Functions, point: Point, rows: Row) -> Innovation:
    tracker = Tracker(functions, *point, fitting=True)

    def step(track: PyTree, row: Row) -> tuple[PyTree, Innovation]:
        track, found = tracker.step(track, row)
        return track, found.innovation

    return jax.lax.scan(step, tracker.blank(), rows)[1]


@functools.partial(jax.jit, static_argnums=0)
def _slopes(
    functions: Functions, space: Space, place: Array, rows: Row, counted: Array
) -> tuple[Array, Array]:
    """The cost's gradient, and the information. A row whose slope has run away is left out."""
    slopes, found = jax.jacfwd(
        lambda x: (innovations(functions, space.at(x), rows),) * 2, has_aux=True
    )(place)
    miss, of_log = found.whitened[..., None], slopes.log_deviation
    of_mean = slopes.whitened + miss * of_log
    sound = (counted & jnp.isfinite(of_mean + of_log).all((1, 2)))[:, None, None]
    of_mean, of_log, miss = (
        jnp.where(sound, x, 0).reshape(-1, x.shape[2]) for x in (of_mean, of_log, miss)
    )
    gradient = (miss * of_mean + (1 - miss**2) * of_log).sum(0)
    return gradient, of_mean.T @ of_mean + 2 * of_log.T @ of_log


_at = jax.jit(Space.at)


class Found(NamedTuple):
    """`costs` are those of every row, counted or not."""

    point: Point
    costs: Float[np.ndarray, "steps"]
    space: Space
    information: Float[np.ndarray, "coordinates coordinates"]
    converged: bool


@dataclasses.dataclass(frozen=True)
class Search:
    """`tick` is called after each step."""

    functions: Functions
    rows: Row
    tick: Callable[[], object]

    def costs(self, point: Point) -> Float[np.ndarray, "steps"]:
        return np.nan_to_num(
            innovations(self.functions, point, self.rows).cost, nan=np.inf, posinf=np.inf
        )

    def best(self, points: list[Point], counted: Bool[np.ndarray, "steps"]) -> Point:
        return min(points, key=lambda point: self.costs(point)[counted].sum())

    def run(self, space: Space, counted: Bool[np.ndarray, "steps"], most_steps: int) -> Found:
        longest = space.longest_steps()

        def tried(place: np.ndarray) -> tuple[float, np.ndarray, Point, np.ndarray]:
            costs = self.costs(point := jax.device_get(_at(space, place)))
            return costs[counted].sum() + space.precision @ place**2 / 2, place, point, costs

        best, damping, converged = tried(np.zeros(len(longest))), 1e-3, False
        for _ in range(most_steps):
            cost, place = best[:2]
            gradient, information = jax.device_get(
                _slopes(self.functions, space, place, self.rows, counted)
            )
            gradient, information = (
                gradient + space.precision * place,
                information + np.diag(space.precision),
            )
            scale = np.sqrt(np.diag(information)) + 1e-150
            scaled, pull = information / scale / scale[:, None], -gradient / scale
            self.tick()
            if converged := bool(
                pull @ np.linalg.solve(scaled + 1e-6 * np.eye(len(pull)), pull) < 2 * _CONVERGED
            ):
                break
            for _ in range(8):
                # A pull back keeps each log's step in bounds, so the others still fit it.
                held = np.abs(gradient) / longest / scale**2
                step = np.linalg.solve(scaled + np.diag(damping + held), pull) / scale
                step = step.clip(-longest, longest)
                if (other := tried(place + step))[0] < cost:
                    longer = tried(place + 2 * step)
                    best, damping = (
                        longer if longer[0] < other[0] else other,
                        max(damping / 10, 1e-7),
                    )
                    break
                damping = max(10 * damping, 1e-2)
            if cost - best[0] < _CONVERGED:  # It is stuck, or as good as there.
                converged = bool(
                    pull @ np.linalg.solve(scaled + 1e-2 * np.eye(len(pull)), pull) < 20
                )
                break
        return Found(best[2], best[3], space, information, converged)


def standard_errors(found: Found) -> PyTree:
    """Zero for a parameter that was held, and infinite for one that the readings cannot tell."""
    params, restored = ravel_pytree(found.point.params)
    scale = np.sqrt(np.diag(found.information)) + 1e-150
    values, vectors = np.linalg.eigh(found.information / scale / scale[:, None])
    inflation = (vectors**2 / values.clip(1e-14)).sum(1)
    errors = found.space.parts(np.where(inflation < 1e7, np.sqrt(inflation) / scale, np.inf))
    whole = np.zeros(len(params))
    if "params" in errors:
        whole[found.space.directions["params"].argmax(0)] = errors["params"]
    return jax.device_get(restored(jnp.asarray(whole)))
