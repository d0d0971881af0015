"""Makes one reading of several sensors of the same quantity, each weighed by its noise.

The sensors are first filtered as they are, which tells each one's noise and its outliers, and how
far it stands from the first of its group. The fused reading is then filtered in its turn.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from filterfm_jax.arrays import Numbers, namespace, scan_rows, with_columns
from filterfm_jax.constants import BAND_DEVIATIONS, MOST_COUNTED
from filterfm_jax.model.backends.protocol import Answer, Rows

Groups = tuple[tuple[int, ...], ...]
PerSensor = Float[Numbers, "*steps series sensors"]

_CORRELATED_ROWS = 24.0  # So many rows of filtered values hold one independent difference.
_LEAST_ROWS = 30  # Before that, no sensor is suspected.
_APART, _TOGETHER = 8.0, 3.0  # In deviations: where a sensor is dropped, and where it is back.
_LEASH = 4.0  # In the surest sensor's deviations.
_SHOCK_KEPT = 0.8
_DOUBTED = 1e-6  # The weight left to a rejected reading, which counts only if it is alone.


class FusionState(NamedTuple):
    """Each sensor against its reference.

    Attributes:
        offset: The weighted mean of their difference, and `scatter` its deviation.
        error: The offset's standard error, if the rows were independent.
        rows: How many went into those.
        shock: The largest recent surprise.
        stuck: One if the latest reading repeated the one before.
        blame: While the two disagree: one if this sensor is at fault, or minus one if the other.
        age: The rows since its last reading.
    """

    offset: PerSensor
    scatter: PerSensor
    error: PerSensor
    rows: PerSensor
    shock: PerSensor
    stuck: PerSensor
    blame: PerSensor
    age: PerSensor


class Fused(NamedTuple):
    """For each group: one reading with its noise, and the surest sensor's own estimate."""

    y: Numbers
    noise_std: Numbers
    surest: Numbers
    reach: Numbers


