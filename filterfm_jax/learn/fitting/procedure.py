"""The order in which things are fitted, and which of them are kept."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from filterfm_jax.filters.physics import Functions, Row, Tracker
from filterfm_jax.learn.fitting import guess
from filterfm_jax.learn.fitting.record import Record
from filterfm_jax.learn.fitting.search import Found, Point, Search, Space, flat

_FEW = 12  # With more states, like quantities are fitted together, and there are no hidden rates.
_COUPLED = 4
_MOST_STEPS, _TRIAL_STEPS = 40, 8
_CLEARLY, _LEAST_GAIN = 2.0, 3.0  # In standard errors, and in the log likelihood.
_MANY_RUNS = 5
_FAR = 30.0  # A factor between a parameter and its first guess.


@functools.partial(jax.jit, static_argnums=0)
def _tracked(functions: Functions, point: Point, rows: Row) -> tuple[Array, Array, Array]:
    """The smoothed means and variances, and the filtered variances."""
    tracker = Tracker(functions, *point, fitting=True)
    steps = tracker.run(tracker.blank(), rows)[1]
    mean, cov = tracker.smoothed(steps)
    return mean, jnp.diagonal(cov, 0, 1, 2), jnp.diagonal(steps.posterior.cov, 0, 1, 2)


@dataclasses.dataclass(frozen=True)
class Fitting:
    search: Search
    logs: Record
    free: np.ndarray
    start: np.ndarray

    @property
    def _learns_start(self) -> bool:
        """Only many runs can tell how their starts are spread."""
        return bool(self.logs.rows.opens.sum() >= _MANY_RUNS)

    def _space(self, point: Point, terms: np.ndarray | None, relative: bool = False) -> Space:
        """`terms` marks the linear ones that are free."""
        own, count = point.learned, len(point.learned.start_mean)

        def each(values: np.ndarray) -> np.ndarray:
            if len(values) <= _FEW:
                return np.eye(len(values))
            logs = np.log(values)  # One direction can undo the differences of the first guess.
            return np.stack([np.ones(len(logs)), logs - logs.mean()], 1)

        directions = {
            name: each(getattr(own, name))
            for name in ("noise_var", "process_var", "rate_var", "rate_time")
        }
        directions |= {"params": self.free} | (
            {"slip_var": np.eye(count)} if np.any(own.slip_var) else {}
        )
        if self._learns_start:
            directions["start_var"] = each(np.asarray(own.start_var))
            directions |= {"start_mean": np.diag(own.spread[:count])} if count <= _FEW else {}
        if terms is not None:
            sized = terms * self._term_sizes(point)[:, None]
            places = np.argwhere(terms)
            kinds = np.arange(len(places)) if count <= _FEW else np.sign(places[:, 1])
            columns = np.zeros((*terms.shape, kinds.max() + 1))
            columns[*places.T, kinds] = sized[*places.T]
            directions["linear"] = columns.reshape(terms.size, -1)
        return Space.of(point, directions, relative)

    def _term_sizes(self, point: Point) -> np.ndarray:
        """A unit changes a state, or its hidden rate, by a tenth of its spread in a stride.

        What a transition leaves out shows as process noise, so a term is no larger than that.
        An exact equation thus stays exact, and a hidden state keeps its meaning.
        """
        own, count = point.learned, len(point.learned.start_mean)
        stride, rated = self.logs.period * self.logs.stride, len(own.rate_var)
        if self.search.functions.transition is None:
            return np.asarray(own.spread)[rated : rated + count] / (10 * stride)
        mean = np.asarray(_tracked(self.search.functions, point, self.search.rows)[0])
        changes = np.diff(mean[:, :count], axis=0)[~self.logs.rows.opens[1:]]
        slip = own.slip_var * np.nan_to_num(changes**2).mean(0) / self.logs.period
        left_out = (own.process_var + slip) / stride + (own.rate_var if rated else 0)
        return np.minimum(own.spread[:count] / (10 * stride), np.sqrt(left_out))

    def _centred(self, point: Point) -> Point:
        """With the start that smoothing finds, and the states' own centres and spreads."""
        mean, variance, _ = jax.device_get(_tracked(self.search.functions, point, self.search.rows))
        own, count, opens = point.learned, len(point.learned.start_mean), self.logs.rows.opens
        if not np.isfinite(mean).all():
            return point
        starts = mean[opens, :count]
        if not self._learns_start:
            own = own._replace(
                start_mean=starts.mean(0), start_var=np.maximum(own.start_var, starts.var(0))
            )
        elif count > _FEW:  # James and Stein's share of the way from the caller's start.
            away = starts.mean(0) - self.start
            evidence = np.mean(away**2 * len(starts) / starts.var(0, ddof=1).clip(1e-300))
            own = own._replace(start_mean=self.start + (1 - 1 / max(evidence, 1)) * away)
        if not np.any(own.linear):
            inputs, spread = (
                slice(mean.shape[1], None),
                np.sqrt(mean.var(0) + np.median(variance, 0).clip(1e-30)),
            )
            own = own._replace(
                centre=np.append(mean.mean(0), own.centre[inputs]),
                spread=np.append(spread, own.spread[inputs]),
            )
        return Point(own, point.params)

    def _helps(self, found: Found, rival: Found) -> bool:
        """A paired test on stretches of the held-out rows, since neighbours err together."""
        gains = np.array(
            [x.sum() for x in np.array_split((rival.costs - found.costs)[self.logs.held_out], 24)]
        )
        return bool(gains.sum() > max(_CLEARLY * gains.std() * len(gains) ** 0.5, _LEAST_GAIN))

    def _from_guesses(self, starts: list[Point], taught: np.ndarray) -> Found:
        """`starts` hold the caller's parameters, with ever more process noise.

        Parameters first move by factors, since a long step can cross a divisor's pole, from beyond
        which a time constant runs off to infinity. Other ways in are tried where that may fail.
        """

        def searched(point: Point, relative: bool = True) -> Found:
            return self.search.run(self._space(point, None, relative), taught, _MOST_STEPS // 2)

        def cost(found: Found) -> float:
            return found.costs[taught].sum()

        point = self.search.best(starts, taught)
        if not np.isfinite(self.search.costs(point)).all():
            raise ValueError(
                "The filter overflows from initial_mean and params, whatever the noise; check "
                "the equations."
            )
        best = searched(point)
        guessed, restored = ravel_pytree(point.params)
        first, found = np.abs(guessed), np.abs(flat(best.point.params))
        shrunk = first > _FAR * found  # Its sign may be wrong.
        if shrunk.any() or (found > _FAR * first)[first > 0].any():
            turned = point._replace(params=jax.device_get(restored(guessed * (1 - 2 * shrunk))))
            others = searched(point, False), *map(searched, [turned] * bool(shrunk.any()))
            best = min(best, *others, key=cost)
        tries = point.params, best.point.params
        for params in tries if self.free.size and len(self.start) <= _FEW else ():
            params = self._least_squares(starts[0]._replace(params=params), taught)
            if np.allclose(flat(params), flat(best.point.params), rtol=0.2, atol=0):
                break
            point = self.search.best([x._replace(params=params) for x in starts], taught)
            best = min(best, searched(point), key=cost)
        return best

    def _least_squares(self, quiet: Point, taught: np.ndarray) -> PyTree:
        """Told of so much noise, the filter only simulates, and takes no reading for an outlier.

        Otherwise the rows that tell most against bad guesses would count least.
        """
        rows = self.logs.rows
        spread = np.fmax(2 * np.nanstd(rows.y, axis=0), self.logs.noise)
        noisy = jax.device_put(rows._replace(noise_std=np.broadcast_to(spread, rows.y.shape)))
        search, space = dataclasses.replace(self.search, rows=noisy), self._space(quiet, None, True)
        # The other directions keep their shapes, so that nothing compiles anew.
        only = {name: x * (name == "params") for name, x in space.directions.items()}
        return search.run(space._replace(directions=only), taught, _MOST_STEPS // 2).point.params

    def run(self, params: PyTree) -> tuple[Found, list[str]]:
        search, logs, start = self.search, self.logs, self.start
        taught, count = ~logs.held_out, len(start)
        first, moving = (
            guess.first(start, guess.resolution(search.functions, params, start, logs), logs),
            search.functions.transition is not None,
        )
        first = first._replace(slip_var=np.full(count, 1e-4 * (moving and count <= _FEW)))
        starts = [
            Point(first._replace(process_var=x * first.process_var), params)
            for x in np.geomspace(1e-5, 1e3, 9)
        ]
        best, parts = self._from_guesses(starts, taught), ["params"] * bool(self.free.size)
        best = search.run(self._space(self._centred(best.point), None), taught, _TRIAL_STEPS)
        terms = None
        if count <= _FEW:
            point = self._centred(best.point)
            starts = [
                point._replace(learned=guess.with_rates(point.learned, logs, x))
                for x in (0.01, 0.5, 0.99)
            ]
            found = search.run(
                self._space(search.best(starts, taught), None), taught, _TRIAL_STEPS * (2 - moving)
            )
            if self._helps(found, best):
                best, parts = found, [*parts, "a wandering bias" if moving else "the states' rates"]
        for name, wanted in self._linear_terms(best.point).items():
            found = search.run(self._space(self._centred(best.point), wanted), taught, _TRIAL_STEPS)
            if self._helps(found, best):
                best, terms, parts = found, wanted, [*parts, name]
        return search.run(
            self._space(self._centred(best.point), terms), taught | True, _MOST_STEPS
        ), parts

    def _linear_terms(self, point: Point) -> dict[str, np.ndarray]:
        count, columns = point.learned.linear.shape
        own = np.eye(count, columns, 1, dtype=bool) | (np.arange(columns) == 0)
        return {"a bias and a damping": own} | (
            {"linear couplings": own | True} if count <= _COUPLED and columns > 2 else {}
        )

    def finished(self, point: Point) -> tuple[Point, list[int]]:
        """With a start that suits other logs too. Also gives the states that cannot be observed."""
        run = functools.partial(_tracked, self.search.functions, rows=self.search.rows)
        own, count, opens = point.learned, len(point.learned.start_mean), self.logs.rows.opens
        mean, variance, filtered = (x[:, :count] for x in jax.device_get(run(point)))
        end = np.flatnonzero(np.append(opens[1:], True))[0]
        doubled = np.asarray(
            run(point._replace(learned=own._replace(start_var=2 * own.start_var)))[2]
        )
        unseen = np.flatnonzero(doubled[end, :count] - filtered[end] > 0.1 * own.start_var).tolist()
        usual, between = np.median(filtered, 0), mean[opens].var(0) + variance[opens].mean(0)
        search_var = np.minimum(mean.var(0), 2500 * usual) + 25 * usual
        if self._learns_start:  # A new run's start is also unsure by what these could not tell.
            own = own._replace(start_var=own.start_var + (2 * between + usual) / opens.sum())
        else:
            own = own._replace(
                start_mean=mean[opens].mean(0), start_var=np.maximum(between, 25 * usual)
            )
        own = own._replace(search_var=search_var)
        return jax.tree.map(np.asarray, Point(own, point.params)), unseen
