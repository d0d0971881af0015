"""What followed the stretches most like the present one, with a local linear correction.

Once per patch it compares the latest stretch with every stored one, and keeps three short lists of
lags: by the channel's recent match, by its lasting one, and by that of the whole series. Between
times it follows only those. A list holds the best lag of each remainder by a prime, so that it
needs no sorting.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.core.intake import PerChannel
from filterfm_jax.core.predictors.protocol import PATCH, Columns, Context, Predictor, Reading, Sizes
from filterfm_jax.interface.requirements import require_at_least

CLASSES = 47
COMPARED = 24  # The rows of a stretch.
OWN_MATCH_SPAN = 14.0
JOINT_MATCH_SPAN = 6.0
LATEST_MATCH_SPAN = 3.0
LASTING_PATCHES = 8.0
LEVEL_FREEDOM = 0.65  # How much of a steady offset between two stretches is forgiven.
CLEANING = 0.35  # Stretches are compared on readings that are drawn so far to their predictions.
TEMPERATURE = 0.35  # A lag's weight falls by e for this much more mismatch, relative to the best.
NEIGHBOUR_RIDGE = 0.3
ROBUSTNESS = 4.0  # In deviations. A successor this far from the others counts for half.
FAR = 1e30

_OWN = 2 * CLASSES
_SPANS = np.repeat([OWN_MATCH_SPAN, JOINT_MATCH_SPAN], [_OWN, CLASSES]).astype(np.float32)

Listed = Float[Array, "channels listed"]
Rows = Float[Array, "channels rows"]


class Memory(NamedTuple):
    """The newest rows come first, after room for the rest of the patch.

    Attributes:
        lags: The three lists, with zeros where there is no lag yet.
        square: For each, the running mean of the squared gap to the present. `steady` is that of
            the gap itself, and `latest` the same over the last few rows.
        zero: The level from which `readings` and `cleaned` are measured.
        lasting: Each lag's mismatch, averaged over many patches.
    """

    lags: Listed
    square: Listed
    steady: Listed
    latest: Listed
    zero: PerChannel
    filled: PerChannel
    readings: Rows
    cleaned: Rows
    lasting: Float[Array, "channels lags"]


def _fading(span: float | np.ndarray) -> np.ndarray:
    weights = np.power.outer(1 - 1 / np.asarray(span), np.arange(COMPARED))
    return np.float32(weights / weights.sum(-1, keepdims=True))  # type: ignore[return-value]


def _looked_back(state: Memory, values: Rows, context: Context) -> Listed:
    places = PATCH - context.phase - 1 + state.lags.astype(jnp.int32)
    return jnp.take_along_axis(values, places, 1, mode="clip") + state.zero[:, None]


def _regressed(
    mismatch: Array, successors: Array, steady: Array, latest: Array, noise: Array
) -> tuple[Columns, Columns]:
    """The neighbours' mean and local regression, and how many, how close and how alike they are."""
    listed = mismatch < FAR
    best = jnp.where(listed.any(1), mismatch.min(1), 0)[:, None]
    lead = (best - jnp.where(listed, mismatch, best)) / (TEMPERATURE * (noise + best))
    weights = (listed | ~listed.any(1, keepdims=True)) * jnp.exp(lead.clip(-40))
    neighbours, moved = weights.sum(1, keepdims=True), successors + LEVEL_FREEDOM * steady
    apart = jnp.abs(moved - (weights * moved).sum(1, keepdims=True) / neighbours)
    usual = ROBUSTNESS**2 * (noise + ((weights * apart).sum(1, keepdims=True) / neighbours) ** 2)
    weights /= 1 + apart**2 / usual
    weights /= weights.sum(1, keepdims=True)

    parts = jnp.stack([moved, steady, latest])
    means = (weights * parts).sum(2)
    parts = (parts - means[..., None]) * jax.lax.rsqrt(noise)
    cov, ridge = (
        (weights * parts[:, None] * parts).sum(3),
        NEIGHBOUR_RIDGE / neighbours[:, 0] ** 0.5,
    )
    first, second, both = 1.001 * cov[1, 1] + ridge, 1.001 * cov[2, 2] + ridge, cov[1, 2]
    pull = (second * cov[0, 1] - both * cov[0, 2]) * means[1]
    pull += (first * cov[0, 2] - both * cov[0, 1]) * means[2]
    levels = jnp.stack([means[0], means[0] - pull / (first * second - both**2)], 1)
    facts = jnp.column_stack([neighbours / 16, best / noise, cov[0, 0]])
    return levels, jnp.log(facts.clip(0.02, 1e4)) / 2


def _best_of_classes(mismatch: Array, reached: Array) -> Array:
    padding = (0, 0), (0, -mismatch.shape[1] % CLASSES)
    padded = jnp.pad(jnp.where(reached, mismatch, FAR), padding, constant_values=FAR)
    table = padded.reshape(len(mismatch), -1, CLASSES)
    return 1.0 * (table.min(1) < FAR) * (CLASSES * table.argmin(1) + np.arange(1, CLASSES + 1))


