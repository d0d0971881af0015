"""Fits what the caller's equations leave open, from noisy readings alone, by their likelihood."""

import dataclasses
import functools
import json
import sys
from collections.abc import Callable, Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, PyTree

from filterfm_jax.filters.physics import Functions, Row, Tracker
from filterfm_jax.interface.arrays import as_floats
from filterfm_jax.learn.finetuning.examples import column_names
from filterfm_jax.learn.fitting import guess, record
from filterfm_jax.learn.fitting.record import MAX_STATES, Record
from filterfm_jax.learn.fitting.search import Found, Point, Search, Space, standard_errors
from filterfm_jax.model import fitted
from filterfm_jax.model.model import Model, load
from filterfm_jax.model.recording import Recording
from filterfm_jax.process.progress import progress_bar
from filterfm_jax.stages.physics import Physics, precise

_FEW = 12  # With more states, like quantities are fitted together, and there are no hidden rates.
_COUPLED = 4
_MOST_STEPS, _TRIAL_STEPS = 40, 8
_MOST_ROWS, _LEAST_ROWS = 25_000, 400
_CLEARLY, _LEAST_GAIN = 2.0, 3.0  # In standard errors, and in the log likelihood.
_MANY_RUNS = 5


def fit(
    y: npt.ArrayLike,
    times: npt.ArrayLike | None = None,
    inputs: npt.ArrayLike | None = None,
    *,
    transition: Callable | None = None,
    observe: Callable | None = None,
    initial_mean: npt.ArrayLike | None = None,
    params: PyTree = None,
    fixed: Iterable[str] = (),
    angles: Iterable[int] = (),
    state_names: Iterable[str] = (),
) -> Model:
    """Fits the noises, the start and the parameters of your equations to noisy readings.

    Progress, what was learned and any doubts go to standard error.

    Args:
        y: Noisy readings as [T], [T, M] or [B, T, M]. A DataFrame's names are remembered.
        times: When each row was read, as in `Model.filter`.
        inputs: Known inputs, as in `Model.filter`.
        transition: `(x, u, dt, params)` to the state at this row, from `x` at the last. `u` holds
            this row's inputs, or is None. Without it, the motion is learned.
        observe: `(x, params)` to the readings without noise. Without it, they are the states.
        initial_mean: A rough state at the first row; without `observe`, the first readings.
        params: Any tree of numbers, as a first guess.
        fixed: The names of the parameters to hold, such as "scale" or "radio/offset".
        angles: Channels in radians that wrap around.
        state_names: What the states' columns are called in tables.

    Returns:
        A model with a column for each state. It has `params` and their `standard_errors`.

    Raises:
        ValueError: A function returns the wrong shape, `observe` comes without `initial_mean`,
            or `fixed` names no parameter.

    Examples:
        >>> t = np.arange(300) / 10
        >>> y = 60 * np.exp(-t / 12) + np.random.default_rng(0).normal(0, 0.5, 300)
        >>> def cool(x, u, dt, params):
        ...     return x * jnp.exp(-dt / params["tau"])
        >>> round(float(ffm.fit(y, t, transition=cool, params={"tau": 5.0}).params["tau"]))
        12
    """
    recording = Recording.checked(load(), y, times, inputs=inputs, angles=angles)
    functions, channels = (
        Functions(transition, observe, recording.options.angles),
        recording.options.channels,
    )
    start = _start(initial_mean, functions, np.asarray(recording.rows.y[0]))
    params = jax.tree.map(
        lambda x: np.array(as_floats(x, "params")), {} if params is None else params
    )
    free, names = _free(params, fixed), list(map(str, state_names))
    if len(names) not in (0, len(start)):
        raise ValueError(f"state_names must name all {len(start)} states, but has {len(names)}.")
    most_rows = int(np.clip(4e8 / (len(start) + channels) ** 3 * 8, _LEAST_ROWS, _MOST_ROWS))
    logs = record.of(recording, most_rows)
    with precise(), progress_bar(desc="Fitting", unit="step", leave=False) as bar:
        record.check_functions(
            functions, start, params, guess.input_scales(logs)[0], logs.period, channels
        )
        fitting = _Fitting(
            Search(functions, jax.device_put(logs.rows), bar.update), logs, free, start
        )
        found, parts = fitting.run(params)
        (learned, params), unseen = fitting.finished(found.point)
        physics = Physics(learned, standard_errors(found), functions)
    names = names or list(column_names(y)) * (observe is None)
    doubts = [*_doubts(found, physics.errors, [names[n] if names else str(n) for n in unseen])]
    settings = {
        "num_channels": channels,
        "num_inputs": recording.options.inputs,
        "num_states": len(start),
        "channel_names": column_names(y),
        "input_names": column_names(inputs),
        "state_names": names,
        "learned": parts,
        "doubts": doubts,
    }
    print(
        f"Fitted {', '.join(['the noises', 'the start', *parts])}.",
        *doubts,
        sep="\n",
        file=sys.stderr,
    )
    return Model(*fitted.fields(params, physics, json.loads(json.dumps(settings))))


