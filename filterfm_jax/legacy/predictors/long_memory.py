"""Nearest neighbours over a long memory, with soft weights and a local linear correction.

Once per patch it compares the latest stretch with every stored one, and keeps a short list of
lags. Between times it follows only those, which costs a thirtieth and loses about 1%.
"""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from filterfm_jax.interface.requirements import require_at_least
from filterfm_jax.legacy.predictors.arithmetic import known
from filterfm_jax.legacy.predictors.protocol import (
    Context,
    Correction,
    Flags,
    Prediction,
    Predictor,
    Reading,
    Signals,
    Sizes,
    series_sum,
)

Ring = Float[Array, "signals rows"]
Listed = Float[Array, "signals _"]
_FAR = 1e30


class MemoryState(NamedTuple):
    """Signals come first here. Levels in the rings are offsets from `zero`.

    Attributes:
        readings: As they came, even those that the outlier gate rejected.
        cleaned: Part way from each reading to its prediction. Stretches are compared on these.
        lasting: Each lag's mismatch, averaged over many patches; zero while it is out of reach.
        lags: The short list, with zeros where there is none: this channel's, then the series'.
        found: The list that the latest search gave.
        differences: For each listed lag, running means of the difference from the present: its
            square, itself, and itself over the last few rows.
    """

    readings: Ring
    cleaned: Ring
    lasting: Float[Array, "signals lags"]
    lags: Listed
    found: Listed
    differences: Float[Array, "3 signals listed"]
    zero: Signals
    next_row: Signals
    filled: Signals
    features: Float[Array, "_ signals"] | None = None
    guess: Signals | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class LongMemory(Predictor[MemoryState]):
    """Predicts from neighbours of the channel alone, and from those of the whole series.

    The defaults gave the least error alone, on simulated pulses, harmonics and validation flows.

    Attributes:
        rows: How far back it remembers.
        listed: The lags that are kept for their recent match, their lasting one, and the series'.
        compared: The rows of a stretch.
        spans: The rows over which a channel's match, a series' match and the latest are averaged.
        lasting_patches: The patches over which the lasting match is averaged.
        level_freedom: How much of a steady offset between two stretches is forgiven.
        cleaning: How far a cleaned reading lies towards its prediction.
        temperature: A lag's weight falls by e for this much more mismatch, relative to the best.
        ridge: Of the local regression, in noise variances, for a single neighbour.
        noise_share: The share of the innovations' variance that is taken as the sensor's.
        wildest: In deviations. No more of a rejected reading is remembered.
        robustness: In deviations. A successor this far from the others counts for half.
        delay: The rows until a search's list is used. The native core spreads the search over them.
    """

    counts_rows: ClassVar[bool] = True
    vouches: ClassVar[bool] = True

    rows: int = 4128
    listed: tuple[int, int, int] = (48, 48, 32)
    compared: int = 24
    spans: tuple[float, float, float] = (14.0, 6.0, 3.0)
    lasting_patches: float = 8.0
    level_freedom: float = 0.65
    cleaning: float = 0.35
    temperature: float = 0.35
    ridge: float = 0.3
    noise_share: float = 0.6
    wildest: float = 60.0
    robustness: float = 4.0
    delay: int = 4

    def __post_init__(self) -> None:
        require_at_least(self, 1, "delay")

    @property
    def num_predictions(self) -> int:
        return 4

    @property
    def scheduled(self) -> dict[int, Callable[[MemoryState, Context], MemoryState]]:
        return {0: self.refresh, self.delay: self._adopt}

    @property
    def _own(self) -> int:
        return sum(self.listed[:2])

    def init(self, sizes: Sizes) -> MemoryState:
        ring, lags = (
            jnp.zeros((sizes.lanes, n), jnp.float32) for n in (self.rows, sum(self.listed))
        )
        zero, lasting = ring[:, 0], ring[:, self.compared + self.delay :]
        return MemoryState(ring, ring, lasting, lags, lags, jnp.stack([lags] * 3), zero, zero, zero)

    def _behind(self, ring: Ring, state: MemoryState, lags: Array) -> Listed:
        rows = (state.next_row[:, None] - lags).astype(jnp.int32)
        return jnp.take_along_axis(
            ring, rows + self.rows * (rows < 0), axis=1, mode="promise_in_bounds"
        )

    def _rates(self) -> Float[np.ndarray, "3 1 listed"]:
        own, joint, latest = (1 / span for span in self.spans)
        counts = self._own, self.listed[2]
        rates = [np.repeat([own, joint], counts)] * 2 + [np.full(sum(counts), latest)]
        return np.array(rates, np.float32)[:, None]

    def _regressed(
        self,
        mismatch: Listed,
        successors: Listed,
        offsets: Float[Array, "2 signals _"],
        noise: Array,
    ) -> tuple[Float[Array, "2 signals"], Float[Array, "3 signals"]]:
        """The neighbours' mean and local regression; and how many, close and alike they are."""
        best = mismatch.min(1, keepdims=True)
        best = jnp.where(best < _FAR, best, 0)
        distance = (mismatch - best) / (self.temperature * (noise + best))
        weights = jnp.exp(-jnp.minimum(distance, 40))
        count = weights.sum(1, keepdims=True)
        moved = successors + self.level_freedom * offsets[0]
        misses = jnp.abs(moved - (weights * moved).sum(1, keepdims=True) / count)
        usual = noise + ((weights * misses).sum(1, keepdims=True) / count) ** 2
        weights /= 1 + misses**2 / (self.robustness**2 * usual)
        weights /= weights.sum(1, keepdims=True)

        parts = jnp.concatenate([moved[None], offsets])
        means = (weights * parts).sum(2)
        parts -= means[..., None]
        parts *= jax.lax.rsqrt(noise)
        cov = (weights * parts[:, None] * parts).sum(3)
        ridge = self.ridge * jax.lax.rsqrt(jnp.maximum(count[:, 0], 1))
        first, second, both = 1.001 * cov[1, 1] + ridge, 1.001 * cov[2, 2] + ridge, cov[1, 2]
        pull = (second * cov[0, 1] - both * cov[0, 2]) * means[1]
        pull += (first * cov[0, 2] - both * cov[0, 1]) * means[2]
        regressed = means[0] - pull / (first * second - both**2)
        facts = jnp.stack([jnp.maximum(count[:, 0], 1) / 16, best[:, 0] / noise[:, 0], cov[0, 0]])
        return jnp.stack([means[0], regressed]), jnp.log(facts.clip(0.02, 1e4)) / 2

    def _guesses(self, state: MemoryState, context: Context) -> tuple[Array, Array, Flags]:
        channels, noise = (
            context.sizes.channels,
            self.noise_share * context.steady_variance[:, None],
        )
        square, steady, _ = state.differences
        own = (square - self.level_freedom * steady**2)[:, : self._own]
        joint = jnp.where(state.lags > 0, square, 0)[:, self._own :]
        reading = jnp.maximum(series_sum(1.0 * (context.taken > 0), channels), 1)[:, None]
        joint = series_sum(joint / noise, channels, 0) * noise / reading
        mismatch = jnp.where(state.lags > 0, jnp.concatenate([own, joint], axis=1).clip(0), _FAR)
        successors = self._behind(state.readings, state, state.lags) + state.zero[:, None]
        found = [
            self._regressed(
                mismatch[:, part], successors[:, part], state.differences[1:, :, part], noise
            )
            for part in (slice(self._own), slice(self._own, None))
        ]
        levels, features = (jnp.concatenate(parts) for parts in zip(*found, strict=True))
        active = (state.lags[:, [0, self._own]] > 0).all(1) & jnp.isfinite(levels).all(0)
        return jnp.where(active, levels, 0), jnp.where(active, features, 0), active

    def predict(self, state: MemoryState, context: Context) -> tuple[MemoryState, Prediction]:
        levels, features, active = self._guesses(state, context)
        guess = jnp.where(active, levels[0], jnp.nan)
        return state._replace(features=features, guess=guess), Prediction(levels, active=active)

    def _written(
        self, state: MemoryState, raw: Signals, cleaned: Signals, signals: Flags
    ) -> MemoryState:
        place = jnp.arange(len(raw)), state.next_row.astype(jnp.int32)
        return state._replace(
            readings=state.readings.at[place].set(known(raw - state.zero)),
            cleaned=state.cleaned.at[place].set(known(cleaned - state.zero)),
            next_row=(state.next_row + signals) % self.rows,
            filled=jnp.minimum(state.filled + signals, self.rows),
        )

    def update(
        self, state: MemoryState, context: Context, reading: Reading
    ) -> tuple[MemoryState, Correction]:
        assert state.guess is not None
        limit = self.wildest * jnp.sqrt(context.variance)
        stand_in = jnp.where(~jnp.isnan(state.guess) & context.guessing, state.guess, reading.blend)
        raw = jnp.where(
            reading.fresh, reading.value + reading.rejected.clip(-limit, limit), stand_in
        )
        cleaned = reading.value + self.cleaning * (reading.blend - reading.value)
        cleaned = jnp.where(reading.fresh, cleaned, stand_in)
        apart = (cleaned - state.zero)[:, None] - self._behind(state.cleaned, state, state.lags)
        latest = jnp.stack([apart**2, apart, apart]) - state.differences
        updated = self._written(state, raw, cleaned, jnp.ones_like(reading.fresh))._replace(
            differences=state.differences + reading.fresh[:, None] * self._rates() * latest,
            zero=known(state.zero - reading.origin_step),
            features=None,
            guess=None,
        )
        return updated, Correction(features=state.features)

    def skip(self, state: MemoryState, context: Context, signals: Flags) -> MemoryState:
        levels, _, active = self._guesses(state, context)
        guess = jnp.where(active, levels[0], 0)
        return self._written(state, guess, guess, signals)

    def refresh(self, state: MemoryState, context: Context) -> MemoryState:
        state = state._replace(
            readings=state.readings + state.zero[:, None],
            cleaned=state.cleaned + state.zero[:, None],
            zero=0 * state.zero,
        )
        past = self._behind(state.cleaned, state, jnp.arange(1, self.rows + 1))
        count, channels = state.lasting.shape[1], context.sizes.channels
        own, joint, _ = (_fading(span, self.compared) for span in self.spans)
        gaps = [past[:, k, None] - past[:, k + 1 : k + 1 + count] for k in range(self.compared)]
        square = sum(weight * gap**2 for weight, gap in zip(own, gaps, strict=True))
        steady = sum(weight * gap for weight, gap in zip(own, gaps, strict=True))
        brief = sum(joint[k] * gaps[k] ** 2 for k in range(self.compared // 2))
        recent = square - self.level_freedom * steady**2

        # A lag that has only just come within reach starts from its recent match, doubled.
        filled = state.filled * (context.taken > 0)  # A channel that is never read has no say.
        slack = filled[:, None] - self.compared - jnp.arange(1, count + 1)
        lasting = state.lasting + (recent - state.lasting) / self.lasting_patches
        new = (slack < 2 * context.sizes.patch) | (state.lasting == 0)
        lasting = (slack >= 0) * jnp.where(new, 2 * recent + context.variance[:, None], lasting)
        brief = series_sum(brief / context.steady_variance[:, None], channels, 0)

        def nearest(mismatch: ArrayLike, size: int, every: int = 1) -> Array:
            within = slack.reshape(-1, every, count).max(1) >= 0
            closeness, index = jax.lax.top_k(
                jnp.where(within, -jnp.asarray(mismatch)[::every], -_FAR), size
            )
            return jnp.repeat(jnp.where(closeness > -_FAR, index + 1, 0), every, axis=0)

        lists = map(nearest, (recent, lasting, brief), self.listed, (1, 1, channels))
        return state._replace(lasting=lasting, found=1.0 * jnp.concatenate(list(lists), axis=1))

    def _adopt(self, state: MemoryState, context: Context) -> MemoryState:
        own, joint, latest = (_fading(span, self.compared) for span in self.spans)
        lags, rows = state.found, jnp.arange(1, self.compared + 1)
        stretches = self._behind(
            state.cleaned, state, (lags[..., None] + rows).reshape(len(lags), -1)
        )
        apart = self._behind(state.cleaned, state, rows)[:, None] - stretches.reshape(
            *lags.shape, -1
        )
        fading = np.repeat([own, joint], (self._own, self.listed[2]), axis=0)
        differences = [(fading * apart**2).sum(2), (fading * apart).sum(2), (latest * apart).sum(2)]
        return state._replace(lags=lags, differences=jnp.stack(differences))

    def restart(self, state: MemoryState, sizes: Sizes, signals: Flags) -> MemoryState:
        """The rings keep turning, so that a series' channels stay in step."""
        lost = state.lags, state.found, state.lasting
        lags, found, lasting = (jnp.where(signals[:, None], 0, x) for x in lost)
        filled = jnp.where(signals, 0, state.filled)
        return state._replace(lags=lags, found=found, lasting=lasting, filled=filled)


def _fading(span: float, rows: int) -> Float[np.ndarray, "rows"]:
    weights = (1 - 1 / span) ** np.arange(rows)
    return (weights / weights.sum()).astype(np.float32)
