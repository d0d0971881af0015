"""What the post-filter keeps of a channel: slower estimates, and the spectrum of the readings.

Noise that is smooth from row to row is predictable, so the first network follows it. It shows as a
plateau in the spectrum, below a larger and slower signal.

Levels are offsets from the first network's estimate, in the readings' units. Times are in periods.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from filterfm_jax.interface.requirements import require
from filterfm_jax.legacy.constants import LONGEST_GAP, MOST_COUNTED
from filterfm_jax.legacy.predictors.arithmetic import bounded, chosen, likeness, ratio
from filterfm_jax.legacy.predictors.catalogue import from_entry
from filterfm_jax.legacy.predictors.protocol import Signals, Sizes
from filterfm_jax.legacy.predictors.trend_filters import TrendFilters, TrendState
from filterfm_jax.store import settings

PerRow = Float[Array, "*steps signals"]
Block = Float[Array, "*steps 16 signals"]
BLOCK = 16
READING, SLOWEST, MIDDLE, FASTEST = 0, 5, 8, 12
"""The trend filters that have a part to play besides being candidates."""


class Heard(NamedTuple):
    """One row, as the guard leaves it.

    Attributes:
        motion: Of the estimate, since the row before.
        residual: The latest reading less the estimate, and `innovation` less the prior.
        below: From the estimate down to its band's edge; likewise `above`.
        roughness: The usual change between readings, and `repeats` the share that are none.
        stride: The usual time between `fresh` readings.
        hint: The caller's `noise_std`, or zero.
    """

    motion: PerRow
    residual: PerRow
    innovation: PerRow
    below: PerRow
    above: PerRow
    rate: PerRow
    acceleration: PerRow
    noise: PerRow
    rejected: PerRow
    roughness: PerRow
    repeats: PerRow
    stride: PerRow
    hint: PerRow
    dt: PerRow
    fresh: Bool[Array, "*steps signals"]


class Evidence(NamedTuple):
    """Sizes are running means of absolute values.

    Attributes:
        misses: The size of each trend filter's innovations; `recent` is the same over few readings,
            and `bias` their mean.
        resonators: The last two inner values of each band's two sections.
        bands: The size of each band's output. `peaks` is its mean square over that size's.
            These are in the `unit`, lest the slowest underflow.
        tallies: The sizes of the first network's innovations, residuals and noise, and the likeness
            of its successive innovations.
        unit: The long-run `roughness` and noise together.
        since: The readings since a jump, and `jumps` the share that were one.
    """

    trends: TrendState
    misses: Block
    recent: Block
    bias: Block
    resonators: Float[Array, "*steps 64 signals"]
    bands: Block
    peaks: Block
    tallies: Float[Array, "*steps 4 signals"]
    innovation: PerRow
    unit: PerRow
    count: PerRow  # type: ignore[assignment]
    elapsed: PerRow
    since: PerRow
    jumps: PerRow


@dataclasses.dataclass(frozen=True, kw_only=True)
class Analysis:
    """It has no weights. Its spans count readings.

    Attributes:
        periods: The middles of the fastest band and the slowest, and `quality` their sharpness.
        spans: For the sizes, the recent sizes and the bias.
        outlier: A reading is brought within so many noise deviations of the estimate.
        sudden: In usual misses, where a jump begins. The trend filters then start from the reading.
    """

    trends: TrendFilters = TrendFilters(
        bandwidths=(
            (30.0, 0.6, 0.2, 0.06, 0.015, 0.003),
            (0.5, 0.25, 0.12, 0.05, 0.02, 0.006),
            (0.6, 0.3, 0.14, 0.06),
        )
    )
    periods: tuple[float, float] = (2.25, 160.0)
    quality: float = 2.2
    spans: tuple[float, float, float] = (600.0, 16.0, 5.0)
    outlier: float = 4.0
    sudden: float = 5.5

    def __post_init__(self) -> None:
        counts = tuple(map(len, self.trends.bandwidths))
        require(counts == (6, 6, 4), "trends.bandwidths", "6, 6 and 4 in number", counts)

    @classmethod
    def from_dict(cls, values: Mapping) -> "Analysis":
        return settings.from_dict(cls, {**values, "trends": from_entry(values["trends"])})

    @functools.cached_property
    def _sections(self) -> Float[np.ndarray, "3 16 1"]:
        """Of the bilinear band-pass filter."""
        angle = 2 * np.pi / np.geomspace(*self.periods, BLOCK)
        width = np.tan(angle / (2 * self.quality))
        found = width / (1 + width), 2 * np.cos(angle) / (1 + width), (1 - width) / (1 + width)
        return np.array(found, np.float32)[..., None]

    def init(self, signals: int) -> Evidence:
        zero, block = jnp.zeros(signals, jnp.float32), jnp.zeros((BLOCK, signals), jnp.float32)
        trends, sections = self.trends.init(Sizes(signals, 1, 1)), jnp.tile(block, (4, 1))
        return Evidence(trends, block, block, block, sections, block, block, block[:4], *[zero] * 6)

    def _resonated(self, state: Evidence, change: Signals) -> tuple[Array, Block]:
        (gain, first, second), x, inner = self._sections, change, list[Array]()
        for last, before in state.resonators.reshape(2, 2, BLOCK, -1):
            now = bounded(gain * x + first * last - second * before)
            x, inner = now - before, [*inner, now, last]
        return jnp.concatenate(inner), jnp.abs(x)

    def _read(self, state: Evidence, row: Heard) -> Evidence:
        limit, count = bounded(self.outlier * row.noise), state.count
        reading, trends = row.residual.clip(-limit, limit), state.trends
        slow, fast, brief = (1 / jnp.minimum(count / 1.5 + 1, x) for x in self.spans)
        unit = bounded(row.roughness + row.noise)
        errors = (count > 0) * bounded(reading - trends.level)
        usual = jnp.maximum(jnp.maximum(state.misses, state.recent), unit / 4)
        room = bounded(self.sudden * usual)
        wild = (jnp.abs(errors) > room) & (count > 3)
        jumped, errors = wild[READING] & wild[FASTEST], errors.clip(-room, room)
        trends = trends._replace(ll=trends.ll + 100 * (jumped | (count == 0)) + wild)
        errors *= ~jumped
        after = state.unit + slow * (unit - state.unit)
        kept, change = ratio(state.unit, after), ratio(jnp.abs(errors[READING]), after)
        state = state._replace(resonators=kept * state.resonators, bands=kept * state.bands)
        resonators, sizes = self._resonated(state, jnp.sign(errors[READING]) * change)
        bands = state.bands + slow * (sizes - state.bands)
        innovation = row.innovation.clip(-room[READING], room[READING])
        alike = likeness(innovation, state.innovation)
        tallies = jnp.stack([jnp.abs(innovation), jnp.abs(reading), row.noise, alike])
        return Evidence(
            trends=self.trends.corrected(trends, reading, row.fresh, 1.0),
            misses=state.misses + slow * (jnp.abs(errors) - state.misses),
            recent=state.recent + fast * (jnp.abs(errors) - state.recent),
            bias=~jumped * (state.bias + brief * (errors - state.bias)),
            resonators=resonators,
            bands=bands,
            peaks=state.peaks + slow * (ratio(sizes, bands).clip(max=5) ** 2 - state.peaks),
            tallies=state.tallies + slow * (tallies - state.tallies),
            innovation=innovation,
            unit=after,
            count=jnp.minimum(count + 1, MOST_COUNTED),
            elapsed=jnp.zeros_like(count),
            since=~jumped * jnp.minimum(state.since + 1, MOST_COUNTED),
            jumps=state.jumps + slow * (jumped - state.jumps),
        )

    def step(self, state: Evidence, row: Heard) -> Evidence:
        """A channel whose first readings were far off, or that has overflowed, starts again."""
        trends = self.trends.advanced(state.trends, row.dt, state.elapsed, row.stride)
        trends = trends._replace(level=trends.level - row.motion)
        state = state._replace(
            trends=trends, elapsed=jnp.minimum(state.elapsed + row.dt, LONGEST_GAP)
        )
        now = row.roughness + row.noise
        stale = state.unit / jnp.where(state.count < BLOCK, 12, 1000) > now
        sound = ((jnp.abs(trends.level) < 1e38) & (trends.ll > 0) & (trends.ll < 1e30)).all(0)
        state = chosen(stale | ~sound | (state.count == 0), self.init(len(now)), state)
        return chosen(row.fresh, self._read(state, row), state)
