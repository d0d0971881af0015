"""Fits what the caller's equations leave open, from noisy readings alone, by their likelihood."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator

import jax
import numpy as np
import numpy.typing as npt
from jaxtyping import PyTree

from filterfm_jax.filters.physics import Functions
from filterfm_jax.interface.arrays import as_floats
from filterfm_jax.learn.finetuning.examples import column_names
from filterfm_jax.learn.fitting import guess, record
from filterfm_jax.learn.fitting.procedure import Fitting
from filterfm_jax.learn.fitting.record import MAX_STATES
from filterfm_jax.learn.fitting.search import Found, Search, standard_errors
from filterfm_jax.model import fitted
from filterfm_jax.model.model import Model, load
from filterfm_jax.model.recording import Recording
from filterfm_jax.process.progress import progress_bar
from filterfm_jax.stages.physics import Physics, precise

_MOST_ROWS, _LEAST_ROWS = 25_000, 400
_ASTRAY = 1000.0  # A factor between a parameter and its first guess.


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
        fitting = Fitting(
            Search(functions, jax.device_put(logs.rows), bar.update), logs, free, start
        )
        found, parts = fitting.run(params)
        guesses = params
        (learned, params), unseen = fitting.finished(found.point)
        physics = Physics(learned, standard_errors(found), functions)
    names = names or list(column_names(y)) * (observe is None)
    hidden = [names[n] if names else str(n) for n in unseen]
    doubts = [*_doubts(found, guesses, physics.errors, hidden)]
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


def _doubts(found: Found, guesses: PyTree, errors: PyTree, unseen: list[str]) -> Iterator[str]:
    if not found.converged:
        yield (
            "warning: the fit did not converge. Check the equations, and try a better first guess."
        )
    if unseen:
        yield (
            f"warning: state {', '.join(unseen)} cannot be observed: the readings never correct "
            "its start."
        )
    values = fitted.named(found.point.params)
    for (name, error), first in zip(
        fitted.named(errors).items(), jax.tree.leaves(guesses), strict=True
    ):
        size = np.abs(values[name])
        if ((first != 0) & (size > _ASTRAY * np.abs(first)) & (error > size)).any():
            yield (
                f"warning: parameter {name} ran away from its first guess, to {size.max():.1e}. "
                "Check the equations, try another guess, or hold it with fixed=."
            )
        elif np.isinf(error).any():
            yield (
                f"warning: parameter {name} cannot be observed: others, or nothing, explain the "
                "readings as well."
            )
