"""The least and the most that each state can be, and the readings that they rule out."""

import dataclasses

import numpy as np

from filterfm_jax.interface.arrays import Numbers, namespace
from filterfm_jax.stages.protocol import Answer, Rows, Stage, Start, State

Bounds = tuple[tuple[float, ...], ...]

_KEPT, _FEWEST = 16, 3  # Readings that tell the noise, and the second differences that it takes.
_SLACK = 0.1  # A share of the range, by which a sound sensor may be off.
_DEVIATIONS = 6.0


def bounded(answer: Answer, bounds: Bounds) -> Answer:
    """The median and quantiles of a clipped state are the clipped ones. At a bound it rests."""
    if not bounds:
        return answer
    xp, (least, most) = namespace(answer), map(np.array, bounds)
    resting = (answer.value < least) | (answer.value > most)
    return answer._replace(
        value=answer.value.clip(least, most),
        lower=answer.lower.clip(least, most),
        upper=answer.upper.clip(least, most),
        rate=xp.where(resting, 0, answer.rate),
        acceleration=xp.where(resting, 0 * answer.acceleration, answer.acceleration),
    )


def _scatter(readings: Numbers) -> Numbers:
    """The median second difference along the last axis, or NaN if there are too few.

    For white noise it is 1.65 deviations, and about one where a bound hides half of the readings.
    """
    xp = namespace(readings)
    sizes = xp.sort(xp.abs(xp.diff(readings, 2)))
    count = xp.isfinite(sizes).sum(-1)
    median = xp.take_along_axis(sizes, count[..., None] // 2, -1)[..., 0]
    return xp.where(count >= _FEWEST, median, np.nan)


@dataclasses.dataclass(frozen=True)
class Bounded:
    """If the states are what is `read`, a reading that lies far outside counts as none.

    Far is more than the noise explains, and more than a tenth of the range. Nearer readings stay,
    since leaving out one side of the noise would push the estimate away from the bound. A lone
    bound's range is its own size, or the `reach` of the readings from it.
    """

    inner: Stage
    bounds: Bounds
    read: bool = False

    def init(self, start: Start) -> State:
        series, channels = len(start.period), len(self.bounds[0])
        own = {
            "bounds/recent": np.full((series, _KEPT, channels), np.nan),
            "bounds/reach": np.zeros((series, 1, channels)),
        }
        return self.inner.init(start) | (own if self.read else {})

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        if not self.read:
            state, answer = self.inner.advance(state, rows)
            return state, bounded(answer, self.bounds)
        own, far, sure = self._screened(state, rows)
        xp = namespace(far)
        state, answer = self.inner.advance(state, rows._replace(y=xp.where(far, np.nan, rows.y)))
        if xp is not np or far.any():
            # Until there is a scale to judge by, the bound is the best guess.
            answer = answer.believing(rows.y, far & ~sure & xp.isnan(answer.value))
            answer = answer._replace(rejected=xp.where(far & sure, 1, answer.rejected))
        return state | own, bounded(answer, self.bounds)

    def _screened(self, state: State, rows: Rows) -> tuple[State, Numbers, Numbers]:
        """Its next state, the readings that are far outside, and where that is certain."""
        recent, (least, most) = state["bounds/recent"], map(np.array, self.bounds)
        xp, lone = namespace(recent, rows), np.isinf(most - least)
        edge = np.nan_to_num(np.where(np.isinf(least), most, least), posinf=0)
        y = xp.where(xp.isfinite(rows.y), rows.y, np.nan)
        beyond = xp.maximum(least - y, y - most)

        # The readings within the bounds are packed together, and `ends` counts those before a row.
        inside = xp.concatenate([xp.ones(recent.shape, bool), beyond <= 0], 1)
        order, ends = xp.argsort(~inside, 1, stable=True), inside.cumsum(1)[:, _KEPT - 1 :]
        packed = xp.take_along_axis(xp.concatenate([recent, y], 1), order, 1)
        latest = [xp.abs(xp.take_along_axis(packed, ends - n, 1) - edge) for n in (1, 2)]
        reach = xp.maximum(state["bounds/reach"], xp.nan_to_num(xp.minimum(*latest)))
        reach = xp.maximum.accumulate(reach, axis=1)
        given = np.where(lone, np.abs(edge), most - least)
        span = xp.maximum(given, lone * reach[:, :-1])

        lags, far = np.arange(-_KEPT, 0), beyond > _SLACK * span
        at = np.nonzero(far) if xp is np else np.indices(y.shape)
        scatter = _scatter(packed[at[0][..., None], ends[*at][..., None] + lags, at[2][..., None]])
        if xp is np:
            scatter, found = np.full(y.shape, np.nan), scatter
            scatter[at] = found
        noise = xp.where(xp.isnan(rows.noise_std), scatter, rows.noise_std)
        own = {
            "bounds/recent": xp.take_along_axis(packed, ends[:, -1:] + lags[:, None], 1),
            "bounds/reach": reach[:, -1:].copy(),
        }
        sure = (given > 0) | (noise + span > 0)
        return own, far & ~(beyond <= _DEVIATIONS * noise), sure
