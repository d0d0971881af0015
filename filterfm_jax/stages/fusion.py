"""Makes one reading of several sensors of the same quantity, each weighed by its noise.

The sensors are first filtered as they are, which tells each one's noise and its outliers, and how
far it stands from the first of its group. The fused reading is then filtered in its turn.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from filterfm_jax.interface.arrays import Numbers, namespace, with_columns
from filterfm_jax.interface.estimate import BAND_DEVIATIONS
from filterfm_jax.stages import recursions
from filterfm_jax.stages.protocol import PER_CHANNEL, Answer, Rows, Stage, Start, State

Groups = tuple[tuple[int, ...], ...]
PerSensor = Float[Numbers, "series *steps sensors"]

_CORRELATED_ROWS = 24.0  # So many rows of filtered values hold one independent difference.
_LEAST_ROWS = 30  # Before that, no sensor is suspected.
_APART, _TOGETHER = 8.0, 3.0  # In deviations: where a sensor is dropped, and where it is back.
_LEASH = 4.0  # In the surest sensor's deviations.
_SHOCK_KEPT = 0.8
_OLDEST = 1e4  # In rows. A count up to it is exact in float32.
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


_ENTRIES = [f"fusion/{name}" for name in FusionState._fields]


class _Joined(NamedTuple):
    """For each group: one reading with its noise, and the surest sensor's own estimate."""

    y: Numbers
    noise_std: Numbers
    surest: Numbers
    reach: Numbers


def filtered(channels: int, groups: Groups) -> list[int]:
    """The channels that are left, where each group goes by its first."""
    merged = {channel for group in groups for channel in group[1:]}
    return [channel for channel in range(channels) if channel not in merged]


