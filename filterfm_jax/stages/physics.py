"""A fitted model's filter, as the innermost stage. On the host it computes in float64."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from filterfm_jax.filters.gaussian import Gaussian
from filterfm_jax.filters.physics import Functions, Learned, Row, Step, Track, Tracker
from filterfm_jax.filters.watch import Watch
from filterfm_jax.interface.arrays import Numbers, is_traced
from filterfm_jax.interface.estimate import BAND_DEVIATIONS
from filterfm_jax.interface.precision import default_settings
from filterfm_jax.stages.chunks import in_chunks
from filterfm_jax.stages.protocol import Answer, Rows, Start, State

MAX_SMOOTHED = 60_000_000  # Rows times the state's size squared.
_ENTRIES = [f"physics/{name}" for name in Track._fields]


@contextlib.contextmanager
def precise(wide: bool = True) -> Iterator[None]:
    with default_settings(), jax.enable_x64(wide):
        yield


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Physics:
    """`errors` are the parameters' standard errors. If `sensed`, answers are about the channels."""

    learned: Learned
    errors: PyTree
    functions: Functions = dataclasses.field(metadata={"static": True})
    sensed: bool = dataclasses.field(default=False, metadata={"static": True})


def _reported(tracker: Tracker, sensed: bool, belief: Gaussian, step: Step) -> Array:
    """The fields of one row's answer, each filled out to the same width."""
    count, (rate, rate_var) = len(tracker.learned.start_mean), tracker.rate(belief, step.inputs)
    value, variance = belief.mean[:count], jnp.diag(belief.cov)[:count]
    if sensed:
        value, slope, _ = tracker.sensed(belief)
        variance, rate = ((slope @ belief.cov) * slope).sum(1), jnp.nan * value
    reach, rate_reach, width = (
        BAND_DEVIATIONS * jnp.sqrt(x.clip(1e-30)) for x in (variance, rate_var, 4 * step.doubt)
    )
    noise = jnp.sqrt(step.noise_var)
    fields = value, value - reach, value + reach, rate, step.surprise, jnp.nan * rate, noise
    rest = step.rejected, 0 * noise, step.expected, width, rate_reach
    return jnp.stack([jnp.pad(x, (0, max(count, len(noise)) - len(x))) for x in (*fields, *rest)])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(
    keep: bool, smooth: bool, given: tuple[Physics, PyTree], tracks: Track, rows: Rows
) -> tuple[Track, Array]:
    physics, params = given
    tracker = Tracker(physics.functions, physics.learned, params, keep)
    report = functools.partial(_reported, tracker, physics.sensed)

    def step(track: Track, row: Row) -> tuple[Track, Array]:
        track, found = tracker.step(track, row)
        return track, report(found.posterior, found)

    def one(series: tuple[Track, Rows]) -> tuple[Track, Array]:
        track, rows = series[0], Row(*series[1], jnp.zeros(len(series[1].dt), bool))
        if not smooth:
            return jax.lax.scan(step, track, rows)
        track, steps = tracker.run_in_hindsight(track, rows)
        return track, jax.lax.map(lambda x: report(*x), (tracker.smoothed(steps), steps))

    return jax.lax.map(one, (tracks, rows))


@dataclasses.dataclass(frozen=True, eq=False)
class Tracked:
    """With `smooth`, it takes whole records in one block."""

    physics: Physics
    params: PyTree
    angles: tuple[int, ...]
    keep_outliers: bool
    smooth: bool = False

    def init(self, start: Start) -> State:
        own, series = self.physics.learned, len(start.period)
        size = len(own.start_mean) + len(own.rate_var)
        shapes = (
            (size,),
            (size, size),
            (len(own.centre) - size,),
            (),
            (len(Watch._fields), len(own.noise_var)),
        )
        blank = [np.zeros((series, *shape)) - (shape == ()) for shape in shapes]
        return dict(zip(_ENTRIES, blank, strict=True)) | {"physics/period": start.period}

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        functions = self.physics.functions
        functions = dataclasses.replace(
            functions, angles=tuple(sorted({*functions.angles, *self.angles}))
        )
        given = dataclasses.replace(self.physics, functions=functions), self.params
        tracks, run = (
            Track._make(state[x] for x in _ENTRIES),
            functools.partial(_run, self.keep_outliers, self.smooth),
        )
        traced, (_, steps, channels) = is_traced(given, state, rows), rows.y.shape
        xp = jnp if traced else np
        with precise(not traced):
            rows = rows._replace(
                dt=xp.where(xp.isnan(rows.dt), state["physics/period"][:, None], rows.dt)
            )
            if traced:
                given, tracks, rows = jax.tree.map(jnp.float32, (given, tracks, rows))
            if self.smooth:
                found = self._whole(run, given, tracks, rows)
            else:
                tracks, found = in_chunks(run, given, tracks, rows)
        states = channels if self.physics.sensed else len(self.physics.learned.start_mean)
        widths = *[states] * 4, channels, states, *[channels] * 5, states
        answer = Answer(*(found[:, :steps, n, :width] for n, width in enumerate(widths)))
        return state | dict(zip(_ENTRIES, tracks, strict=True)), answer

    def _whole(self, run: functools.partial, given: tuple, tracks: Track, rows: Rows) -> Numbers:
        """Filled out to a power of two with empty rows, so that few lengths compile."""
        steps, size = rows.dt.shape[1], tracks.mean.shape[1]
        if steps * size**2 > MAX_SMOOTHED:
            raise ValueError(
                f"With this state, smooth takes at most {MAX_SMOOTHED // size**2:,} rows, not "
                f"{steps:,}."
            )
        more = ((0, 0), (0, (1 << (steps - 1).bit_length()) - steps), (0, 0))
        padded = Rows._make(np.pad(x, more[: x.ndim], constant_values=np.nan) for x in rows)
        with jax.core.eval_context():
            return np.asarray(run(given, tracks, padded)[1])