@dataclasses.dataclass(frozen=True)
class Fusion:
    """Its sensors are the groups' channels, one group after another."""

    groups: Groups
    angles: tuple[int, ...]

    @functools.cached_property
    def sensors(self) -> list[int]:
        return [channel for group in self.groups for channel in group]

    @functools.cached_property
    def _members(self) -> Float[np.ndarray, "sensors groups"]:
        return np.array([[1.0 * (n in group) for group in self.groups] for n in self.sensors])

    @functools.cached_property
    def _references(self) -> np.ndarray:
        return np.array([self.sensors.index(group[0]) for group in self.groups for _ in group])

    def _wrapped(self, x: PerSensor) -> PerSensor:
        turns = namespace(x).round(x / (2 * np.pi))
        return x - 2 * np.pi * turns * np.isin(self.sensors, self.angles)

    def init(self, series: int) -> FusionState:
        zero = np.zeros((series, len(self.sensors)), np.float32)
        return FusionState._make([zero] * len(FusionState._fields))

    def _step(self, state: FusionState, *row: PerSensor) -> tuple[FusionState, FusionState]:
        xp, first = namespace(state, row), self._references
        apart, doubt, surprise, repeat, present, company = row
        # A new value counts for as long as it repeats, until another sensor can speak to it.
        stuck = xp.where(present > 0, repeat * xp.maximum(state.stuck, company), state.stuck)
        shock = xp.maximum(_SHOCK_KEPT * state.shock, surprise)
        known = doubt > 0
        miss = apart - state.offset
        miss = self._wrapped(miss) if self.angles else miss
        deviations = xp.abs(miss) / xp.where(known, xp.hypot(state.scatter, doubt), np.inf)
        parted = (deviations > _APART) & (state.rows > _LEAST_ROWS) & (state.blame == 0)
        culprit = xp.where(shock[:, first] > 2 * shock, -1, 1)  # In doubt, the reference stands.
        parted &= xp.where(culprit < 0, present, present[:, first]) > 0  # A witness must be fresh.
        blame = xp.where(parted, culprit, state.blame * (deviations > _TOGETHER))
        moving = stuck + stuck[:, first] == 0
        blame *= moving  # One that is stuck is left out anyway, and must not frame the other.

        # The one that has waited longer may have slept through a change, unless it reads now.
        own, other = state.age, state.age[:, first]
        read = ((present > 0) | (own < other)) & ((present[:, first] > 0) | (other < own))
        agreed = (deviations <= _APART) | (state.rows <= _LEAST_ROWS)
        calm = xp.maximum(shock, shock[:, first]) < _APART
        learn = calm & known & read & agreed & (blame == 0) & moving
        error, doubt = xp.where(state.rows > 0, state.error, 1), xp.where(known, doubt, 1)
        gain = learn * xp.where(state.rows > 0, (error / xp.hypot(error, doubt)) ** 2, 1)
        kept = (1 - gain) ** 0.5
        updated = FusionState(
            offset=state.offset + gain * miss,
            scatter=kept * xp.hypot(state.scatter, gain**0.5 * miss),
            error=xp.where(learn, gain**0.5 * doubt, state.error),
            rows=state.rows + learn,
            shock=shock,
            stuck=stuck,
            blame=blame,
            age=(1 - present) * xp.minimum(state.age + 1, MOST_COUNTED),
        )
        updated = FusionState._make(x.astype(np.float32) for x in updated)
        return updated, updated

    def fuse(self, state: FusionState, rows: Rows, alone: Answer) -> tuple[FusionState, Fused]:
        """`alone` is the answer to `rows`."""
        xp, first, members = namespace(state, rows, alone), self._references, self._members
        present, deviation = xp.isfinite(rows.y), (alone.upper - alone.lower) / 2 / BAND_DEVIATIONS

        def in_group(x: Numbers) -> Numbers:
            return x @ members @ members.T

        company = 1.0 * (in_group(1.0 * present) > present)
        apart = self._wrapped(alone.value - alone.value[..., first])
        doubt = xp.hypot(deviation, deviation[..., first]) * (first != np.arange(len(first)))
        parts = (
            apart,
            doubt,
            xp.abs(alone.surprise),
            alone.repeat,
            1.0 * present,
            company,
        )
        by_row = [xp.nan_to_num(x).swapaxes(0, 1) for x in parts]
        state, by_time = scan_rows(self._step, state, *by_row)
        found = FusionState._make(x.swapaxes(0, 1) for x in by_time)

        # An offset that chance could explain is mostly left out.
        sure = xp.minimum(xp.abs(found.offset) / xp.maximum(found.error, 1e-37), 1e4) ** 4
        offset = found.offset * sure / (sure + _CORRELATED_ROWS**2)
        is_first = first == np.arange(len(first))
        outvoted = is_first & (2 * in_group(1.0 * (found.blame < 0)) >= members @ members.sum(0))
        failed = (found.blame > 0) | outvoted
        failed |= (found.stuck > 0) & (in_group(xp.isfinite(alone.value) - found.stuck) > 0)
        noise = xp.where(xp.isfinite(rows.noise_std), rows.noise_std, alone.noise)
        used, reach = present & ~failed, _LEASH * xp.hypot(deviation, found.scatter)
        # A reference whose guard keeps its reading as it is has nothing to gain.
        moved = xp.nan_to_num(xp.abs(alone.value - rows.y))
        reach = xp.where(is_first, xp.minimum(reach, 100 * _LEASH * moved), reach)
        witness = self._surest(alone.value - offset, xp.where(used, reach, np.inf))
        return state, Fused(*self._combined(rows.y - offset, noise, used, alone), *witness)

    def _surest(self, values: Numbers, reaches: Numbers) -> tuple[Numbers, Numbers]:
        xp = namespace(values, reaches)
        by_group = xp.where(self._members.T > 0, reaches[..., None, :], np.inf)
        return xp.take_along_axis(values, by_group.argmin(-1), -1), by_group.min(-1)

    def leashed(self, answer: Answer, fused: Fused) -> Answer:
        """Keeps each group's columns near the estimate of its surest sensor, which is guarded."""
        xp, own, group = namespace(answer, fused), np.array(self.sensors), self._members.argmax(1)
        apart = self._wrapped(xp.nan_to_num(answer.value[..., own] - fused.surest[..., group]))
        change = apart.clip(-fused.reach[..., group], fused.reach[..., group]) - apart
        moved = {
            name: with_columns(x := getattr(answer, name), self.sensors, x[..., own] + change)
            for name in ("value", "lower", "upper")
        }
        return answer._replace(**moved)

    def _combined(
        self, y: Numbers, noise: Numbers, used: Bool[Numbers, "..."], alone: Answer
    ) -> tuple[Numbers, Numbers]:
        xp, readings, noises = namespace(y, noise, alone), [], []
        for group in self.groups:
            own = np.array([self.sensors.index(channel) for channel in group])
            counted, level = used[..., own], xp.where(used[..., own], noise[..., own], 0)
            # A sensor that has yet to change has no noise, and counts as the noisiest.
            worst = xp.nan_to_num(level).max(-1, keepdims=True)
            relative = xp.where(level > 0, level, worst) / xp.where(worst > 0, worst, 1)
            trust = counted * xp.maximum(1 - alone.rejected[..., own], _DOUBTED)
            trust /= xp.maximum(trust.max(-1, keepdims=True), _DOUBTED)
            weights = trust / xp.where(worst > 0, xp.maximum(relative, 1e-6), 1) ** 2
            any_read = counted.any(-1)
            total = xp.where(any_read, weights.sum(-1), 1)
            anchor = xp.take_along_axis(y[..., own], counted.argmax(-1)[..., None], -1)
            offsets = xp.where(counted, y[..., own] - anchor, 0)
            if group[0] in self.angles:
                offsets -= 2 * np.pi * xp.round(offsets / (2 * np.pi))
            fused = anchor[..., 0] + (weights * offsets).sum(-1) / total
            readings.append(xp.where(any_read, fused, np.nan))
            noises.append(xp.where(worst[..., 0] > 0, worst[..., 0] / total**0.5, np.nan))
        return xp.stack(readings, -1), xp.stack(noises, -1)
