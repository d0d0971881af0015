"""Runs a list of predictors side by side, scores each one, and blends them by their scores."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from filterfm_jax.legacy.constants import (
    COPIED,
    FURTHEST_PREDICTION,
    FURTHEST_REGRESSION,
    HIDDEN_SCORE,
    RECENT_SHARE,
)
from filterfm_jax.legacy.predictors.arithmetic import between, quotient
from filterfm_jax.legacy.predictors.protocol import (
    Context,
    Correction,
    Flags,
    Prediction,
    Predictor,
    Reading,
    Signals,
    Sizes,
    Stack,
    restarted,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scoring:
    """A score is a running mean of squared errors, in innovation variances. Lower is better.

    Attributes:
        spans: The readings over which the fast and the slow score are averaged.
        worst: The most that one error counts for.
        fast_share: How much of the fast score joins the slow one in the blend.
        sharpness: A prediction's weight in the blend is its score to minus this power.
        first_sharpness: The power at a stream's start, when scores are still chance.
        sharpening: What each reading adds to it.
        muted_handicap: What is added to the log of a muted predictor's score.
    """

    spans: tuple[float, float] = (12.0, 200.0)
    worst: float = 50.0
    fast_share: float = 0.1
    sharpness: float = 16.0
    first_sharpness: float = 2.0
    sharpening: float = 0.5
    muted_handicap: float = 10.0


class BankState(NamedTuple):
    """`scores` has the predictions first, then the regressions."""

    predictors: tuple[PyTree, ...]
    scores: Float[Array, "2 scored signals"]


class Blend(NamedTuple):
    """All the predictions, and their weighted means. The weights are those that have velocities.

    `vouching` are the predictions that can vouch for a wild reading. Where a channel is `copied`,
    another holds the same readings, noise and all.
    """

    levels: Stack
    level: Signals
    rate: Signals
    relative_variance: Signals
    velocity_weights: Stack
    vouching: Stack
    copied: Flags


class Candidates(NamedTuple):
    """What the predictors offer the network, in the order of their list. See `Correction`.

    Levels are offsets from `blend`, `rates` from `rate`, and `accelerations` from `acceleration`.
    """

    blend: Signals
    rate: Signals
    scored: Stack
    scores: Float[Array, "2 scored signals"]
    corrected: Stack
    rates: Stack
    acceleration: Signals
    accelerations: Stack
    variances: Float[Array, "_ 2 signals"]
    features: Stack


def _joined(parts: Iterable[Stack | None], signals: int) -> Stack:
    return jnp.concatenate([jnp.zeros((0, signals)), *(x for x in parts if x is not None)])


def _mean(weights: Stack, values: Stack) -> Signals:
    return quotient((weights * values).sum(0), weights.sum(0))


@dataclasses.dataclass(frozen=True)
class Bank:
    """`muted` names predictors that an ablation hides from the network."""

    predictors: tuple[Predictor, ...]
    scoring: Scoring
    muted: tuple[str, ...] = ()

    @property
    def num_predictions(self) -> int:
        return sum(predictor.num_predictions for predictor in self.predictors)

    @property
    def audible(self) -> Float[np.ndarray, "scored 1"]:
        """One for each scored estimate, or zero if its predictor is muted."""
        heard = [self._heard(predictor) for predictor in self.predictors]
        counts = [p.num_predictions for p in self.predictors]
        counts += [p.num_regressions for p in self.predictors]
        return np.repeat(2 * heard, counts).astype(np.float32)[:, None]

    def _heard(self, predictor: Predictor) -> bool:
        return predictor.name not in self.muted

    def init(self, sizes: Sizes) -> BankState:
        states = tuple(predictor.init(sizes) for predictor in self.predictors)
        return BankState(states, jnp.ones((2, len(self.audible), sizes.lanes), jnp.float32))

    def _handicaps(self, scores: Float[Array, "2 scored signals"]) -> Stack:
        fast, slow = scores[:, : self.num_predictions]
        muted = 1 - self.audible[: self.num_predictions]
        log_score = jnp.log(slow + self.scoring.fast_share * fast + 1e-6)
        return log_score + self.scoring.muted_handicap * muted

    @property
    def _copying(self) -> Bool[np.ndarray, "scored 1"]:
        flags = [p.reads_neighbours for p in self.predictors for _ in range(p.num_regressions)]
        return np.array([False] * self.num_predictions + flags)[:, None]

    def _bounded(
        self, found: tuple[Prediction, ...], trend: Signals, context: Context, unread: Flags
    ) -> tuple[Prediction, ...]:
        """Between a slow sensor's readings, only the trend filters know anything."""
        reach = FURTHEST_PREDICTION * jnp.sqrt(context.spread + context.variance)

        def bounded(predictor: Predictor, levels: Stack | None) -> Stack | None:
            if levels is not None and predictor.extrapolates:
                levels = between(levels, trend, context.mean, reach)
            counted = levels is not None and predictor.counts_rows
            return jnp.where(unread, trend, cast(Stack, levels)) if counted else levels

        pairs = zip(self.predictors, found, strict=True)
        return tuple(x._replace(levels=bounded(p, x.levels)) for p, x in pairs)

    def predict(
        self, state: BankState, context: Context, bridged: bool, fresh: Flags
    ) -> tuple[BankState, Blend]:
        """Once `bridged`, predictors that count rows only miss by a part of a period."""
        pairs = zip(self.predictors, state.predictors, strict=True)
        states, found = zip(*(p.predict(own, context) for p, own in pairs), strict=True)
        scoring, signals = self.scoring, context.sizes.lanes
        edges = np.cumsum([p.num_predictions for p in self.predictors])[:-1].tolist()

        def steady(stack: Stack) -> Stack:
            """The rows of the predictors that always answer."""
            parts = zip(jnp.split(stack, edges), found, strict=True)
            return _joined((part for part, x in parts if x.active is None), signals)

        handicaps = self._handicaps(state.scores)
        power = scoring.first_sharpness + scoring.sharpening * context.taken
        lead = (steady(handicaps).min(0) - handicaps).clip(max=1)
        weights = jnp.exp(jnp.minimum(power, scoring.sharpness) * lead) + 1e-20
        shares = jnp.split(weights, edges)

        moving = [share for share, x in zip(shares, found, strict=True) if x.velocities is not None]
        by_velocity = _joined(moving, signals)
        rate = _mean(by_velocity, _joined((x.velocities for x in found), signals))
        if bridged:
            late = rate * (context.dt - jnp.maximum(jnp.round(context.dt), 1))
            found = tuple(
                x._replace(levels=x.levels + late) if p.counts_rows else x
                for p, x in zip(self.predictors, found, strict=True)
            )
        copied = jnp.zeros_like(fresh)
        if context.habits is not None:
            trends = _joined((x.levels for x in found if x.velocities is not None), signals)
            unread, fast = context.habits.slow & ~fresh, state.scores[0]
            found = self._bounded(found, _mean(by_velocity, trends), context, unread)
            regressed = jnp.where(self._copying, fast, jnp.inf).min(0)
            copied = fresh & (regressed < COPIED * fast[: self.num_predictions].min(0))

        # Where a predictor has no answer, the blend of the steady ones takes its place.
        level = fallback = _mean(
            steady(weights), steady(_joined((x.levels for x in found), signals))
        )
        levels = []
        for predictor, prediction, share in zip(self.predictors, found, shares, strict=True):
            own = prediction.levels
            if prediction.active is not None:
                own = jnp.where(prediction.active & self._heard(predictor), own, fallback)
                level += (share / weights.sum(0) * (own - fallback)).sum(0)
            levels.append(own)
        return state._replace(predictors=states), Blend(
            levels=_joined(levels, signals),
            level=level,
            rate=rate,
            relative_variance=_mean(
                by_velocity, _joined((x.relative_variances for x in found), signals)
            ),
            velocity_weights=by_velocity,
            vouching=_joined(
                (x for p, x in zip(self.predictors, levels, strict=True) if p.vouches), signals
            ),
            copied=copied,
        )

    def update(
        self,
        state: BankState,
        context: Context,
        blend: Blend,
        reading: Reading,
        growth: Signals,
        innovation: Signals,
    ) -> tuple[BankState, Candidates]:
        """`innovation` is from before the outlier gate."""
        pairs = zip(self.predictors, state.predictors, strict=True)
        states, found = zip(*(p.update(own, context, reading) for p, own in pairs), strict=True)
        signals = context.sizes.lanes
        regressions, spans = (
            _joined((x.regressions for x in found), signals),
            jnp.array(self.scoring.spans)[:, None, None],
        )
        if context.habits is not None:
            reach = FURTHEST_REGRESSION * jnp.sqrt(context.variance * growth)
            regressions = between(regressions, blend.level, blend.level + innovation, reach)
            recent = jnp.where(context.habits.pace > 1, 1 + RECENT_SHARE * reading.taken, jnp.inf)
            spans = jnp.minimum(spans, jnp.stack([recent + jnp.inf, recent])[:, None])
        scored = jnp.concatenate([blend.levels, regressions])
        errors = (reading.value - scored) ** 2 / (reading.variance * growth)
        scores = reading.averaged(state.scores, jnp.minimum(errors, self.scoring.worst), spans)
        hidden = self._copying & blend.copied
        best = jax.lax.stop_gradient(scores[:, : self.num_predictions]).min(1, keepdims=True)

        rate = _mean(blend.velocity_weights, _joined((x.velocities for x in found), signals))
        accelerations = _joined((x.accelerations for x in found), signals)
        acceleration = _mean(blend.velocity_weights, accelerations)
        offers = [
            _as_offsets(correction, blend.level, rate, self._heard(predictor))
            for predictor, correction in zip(self.predictors, found, strict=True)
        ]
        return BankState(states, scores), Candidates(
            blend=blend.level,
            rate=rate,
            scored=self.audible * jnp.where(hidden, 0, scored - blend.level),
            scores=jnp.where(hidden, HIDDEN_SCORE * best, scores),
            corrected=_joined((x.levels for x in offers), signals),
            rates=_joined((x.rates for x in offers), signals),
            acceleration=acceleration,
            accelerations=accelerations - acceleration,
            variances=_joined((x.variances for x in offers), signals).reshape(-1, 2, signals),
            features=_joined((x.features for x in offers), signals),
        )

    def bridge(self, state: BankState, context: Context, most: int) -> BankState:
        """Takes the predictors that count rows through the periods that had none."""
        dropped = jnp.round(context.dt) - 1
        counting = {
            n: own for n, own in enumerate(state.predictors) if self.predictors[n].counts_rows
        }

        def skipped(states: PyTree, signals: Flags) -> PyTree:
            return {n: self.predictors[n].skip(own, context, signals) for n, own in states.items()}

        def period(index: Array, states: PyTree) -> PyTree:
            signals = dropped > index
            return jax.lax.cond(signals.any(), skipped, lambda kept, _: kept, states, signals)

        # A loop of fixed length can be differentiated.
        bridged = jax.lax.cond(
            (dropped > 0).any(),
            lambda: jax.lax.fori_loop(0, most, period, counting),
            lambda: counting,
        )
        return state._replace(
            predictors=tuple(bridged.get(*x) for x in enumerate(state.predictors))
        )

    @property
    def phases(self) -> list[int]:
        return sorted({phase for predictor in self.predictors for phase in predictor.scheduled})

    def refresh(self, state: BankState, context: Context, phase: int) -> BankState:
        pairs = zip(
            (p.scheduled.get(phase) for p in self.predictors), state.predictors, strict=True
        )
        return state._replace(
            predictors=tuple(do(own, context) if do else own for do, own in pairs)
        )

    def restart(self, state: BankState, sizes: Sizes, signals: Flags) -> BankState:
        pairs = zip(self.predictors, state.predictors, strict=True)
        states = tuple(p.restart(own, sizes, signals) for p, own in pairs)
        return BankState(states, restarted(signals, jnp.ones_like(state.scores), state.scores))


def _as_offsets(correction: Correction, level: Signals, rate: Signals, heard: bool) -> Correction:
    """Measures a correction from the blend. What is inactive or muted comes out as zero."""
    active = heard if correction.active is None else correction.active & heard

    def offset(part: Stack | None, origin: Signals | float = 0.0) -> Stack | None:
        return None if part is None else jnp.where(active, part - origin, 0)

    return Correction(
        levels=offset(correction.levels, level),
        rates=offset(correction.rates, rate),
        variances=offset(correction.variances),
        features=offset(correction.features),
    )