def _searched(state: Memory, context: Context) -> Memory:
    count, filled = state.lasting.shape[1], state.filled[:, None]
    readings, cleaned = (
        jnp.hstack([x[:, :PATCH], x[:, :-PATCH] + state.zero[:, None]])
        * (np.arange(x.shape[1]) < PATCH + filled)
        for x in (state.readings, state.cleaned)
    )
    past, noise = jax.lax.stop_gradient((cleaned[:, PATCH:], context.scale[:, None] ** 2))
    own, joint = (
        _fading(OWN_MATCH_SPAN),
        _fading(JOINT_MATCH_SPAN) * (np.arange(COMPARED) < COMPARED / 2),
    )

    def compare(sums: tuple, row: tuple) -> tuple[tuple, None]:
        k, by_own, by_joint = row
        gap = past[:, k, None] - jax.lax.dynamic_slice_in_dim(past, k + 1, count, 1)
        return (
            sums[0] + by_own * gap**2,
            sums[1] + by_own * gap,
            sums[2] + by_joint * gap**2,
        ), None

    blank = (jnp.zeros_like(state.lasting),) * 3
    square, steady, brief = jax.lax.scan(compare, blank, (np.arange(COMPARED), own, joint))[0]
    recent, slack = square - LEVEL_FREEDOM * steady**2, filled - COMPARED - np.arange(count)
    # A lag that has only just come within reach starts from its recent match, doubled.
    lasting = state.lasting + (recent - state.lasting) / LASTING_PATCHES
    lasting = (slack > 0) * jnp.where(slack <= 2 * PATCH, 2 * recent + noise, lasting)
    together = _best_of_classes((brief / noise).sum(0, keepdims=True), slack[:1] > 0)
    lists = [_best_of_classes(x, slack > 0) for x in (recent, lasting)]
    lags = jnp.hstack([*lists, jnp.broadcast_to(together, lists[0].shape)])

    places = (PATCH + lags.astype(jnp.int32)[..., None] + np.arange(COMPARED)).reshape(
        len(lags), -1
    )
    earlier = jnp.take_along_axis(cleaned, places, 1, mode="clip").reshape(*lags.shape, -1)
    gap = cleaned[:, None, PATCH : PATCH + COMPARED] - earlier
    sums = _fading(_SPANS) * gap**2, _fading(_SPANS) * gap, _fading(LATEST_MATCH_SPAN) * gap
    zero = jnp.zeros_like(state.zero)
    return Memory._make(
        [lags, *(x.sum(2) for x in sums), zero, state.filled, readings, cleaned, lasting]
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LongMemory(Predictor[Memory]):
    """`rows` is how far back it remembers."""

    predictions: ClassVar[int] = 4
    features: ClassVar[int] = 6

    rows: int = 4136

    def __post_init__(self) -> None:
        require_at_least(self, 1, "rows")

    def init(self, sizes: Sizes) -> Memory:
        stored = PATCH + self.rows + COMPARED
        shapes = *[(3 * CLASSES,)] * 4, (), (), (stored,), (stored,), (self.rows,)
        return Memory._make(jnp.zeros((sizes.channels, *shape)) for shape in shapes)

    def predict(self, state: Memory, context: Context) -> tuple[Memory, Columns]:
        noise = context.scale[:, None] ** 2
        own = (state.square - LEVEL_FREEDOM * state.steady**2)[:, :_OWN]
        joint = (state.square[:, _OWN:] / noise).sum(0) / jnp.maximum(context.awake.sum(), 1)
        mismatch = jnp.where(state.lags > 0, jnp.hstack([own, joint * noise]).clip(0), FAR)
        listed = mismatch, _looked_back(state, state.readings, context), state.steady, state.latest
        found = [
            _regressed(*(x[:, part] for x in listed), noise)  # type: ignore[call-arg]
            for part in (slice(_OWN), slice(_OWN, None))
        ]
        levels, features = map(jnp.hstack, zip(*found, strict=True))
        active = state.lags[:, :1] > 0
        return state, jnp.hstack(
            [jnp.where(active, levels, context.trend[:, None]), active * features]
        )

    def update(self, state: Memory, context: Context, reading: Reading) -> Memory:
        cleaned = reading.value + CLEANING * (reading.blend - reading.value)
        gap = cleaned[:, None] - _looked_back(state, state.cleaned, context)
        counted, place = reading.fresh[:, None] & (state.lags[:, :1] > 0), PATCH - context.phase - 1
        state = state._replace(
            square=state.square + counted * (gap**2 - state.square) / _SPANS,
            steady=state.steady + counted * (gap - state.steady) / _SPANS,
            latest=state.latest + counted * (gap - state.latest) / LATEST_MATCH_SPAN,
            zero=state.zero - reading.origin_step,
            filled=jnp.minimum(state.filled + 1, self.rows + COMPARED),
            readings=state.readings.at[:, place].set(reading.raw - state.zero),
            cleaned=state.cleaned.at[:, place].set(cleaned - state.zero),
        )
        return context.at_phase(PATCH - 1, lambda x: _searched(x, context), state)
