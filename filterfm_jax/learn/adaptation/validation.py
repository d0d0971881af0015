"""Compares models by how well they predict held-out readings. No truth is needed."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from filterfm_jax.learn.adaptation.records import stacked
from filterfm_jax.model import chain, driver
from filterfm_jax.model.options import Options
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.equations import Corrected
from filterfm_jax.stages.protocol import Answer, Rows, Start, State

_CLEARLY = 2.0  # In standard errors.
_LEAST_GAIN = 0.002
_WILDEST = 5.0  # In deviations. A larger miss counts as no more.
_POOLING = 300.0  # As a correction's `habit`, for the share of all channels together.
_LONGEST = 4  # In mean lengths. A longer run is cut, since the others are padded to it.
_CARRIED = 0.35
_LEAST_SHARE = 0.02


@dataclasses.dataclass(frozen=True)
class _Given:
    """A stage whose answer is already known."""

    answer: Answer

    def init(self, start: Start) -> State:
        return {}

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        return state, self.answer


@dataclasses.dataclass(frozen=True)
class Trial:
    """`first` is the unadapted model's answer, and `unit` the size of its misses."""

    rows: Rows
    first: Answer
    scored: Bool[np.ndarray, "series steps channels"]
    unit: Float[np.ndarray, "channels"]

    @classmethod
    def of(cls, runs: list[Rows], base: Weights) -> "Trial":
        longest = _LONGEST * sum(len(x.y) for x in runs) // len(runs)
        rows = stacked([x.at(slice(longest)) for x in runs])
        first = _filtered(base, rows, 1.0)
        scored = np.asarray(first.accepted(rows.y)) & (np.asarray(first.prior_width) > 0)
        misses = np.ma.array(np.abs(rows.y - np.asarray(first.prior)), mask=~scored)
        unit = 1.5 * np.ma.median(misses, axis=(0, 1)).filled(0)
        return cls(rows, first, scored & (unit > 0), np.where(unit > 0, unit, 1))

    def run(self, weights: Weights, period: float = 1.0) -> Answer:
        return _filtered(weights, self.rows, period)

    def corrected(self, params: dict, base: Answer) -> Answer:
        stage = Corrected(_Given(base), params)
        return stage.advance(stage.init(Start(np.ones(len(self.rows.y)))), self.rows)[1]

    def _misses(self, answer: Answer) -> Float[np.ndarray, "series steps channels"]:
        misses = np.nan_to_num((self.rows.y - np.asarray(answer.prior)) / self.unit, nan=_WILDEST)
        return self.scored * misses.clip(-_WILDEST, _WILDEST)

    def error(self, answer: Answer) -> float:
        return float(np.sqrt(np.sum(self._misses(answer) ** 2) / max(self.scored.sum(), 1)))

    def is_better(self, answer: Answer, rival: Answer) -> bool:
        """A paired test on rows, since channels of one row may err together."""
        ours, theirs = ((self._misses(x) ** 2).sum(2) for x in (answer, rival))
        gain, spread = np.sum(theirs - ours), np.linalg.norm(theirs - ours)
        return bool(gain > max(_CLEARLY * spread, _LEAST_GAIN * theirs.sum()))

    def leaves_white(self, answer: Answer) -> Bool[np.ndarray, "channels"]:
        """Whether little of each miss carries over to the next reading.

        Coloured noise carries over by its autocorrelation, whatever a filter makes of it. So this
        clears a channel whose spectrum is tilted only by a fast signal that is now foreseen.
        """
        width = np.nan_to_num(np.asarray(answer.prior_width))
        settled = width <= 1.5 * np.ma.median(np.ma.array(width, mask=~self.scored), (0, 1)).data
        misses = (self._misses(answer) * settled)[:, :-1] * self.scored[:, 1:]
        later = (self.rows.y[:, 1:] - np.asarray(answer.prior)[:, :-1]) / self.unit
        products, power = misses * np.nan_to_num(later), (misses**2).sum((0, 1))
        return products.sum((0, 1)) + np.sqrt((products**2).sum((0, 1))) < _CARRIED * power

    def shares(self, params: dict, base: Answer) -> Float[np.ndarray, "channels"]:
        """Each channel's best mix of the equations with `base`, drawn towards that of them all."""
        alone = {"share": np.ones_like(params["scale"]), "habit": np.full((), 1e20, np.float32)}
        own = self.corrected(params | alone, base)
        theirs = self._misses(base)
        lead = theirs - self._misses(own)
        agreement, size = (theirs * lead).sum((0, 1)), (lead**2).sum((0, 1))
        pooled = agreement.sum() / (size.sum() + 1e-12)
        found = ((agreement + _POOLING * pooled) / (size + _POOLING)).clip(_LEAST_SHARE, 1)
        return (found * self.scored.any((0, 1))).astype(np.float32)


def _filtered(weights: Weights, rows: Rows, period: float) -> Answer:
    series, _, channels = rows.y.shape
    stage, timed = (
        chain.of(weights, Options(channels, rows.inputs.shape[2])),
        rows._replace(dt=rows.dt * period),
    )
    return driver.run(weights, stage, timed, np.full(series, period), whole=True)
