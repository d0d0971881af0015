"""A whole record, checked and bound to a model, and the three ways of estimating over it.

Arrays, DataFrames and files all reach the model through this.
"""

import dataclasses
import functools
from typing import Unpack

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from filterfm_jax.interface import arrays
from filterfm_jax.interface.arrays import Numbers, namespace
from filterfm_jax.interface.estimate import Estimate
from filterfm_jax.interface.traits import Traits
from filterfm_jax.model import chain, checks, driver, resampling, stream
from filterfm_jax.model.options import Options, Told
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages import bounds, quaternions
from filterfm_jax.stages.protocol import Answer, Rows, Start
from filterfm_jax.tables.intervals import rhythm

MAX_FORECAST = 1_000_000
_MOST_FILLED = 1000  # Empty rows that the smoother puts in one gap, to estimate inside it.


@dataclasses.dataclass(frozen=True)
class Recording:
    """`shape` is that of the caller's readings. `progress` counts the rows that are finished.

    `times` and `grid` count from each series' first row, and are NaN where it is padded. `later`
    holds the inputs of the rows to be forecast.
    """

    weights: Weights
    options: Options
    rows: Rows
    period: Float[Numbers, "series"]
    times: Float[Numbers, "series steps"] | None
    grid: Float[Numbers, "series points"] | None
    later: Float[Numbers, "series ahead inputs"]
    shape: tuple[int, ...]
    progress: tqdm | None

    @classmethod
    def checked(
        cls,
        weights: Weights,
        y: object,
        times: object = None,
        period: object = None,
        noise_std: object = None,
        inputs: object = None,
        at: object = None,
        ahead: object = None,
        progress: tqdm | None = None,
        as_given: bool = True,
        **told: Unpack[Told],
    ) -> "Recording":
        """Frequencies are `as_given` by the caller, unless a table has converted them."""
        batch, shape = arrays.as_batch(y)
        series, steps, channels = batch.shape
        checks.checked_count(channels, "the number of channels in y", checks.MAX_CHANNELS)
        checks.check_scale(batch)
        if weights.description.preset != "paper":  # It has no clock.
            times = checks.times_of(y, times)
            checks.check_axes(batch, times)
        more = 0 if ahead is None else checks.checked_count(ahead, "steps", MAX_FORECAST)
        known = checks.checked_inputs(inputs, series, steps + more)
        if as_given and told.keys() & {"bandwidth", "tones"}:
            told = checks.frequencies(told, times, weights.period(period), batch)  # type: ignore[assignment]
        options = chain.checked(weights, channels, known.shape[2], told)
        chain.check(weights, times=times, period=period, noise_std=noise_std, at=at)
        period = weights.period(period)
        hint = arrays.as_floats(np.nan if noise_std is None else noise_std, "noise_std")
        hint = hint[0] if len(shape) == 1 and hint.shape == (1,) else hint
        usual, (clock, grid) = checks.checked_period(period), checks.clocks(times, at, batch)
        rows = Rows(
            y=batch,
            dt=checks.intervals(clock, series, steps),
            noise_std=checks.noise_hint(hint, shape).reshape(batch.shape),
            inputs=known[:, :steps],
        )
        periods = namespace(usual).broadcast_to(usual, series)
        return cls(weights, options, rows, periods, clock, grid, known[:, steps:], shape, progress)

    def _run(self, rows: Rows, whole: bool = False) -> Answer:
        stage = chain.of(self.weights, self.options)
        return driver.run(self.weights, stage, rows, self.period, whole, self.progress)

    def _blanked(self, answer: Answer) -> Answer:
        """Rows that only pad a series have no estimate."""
        if self.times is None:
            return answer
        xp = namespace(self.times, answer)
        padding = xp.isnan(self.times)[..., None]
        if xp is np and not padding.any():
            return answer
        return answer.mapped(lambda x: xp.where(padding, np.nan, x))

    def estimate(self, answer: Answer) -> Estimate:
        """In the shape of the caller's readings."""
        return answer.mapped(lambda x: arrays.like_input(x, self.shape)).estimate()

    def filtered(self, whole: bool = False) -> Answer:
        if self.grid is None or self.times is None:
            return self._blanked(self._run(self.rows, whole))
        answers = []
        for n in range(len(self.grid)):
            state = stream.start(self.weights, self.options, self.period[n, ...])
            given = self.rows.at(slice(n, n + 1)), self.times[n], self.grid[n], self.progress
            answers.append(resampling.filtered(self.weights, state, *given))
        return answers[0].mapped(lambda *x: namespace(x).stack(x), *answers[1:])

    def smoothed(self) -> Answer:
        chain.check(self.weights, "smooth")
        if arrays.is_traced(self.weights.params, self.rows, self.period, self.grid):
            raise TypeError("smooth runs in NumPy, so it cannot be used under jit or vmap.")
        if self.times is None or (self.grid is None and not np.isnan(self.times).any()):
            return self._smooth(self.rows)
        answers = [self._smoothed_alone(n) for n in range(len(self.times))]
        return answers[0].mapped(lambda *x: np.stack(x), *answers[1:])

    def _smooth(self, rows: Rows) -> Answer:
        from filterfm_jax.model.smoothing import (
            Smoother,  # It needs SciPy, which is slow to import.
        )

        stage = chain.build(
            self.weights, self.options, functools.partial(Smoother, progress=self.progress)
        )
        alone = len(rows.y) > 1 and (self.options.same or self.options.health)
        parts = [slice(n, n + 1) for n in range(len(rows.y))] if alone else [slice(None)]
        starts = (Start(np.asarray(self.period)[x], rows.y.shape[1]) for x in parts)
        found = [
            stage.advance(stage.init(start), rows.at(x))[1]
            for start, x in zip(starts, parts, strict=True)
        ]
        return found[0].mapped(lambda *x: np.concatenate(x), *found[1:]) if alone else found[0]

    def _smoothed_alone(self, series: int) -> Answer:
        """One series without its padding, and with empty rows wherever the grid needs them."""
        assert self.times is not None
        times, steps = np.asarray(self.times[series]), self.rows.y.shape[1]
        count = max(int(np.isfinite(times).sum()), 1)
        rows, times = self.rows.at(slice(series, series + 1), slice(count)), times[:count]
        period = self.period[series : series + 1]
        if self.grid is not None:
            period = np.where(
                np.isnan(period), np.nan_to_num(rhythm(rows.dt).median, nan=1), period
            )
            rows, times = _filled(rows, times, np.asarray(self.grid[series]), float(period[0]))
        alone = dataclasses.replace(self, period=period)
        answer = alone._smooth(rows).mapped(lambda x: x[0])
        if self.grid is None:
            padding = (0, steps - count), (0, 0)
            return answer.mapped(lambda x: np.pad(x, padding, constant_values=np.nan))
        traits = self.options.traits(range(self.options.channels))
        traits = Traits.plain(answer.value.shape[1]) if self.weights.physics else traits
        between = resampling.interpolated(answer, times, self.grid[series], traits)
        return bounds.bounded(
            quaternions.normalised(between, self.options.quaternions), self.options.bounds
        )

    def forecast(self, interval: float = np.nan) -> Answer:
        """Filters empty rows after each series, a period apart by default. The band only widens."""
        (series, steps, _), ahead = self.rows.y.shape, self.later.shape[1]
        xp = namespace(self.rows, self.later, self.times)

        def extended(x: Numbers, fill: float = np.nan) -> Numbers:
            return xp.pad(x, ((0, 0), (0, ahead), (0, 0))[: x.ndim], constant_values=fill)

        y, dt, hint, inputs = self.rows
        inputs = xp.concatenate([inputs, self.later], axis=1)
        answer = self._run(Rows(extended(y), extended(dt, interval), extended(hint), inputs))
        ends = np.full(series, steps) if self.times is None else xp.isfinite(self.times).sum(1)
        chosen = np.arange(series)[:, None], ends[:, None] + np.arange(ahead)
        found = answer.mapped(lambda x: x[chosen])
        widest = namespace(found).maximum.accumulate
        lower = found.value - widest(found.value - found.lower, axis=1)
        upper = found.value + widest(found.upper - found.value, axis=1)
        return bounds.bounded(found._replace(lower=lower, upper=upper), self.options.bounds)


def _filled(
    rows: Rows, times: np.ndarray, grid: np.ndarray, period: float
) -> tuple[Rows, np.ndarray]:
    """Adds empty rows to each long gap that the grid falls in, and beyond the ends."""
    known = grid[np.isfinite(grid)]
    edges = np.array([known.min(initial=0), *times, known.max(initial=times[-1])])
    gaps, asked = np.diff(edges), np.diff(np.searchsorted(known, edges, "right")) > 0
    counts = np.where(asked & (gaps > 2.5 * period), np.round(gaps / period), 1)
    counts[[0, -1]] = np.ceil(gaps[[0, -1]] / period)
    counts = counts.clip(None, _MOST_FILLED).astype(int)
    places = np.cumsum([0, *counts])
    filled = np.interp(np.arange(places[-1] + 1), places, edges)
    filled[places[1:-1]] = times

    def spread(x: Numbers) -> np.ndarray:
        whole = np.full((1, len(filled), *x.shape[2:]), np.nan)
        whole[:, places[1:-1]] = x
        return whole

    dt = np.diff(filled, prepend=filled[0])[None]
    return Rows._make(map(spread, rows))._replace(dt=dt), filled
