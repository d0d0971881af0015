"""Smoothing, which uses later rows too. It runs on the host, above either back end.

The filter runs both ways, and the passes are weighed by their bands. Where the noise is white, the
result is then refined with the statistics of the whole record.
"""

import dataclasses
import operator
from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

from filterfm_jax.model import chain, driver
from filterfm_jax.model.options import Options
from filterfm_jax.model.smoothing import band_limit, gaps, passes, refinement, screening
from filterfm_jax.model.smoothing.derivatives import rate_reach
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.protocol import Answer, Rows, Start, State
from filterfm_jax.tables.intervals import rhythm

_TONE_ROWS = 300.0  # A pass that has had so many readings knows its tones.
# How white noise is taken to be, by its correlation time in readings.
_WHITENESS = {0.75: 0, 0.9: 1, 1.25: 1, 1.7: 0}
_OUTAGE = 8.0  # In periods.
_LOPSIDED = (0.55, 0.8)  # The narrower pass's band over the wider: from no trust to all.


def _channel(answer: Answer, channel: int) -> Answer:
    return answer.mapped(operator.itemgetter((slice(None), channel)))


def _usual(x: object) -> np.ndarray:
    return np.median(np.nan_to_num(np.asarray(x)), axis=0)


@dataclasses.dataclass(frozen=True, eq=False)
class Smoother:
    """A stage that takes records in one block. Unless told to `refine`, it only joins passes."""

    weights: Weights
    options: Options
    channels: Sequence[int]
    progress: tqdm | None = None
    refine: bool = True

    def init(self, start: Start) -> State:
        return {"smoother": start.period}

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        rows, period = Rows._make(map(np.asarray, rows)), state["smoother"]
        if self.weights.physics:
            stage = chain.filtering(self.weights, self.options, self.channels, -1)
            return state, stage.advance(stage.init(Start(period)), rows)[1]
        found = [self._smoothed(rows.at(n), float(x)) for n, x in enumerate(period)]
        return state, found[0].mapped(lambda *x: np.stack(x), *found[1:])

    def _pass(self, options: Options, rows: Rows, period: float, direction: int) -> Answer:
        """Of one series, given and returned in forward order."""
        rows = rows.at(None, slice(None, None, direction))
        if direction < 0:  # The interval before a row is now the one after.
            rows = rows._replace(dt=np.roll(rows.dt, 1, axis=1))
        stage = chain.filtering(self.weights, options, self.channels, direction)
        found = driver.run(self.weights, stage, rows, np.array([period]), True, self.progress)
        return found.mapped(lambda x: x[0, ::direction])

    def _less_tones(self, rows: Rows, period: float) -> Rows:
        found = [self._pass(self.options, rows, period, x).tones for x in (1, -1)]
        before = np.isfinite(rows.y).cumsum(0)
        ahead, back = (
            np.minimum(x / _TONE_ROWS, 1) ** 4 + 1e-12 for x in (before, before[-1] - before)
        )
        return rows._replace(y=rows.y - (ahead * found[0] + back * found[1]) / (ahead + back))

    def _passes(self, rows: Rows, period: float) -> tuple[np.ndarray, np.ndarray, Answer, Answer]:
        """The readings that count, where others were left out as wrong, and both passes."""
        options = dataclasses.replace(self.options, bandwidth=(), tones=(), steadiness=0.0)
        traits, y = options.traits(self.channels), np.where(np.isfinite(rows.y), rows.y, np.nan)
        ahead = self._pass(options, rows, period, 1)
        wrong = np.asarray(ahead.refused(y))  # Only this pass decides which came too fast.
        # Backwards, a slow sensor's value would be news on the last of its rows.
        columns = zip(y.T, np.asarray(ahead.value).T, strict=True)
        held = np.column_stack([screening.stale(*x) for x in columns])
        held &= ~np.asarray(traits.on_change)
        y, options = np.where(wrong | held, np.nan, y), dataclasses.replace(options, max_rate=())
        back = self._pass(options, rows._replace(y=y), period, -1)
        glitches = np.zeros_like(wrong)
        for n in np.flatnonzero(np.asarray(traits.outliers) >= 0).tolist():
            both = _channel(ahead, n), _channel(back, n)
            glitches[:, n] = screening.lone_glitches(y[:, n], *both, bool(traits.wraps[n]))
        if glitches.any():
            y = np.where(glitches, np.nan, y)
            ahead, back = (self._pass(options, rows._replace(y=y), period, x) for x in (1, -1))
        return y, wrong | glitches, ahead, back

    def _trust(self, ahead: Answer, back: Answer, driven: bool) -> np.ndarray:
        """Where one pass is much the surer, it knew a cause that similar stretches cannot show."""
        widths = np.array([_usual(x.upper - x.lower) for x in (ahead, back)])
        symmetry = (widths.min(0) / np.maximum(widths.max(0), 1e-300)) ** (1 + driven)
        if correction := self.weights.params.get("correction"):
            symmetry *= 1 - np.asarray(correction["share"])
        return np.interp(symmetry, _LOPSIDED, (0, 1))

    def _smoothed(self, rows: Rows, period: float) -> Answer:
        rows = self._less_tones(rows, period) if self.options.tones else rows
        rows = _evened(rows)
        traits, driven = self.options.traits(self.channels), rows.inputs.size > 0
        wraps, (y, wrong, ahead, back) = np.asarray(traits.wraps), self._passes(rows, period)
        steps, usual = _steps(np.asarray(rows.dt), period)
        strides = usual * np.array([_stride(x, steps) for x in y.T])
        whiteness = np.interp(
            _usual(ahead.noise_time) / strides, [*_WHITENESS], [*_WHITENESS.values()]
        )
        channels, times = list[Answer](), np.cumsum(steps)
        for n, white in enumerate(whiteness):
            both, wrapped = (_channel(ahead, n), _channel(back, n)), bool(wraps[n])
            channels.append(passes.combine(y[:, n], *both, wrapped, driven, white))
            gaps.fill(channels[-1], *both, y[:, n], times, wrapped)
        answer = channels[0].mapped(lambda *x: np.column_stack(x), *channels[1:])
        if self.refine:
            trust = whiteness * self._trust(ahead, back, driven)
            answer = refinement.refined(answer, y, steps, usual, wraps, trust)
        for n in np.flatnonzero(np.asarray(traits.bandwidth) > 0).tolist():
            band_limit.limit(
                _channel(answer, n), steps, usual, float(traits.bandwidth[n]), bool(wraps[n])
            )
        answer = answer._replace(rate_reach=rate_reach(answer, usual), noise_time=ahead.noise_time)
        standing = np.asarray(traits.on_change)
        answer = answer.mapped(lambda own, held: np.asarray(np.where(standing, held, own)), ahead)
        surprise = np.where(
            np.isnan(y), (rows.y - answer.value) / (answer.noise + 1e-300), answer.surprise
        )
        refused = ahead.refused(rows.y) | ~np.isfinite(rows.y)
        return answer._replace(
            rejected=np.maximum(answer.rejected, wrong),
            surprise=np.where(refused, np.nan, surprise),
        )


def _stride(y: np.ndarray, steps: np.ndarray) -> float:
    """The usual time between a channel's readings, as the core counts it: gaps are left aside."""
    rows = np.diff(np.flatnonzero(np.isfinite(y)))
    if len(rows) < 2:
        return 1.0
    return float(np.minimum(rows[1:], rows[:-1]).mean() * steps.clip(1e-9, _OUTAGE).mean())


def _evened(rows: Rows) -> Rows:
    """False stamps give way to even ones, but for outages."""
    dt = np.asarray(rows.dt)
    _, in_bursts, pause, _ = rhythm(dt)
    y = np.where(np.isfinite(rows.y), rows.y, np.nan)
    if not screening.stamps_are_false(y, dt, bool(in_bursts)):
        return rows
    return rows._replace(dt=np.where(dt > 3 * pause, dt, np.mean(np.minimum(dt, pause)[1:])))


def _steps(dt: np.ndarray, period: float) -> tuple[np.ndarray, float]:
    """The intervals in periods, and the period."""
    found = rhythm(dt)
    typical = found.mean if found.in_bursts else found.median
    usual = float(np.nan_to_num(typical, nan=1) if np.isnan(period) else period)
    return np.where(np.isnan(dt), 1, dt / usual), usual