def _start(given: npt.ArrayLike | None, functions: Functions, y: np.ndarray) -> np.ndarray:
    if given is None and functions.observe is not None:
        raise ValueError(
            "With observe, give initial_mean: a rough first state, which also tells its size."
        )
    start = (
        np.nan_to_num(y[np.isfinite(y).argmax(0), np.arange(y.shape[1])])
        if given is None
        else given
    )
    start = np.array(as_floats(start, "initial_mean"), ndmin=1)
    if start.ndim > 1 or not 0 < len(start) <= MAX_STATES or not np.isfinite(start).all():
        raise ValueError(
            f"initial_mean must be 1 to {MAX_STATES} finite numbers, but has shape {start.shape}."
        )
    return start


def _free(params: PyTree, fixed: Iterable[str]) -> np.ndarray:
    """The directions of the parameters that are to be fitted."""
    leaves, held = fitted.named(params), [fixed] if isinstance(fixed, str) else list(fixed)
    for name in held:
        if not any(f"{path}/".startswith(f"{name}/") for path in leaves):
            raise ValueError(
                f"fixed names {name!r}, but params has only {', '.join(leaves) or 'nothing'}."
            )
    moving = [
        [not any(f"{path}/".startswith(f"{x}/") for x in held)] * np.size(leaf)
        for path, leaf in leaves.items()
    ]
    mask = np.array([x for part in moving for x in part], bool)
    return np.eye(len(mask))[:, mask]


def _doubts(found: Found, errors: PyTree, unseen: list[str]) -> Iterator[str]:
    if not found.converged:
        yield (
            "warning: the fit did not converge. Check the equations, and try a better first guess."
        )
    if unseen:
        yield (
            f"warning: state {', '.join(unseen)} cannot be observed: the readings never correct "
            "its start."
        )
    for name, error in fitted.named(errors).items():
        if np.isinf(error).any():
            yield (
                f"warning: parameter {name} cannot be observed: others, or nothing, explain the "
                "readings as well."
            )


@functools.partial(jax.jit, static_argnums=0)
def _tracked(functions: Functions, point: Point, rows: Row) -> tuple[Array, Array, Array]:
    """The smoothed means and variances, and the filtered variances."""
    tracker = Tracker(functions, *point)
    steps = tracker.run(tracker.blank(), rows)[1]
    mean, cov = tracker.smoothed(steps)
    return mean, jnp.diagonal(cov, 0, 1, 2), jnp.diagonal(steps.posterior.cov, 0, 1, 2)


@dataclasses.dataclass(frozen=True)
class _Fitting:
    search: Search
    logs: Record
    free: np.ndarray
    start: np.ndarray

    @property
    def _learns_start(self) -> bool:
        """Only many runs can tell how their starts are spread."""
        return bool(self.logs.rows.opens.sum() >= _MANY_RUNS)

    def _space(self, point: Point, terms: np.ndarray | None) -> Space:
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
        return Space.of(point, directions)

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
        point = search.best(starts, taught)
        if not np.isfinite(search.costs(point)).all():
            raise ValueError(
                "The filter overflows from initial_mean and params, whatever the noise; check "
                "the equations."
            )
        best, parts = (
            search.run(self._space(point, None), taught, _MOST_STEPS // 2),
            ["params"] * bool(self.free.size),
        )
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