@dataclasses.dataclass(frozen=True)
class Fused:
    """`alone` filters the groups' channels, one group after another. `inner` filters the rest, and
    each group's fused reading in the place of its first.
    """

    inner: Stage
    alone: Stage
    channels: int
    groups: Groups
    angles: tuple[int, ...]
    keep_outliers: bool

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

    def init(self, start: Start) -> State:
        zero = np.zeros((len(start.period), len(self.sensors)), np.float32)
        return self.inner.init(start) | self.alone.init(start) | dict.fromkeys(_ENTRIES, zero)

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        firsts, left = [group[0] for group in self.groups], filtered(self.channels, self.groups)
        state, alone = self.alone.advance(state, given := rows.of_channels(self.sensors))
        counted = alone.refused(given.y) | (not self.keep_outliers)
        alone = alone._replace(rejected=alone.rejected * counted)
        kept, joined = self._fuse(FusionState._make(state[x] for x in _ENTRIES), given, alone)
        fused = rows._replace(
            y=with_columns(rows.y, firsts, joined.y),
            noise_std=with_columns(rows.noise_std, firsts, joined.noise_std),
        )
        state, answer = self.inner.advance(state, fused.of_channels(left))
        source = {channel: group[0] for group in self.groups for channel in group}
        place = {channel: index for index, channel in enumerate(left)}
        columns = np.array([place[source.get(n, n)] for n in range(self.channels)])
        answer = answer.mapped(lambda x: x[..., columns])
        own = {
            name: with_columns(x, self.sensors, getattr(alone, name))
            for name in PER_CHANNEL
            if (x := getattr(answer, name)) is not None
        }
        return state | dict(zip(_ENTRIES, kept, strict=True)), self._leashed(
            answer._replace(**own), joined
        )

    def _learned(
        self, state: FusionState, learn: Numbers, miss: PerSensor, doubt: PerSensor
    ) -> FusionState:
        """The weighted moments after each row. `miss` is measured from the state's offset."""
        xp = namespace(state, learn, miss, doubt)
        offset, scatter, error, rows = (x[:, None] for x in state[:4])
        unit = xp.where(rows > 0, error, xp.maximum(doubt.max(1, keepdims=True), 1e-37))
        weights = learn * (unit / xp.where(learn, doubt, unit)).clip(max=1e9) ** 2
        total, miss = (rows > 0) + weights.cumsum(1), learn * (miss / unit).clip(-1e9, 1e9)
        total = xp.where(total > 0, total, 1)
        shift = (weights * miss).cumsum(1) / total
        variance = ((scatter / unit) ** 2 + (weights * miss**2).cumsum(1)) / total - shift**2
        rows = rows + learn.cumsum(1)
        scatter, error = unit * xp.sqrt(variance.clip(1e-30)), (rows > 0) * unit / xp.sqrt(total)
        return state._replace(offset=offset + unit * shift, scatter=scatter, error=error, rows=rows)

    def _compared(self, state: FusionState, *block: PerSensor) -> tuple[FusionState, FusionState]:
        """Which rows to learn from depends on what was learned, so it guesses until that holds."""
        xp, first = namespace(state, block), self._references
        apart, doubt, surprise, repeat, present, company = block
        count = np.arange(1, apart.shape[1] + 1, dtype=np.float32)[None, :, None]
        read, known, ones = present > 0, doubt > 0, xp.ones_like(apart)
        # A new value counts for as long as it repeats, until another sensor can speak to it.
        stuck = recursions.latest(state.stuck, read & ((repeat == 0) | (company > 0)), repeat)
        fading = np.float64(_SHOCK_KEPT) ** count.astype(float)
        shock = (
            xp.maximum(state.shock[:, None], xp.maximum.accumulate(surprise / fading, axis=1))
            * fading
        )
        age = xp.minimum(count - recursions.latest(-state.age, read, count * ones), _OLDEST)
        culprit = xp.where(shock[..., first] > 2 * shock, -1, 1)  # In doubt, the reference stands.
        witnessed = xp.where(culprit < 0, read, read[..., first])
        moving = stuck + stuck[..., first] == 0  # One that is stuck must not frame the other.
        # The one that has waited longer may have slept through a change, unless it reads now.
        waited = recursions.earlier(state.age, age)
        awake = (read | (waited < waited[..., first])) & (
            read[..., first] | (waited[..., first] < waited)
        )
        fit = (xp.maximum(shock, shock[..., first]) < _APART) & known & awake & moving
        miss, learn = self._wrapped(apart - state.offset[:, None]), xp.zeros_like(fit)
        while True:
            after = self._learned(state, learn, miss, doubt)
            offset, scatter, _, rows = map(recursions.earlier, state[:4], after[:4])
            deviations = xp.abs(self._wrapped(apart - offset)) / xp.where(
                known, xp.hypot(scatter, doubt), np.inf
            )
            odd, met = (
                (deviations > _APART) & (rows > _LEAST_ROWS),
                (deviations <= _TOGETHER) | ~moving,
            )
            blamed = recursions.latest(state.blame != 0, met | (odd & witnessed), ~met)
            begun = blamed & ~recursions.earlier(state.blame != 0, blamed)
            blame = blamed * recursions.latest(state.blame, begun, 1.0 * culprit)
            guess, learn = learn, fit & ~odd & ~blamed
            if len(count[0]) == 1 or (guess == learn).all():
                break
        after = self._learned(state, learn, miss, doubt)._replace(
            shock=shock, stuck=stuck, blame=blame, age=age
        )
        return FusionState._make(x[:, -1].astype(np.float32) for x in after), after

    def _fuse(self, state: FusionState, rows: Rows, alone: Answer) -> tuple[FusionState, _Joined]:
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
        state, found = recursions.by_blocks(self._compared, state, *map(xp.nan_to_num, parts))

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
        return state, _Joined(*self._combined(rows.y - offset, noise, used, alone), *witness)

    def _surest(self, values: Numbers, reaches: Numbers) -> tuple[Numbers, Numbers]:
        xp = namespace(values, reaches)
        by_group = xp.where(self._members.T > 0, reaches[..., None, :], np.inf)
        return xp.take_along_axis(values, by_group.argmin(-1), -1), by_group.min(-1)

    def _leashed(self, answer: Answer, fused: _Joined) -> Answer:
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
