"""Smoothing, which uses later rows too. It runs on the host, above either back end."""

import dataclasses
import operator
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from filterfm_jax.constants import ODD_START, PERIOD_TOLERANCE
from filterfm_jax.intervals import far, rhythm
from filterfm_jax.model import chain, driver
from filterfm_jax.model.options import Options
from filterfm_jax.model.smoothing import band_limit, limits, passes, refinement, whitening
from filterfm_jax.model.smoothing.derivatives import rate_reach
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.protocol import Answer, Rows, Start, State

_TONE_ROWS = 300.0  # A pass that has had so many readings knows its tones.


def _signal(answer: Answer, at: tuple, order: int = 1) -> Answer:
    return answer.mapped(lambda x: x[at][::order])


def _backwards(rows: Rows) -> Rows:
    """The interval before a row is now the one after."""
    turned = rows.at(slice(None), slice(None, None, -1))
    return turned._replace(dt=np.roll(turned.dt, 1, axis=1))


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
        added = noise_time = noise = None
        if self.weights.unrefined is not self.weights:
            rows, added, found = self.whitened(rows, period)
            noise, noise_time = found.noise, found.noise_time
        answer = self._joined(rows, period, added)
        if added is not None and noise is not None:
            coloured = added.any(1, keepdims=True)
            usual = np.nanmedian(
                np.where(coloured, noise, 0)[:, noise.shape[1] // 3 :], 1, keepdims=True
            )
            answer = answer._replace(
                noise=np.where(coloured, usual, answer.noise), noise_time=noise_time
            )
        return state, answer

    def _run(
        self, weights: Weights, options: Options, rows: Rows, period: np.ndarray, direction: int = 1
    ) -> Answer:
        stage = chain.filtering(weights, options, self.channels, direction)
        bar = self.progress if weights is self.weights.unrefined else None
        return driver.run(weights, stage, rows, period, True, bar)

    def whitened(self, rows: Rows, period: np.ndarray) -> tuple[Rows, np.ndarray, Answer]:
        """The rows less their tones, what would make their noise white, and the evidence."""
        options, weights = dataclasses.replace(self.options, bandwidth=()), self.weights.pretrained
        found = self._run(weights, options, rows, period)
        if options.tones:
            back = self._run(weights, options, _backwards(rows), period).tones[:, ::-1]  # type: ignore[index]
            before = np.isfinite(rows.y).cumsum(1)
            ahead, behind = (
                np.minimum(x / _TONE_ROWS, 1) ** 4 + 1e-12
                for x in (before, before[:, -1:] - before)
            )
            rows = rows._replace(
                y=rows.y - (ahead * found.tones + behind * back) / (ahead + behind)
            )
        traits = options.traits(self.channels)
        added = whitening.changes(np.asarray(rows.y), found, np.asarray(traits.wraps))
        return rows, added * ~np.asarray(traits.on_change), found

    def _joined(
        self, rows: Rows, period: Float[np.ndarray, "series"], added: np.ndarray | None
    ) -> Answer:
        weights, revision = self.weights.unrefined, self.weights.description.settings["revision"]
        options = dataclasses.replace(self.options, bandwidth=(), tones=())
        traits, (y, dt, hint, inputs) = self.options.traits(self.channels), map(np.asarray, rows)
        if added is not None and added.any():
            y, hint = y + added, np.where(added.any(1, keepdims=True), np.nan, hint)
        correction = weights.params.get("correction")
        explained = np.asarray(correction["share"]) if correction else 0.0  # They know the most.
        free, both, wraps = np.isnan(period), list[Answer](), np.asarray(traits.wraps)
        found = rhythm(dt, revision=revision)  # Only the readings can tell the period of bursts.
        period = np.where(free & ~found.in_bursts, found.median, period)
        for order, intervals in ((1, dt.copy()), (-1, _backwards(rows).dt)):
            # As in `filter`, an odd first interval is one period, and so sets no scale.
            first = intervals[:, 1:2]
            first[free[:, None] & (first > 0) & far(first, period[:, None], ODD_START)] = np.nan
            given = Rows(y[:, ::order], intervals, hint[:, ::order], inputs[:, ::order])
            both.append(self._run(weights, options, given, period, order))
            if order == 1:  # The forward pass alone decides which readings came too fast.
                refused = both[0].refused(y)
                y = np.where(refused, np.nan, y) if refused.any() else y
                options = dataclasses.replace(options, max_rate=())
        standing = both[0].mapped(lambda x: x[..., traits.on_change])
        widths = np.array([np.median(np.nan_to_num(x.upper - x.lower), axis=1) for x in both])
        answer = passes.combine(y, both[0], both[1], wraps, inputs.size > 0, jumps=revision > 1)
        symmetry = widths.min(0) / np.maximum(widths.max(0), 1e-300)
        symmetry **= 2 if inputs.size else 1  # With inputs, even a small lead has a cause.
        symmetry *= 1 - explained
        signals = [(n, slice(None), channel) for n, channel in np.ndindex(len(y), y.shape[2])]
        allowed = [
            limits.hull(y[at], _signal(both[0], at), _signal(both[1], at, -1), bool(wraps[at[2]]))
            for at in signals * (revision > 1)
        ]
        del both
        usual = np.nan_to_num(np.where(free & found.in_bursts, found.mean, period), nan=1)
        together = (found.in_bursts & free)[:, None] & (
            dt < PERIOD_TOLERANCE * found.pause[:, None]
        )
        steps = np.where(np.isnan(dt) | together, 1, dt / usual[:, None])
        for series in range(len(y)) if revision > 1 and self.refine else ():
            first_guess = answer.mapped(operator.itemgetter(series))
            better = refinement.refined(
                first_guess, y[series], steps[series], float(usual[series]), wraps, symmetry[series]
            )
            for field, part in zip(answer, better, strict=True):
                if field is not None and part is not None:
                    field[series] = part
        for at, hull in zip(signals, allowed, strict=False):
            limits.limit(_signal(answer, at), y[at], hull, bool(wraps[at[2]]))
        for at in (x for x in signals if traits.bandwidth[x[2]] > 0):
            given_of_signal = steps[at[0]], float(usual[at[0]]), float(traits.bandwidth[at[2]])
            band_limit.limit(_signal(answer, at), *given_of_signal, bool(wraps[at[2]]))
        if added is not None:
            answer = answer._replace(rate_reach=rate_reach(answer, usual) * ~traits.on_change)
        for field, part in zip(answer[:8], standing, strict=False):
            np.asarray(field)[..., traits.on_change] = part
        return answer._replace(rejected=np.maximum(answer.rejected, refused))
