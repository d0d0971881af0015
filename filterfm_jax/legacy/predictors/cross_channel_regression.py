"""Each channel predicted from the others at the same instant, at a cost linear in their number.

A frequent-directions sketch (Liberty, 2013) holds the leading directions of the channels' running
correlation. It is refreshed once per patch, and starts from the data rather than from a random
basis, so the order of the channels cannot matter.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.legacy.predictors.arithmetic import inverse_root, quotient, root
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
from filterfm_jax.store.settings import added


class Sketch(NamedTuple):
    """Each channel brings `parts` numbers; its first is the one that is predicted."""

    rows: Float[Array, "rank parts signals"]
    pending: Float[Array, "patch parts signals"]
    energy: Float[Array, "parts signals"]
    directions: Float[Array, "rank parts signals"]
    agreement: Signals
    power: Signals


class RegressionState(NamedTuple):
    levels: Sketch
    innovations: Sketch
    offsets: Float[Array, "2 signals"]
    lagged: Sketch | None = None
    past: Float[Array, "lags signals"] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class CrossChannelRegression(Predictor[RegressionState]):
    """Regresses the level on the others' levels, and the innovation on their whole situation.

    Attributes:
        rank: How many directions a sketch keeps.
        span: The rows over which correlations are forgotten.
        ridge_per_channel: The ridge is one plus this per channel, over the number of rows.
        offset_spans: The level's regression is offered again with its recent error added back,
            as averaged over each of these.
        slope_span: A running slope undoes the ridge's shrinkage, and silences a regression that
            only adds noise. It starts at one, with `slope_doubt` of the channel's energy behind it.
        reach: From `lagged_from` channels, a third sketch holds each channel's past too, through a
            chain of lags of these lengths. That finds channels which lead or lag each other. In
            the level's own sketch the lags would crowd out the signals.
    """

    reads_neighbours: ClassVar[bool] = True

    rank: int = 10
    span: float = 512.0
    ridge_per_channel: float = 0.25
    offset_spans: tuple[float, float] = (16.0, 4.0)
    slope_span: float = 128.0
    slope_doubt: float = 1e-3
    steepest_slope: float = 1.5
    reach: tuple[float, ...] = added(())
    lagged_from: int = added(0)
    phase: int = added(0)

    @property
    def num_predictions(self) -> int:
        return 0

    @property
    def num_regressions(self) -> int:
        return 4 + bool(self.reach)

    def init(self, sizes: Sizes) -> RegressionState:
        def sketch(parts: int) -> Sketch:
            rank = min(self.rank, parts * sizes.channels)
            rows = jnp.zeros((rank, parts, sizes.lanes), jnp.float32)
            pending = jnp.zeros((sizes.patch, parts, sizes.lanes), jnp.float32)
            return Sketch(rows, pending, rows[0], rows, rows[0, 0], rows[0, 0])

        offsets, past = (jnp.zeros((n, sizes.lanes), jnp.float32) for n in (2, len(self.reach)))
        state = RegressionState(sketch(1), sketch(3), offsets)
        if self.reach and sizes.channels >= self.lagged_from:
            return state._replace(lagged=sketch(1 + len(past)), past=past)
        return state

    def predict(
        self, state: RegressionState, context: Context
    ) -> tuple[RegressionState, Prediction]:
        return state, Prediction()

    def update(
        self, state: RegressionState, context: Context, reading: Reading
    ) -> tuple[RegressionState, Correction]:
        centred = (reading.value - context.mean)[None]
        situation = jnp.stack([reading.innovation, reading.blend - context.mean, reading.rate])
        levels, level = self._observe(state.levels, centred, reading.fresh, context)
        innovations, miss = self._observe(state.innovations, situation, reading.fresh, context)
        level += context.mean
        found = [level[None], level + state.offsets, (reading.blend + miss)[None]]
        lagged, past = state.lagged, state.past
        if lagged is not None and past is not None:
            chain = jnp.concatenate([centred, past])
            lagged, guess = self._observe(lagged, chain, reading.fresh, context)
            past += (chain[:-1] - past) / jnp.array(self.reach)[:, None]
            found.append((context.mean + guess)[None])
        elif self.reach:
            found.append(reading.blend[None])
        spans = jnp.array(self.offset_spans)[:, None]
        offsets = reading.averaged(state.offsets, reading.value - level, spans)
        updated = RegressionState(levels, innovations, offsets, lagged, past)
        return updated, Correction(jnp.concatenate(found))

    def refresh(self, state: RegressionState, context: Context) -> RegressionState:
        return state._replace(
            levels=self._fold(state.levels, context),
            innovations=self._fold(state.innovations, context),
            lagged=state.lagged and self._fold(state.lagged, context),
        )

    def _observe(
        self, sketch: Sketch, vector: Float[Array, "parts signals"], learn: Flags, context: Context
    ) -> tuple[Sketch, Signals]:
        """Records `vector`, and predicts each signal's first part from everything but itself."""
        channels, own = context.sizes.channels, sketch.directions[:, 0]
        scaled = vector * inverse_root(sketch.energy)
        factors = series_sum((sketch.directions * scaled).sum(1), channels)
        leverage = (own**2).sum(0)
        through_all = (own * factors).sum(0)
        left_out = (through_all - leverage * scaled[0]) / jnp.maximum(1 - leverage, 1e-4)
        guess = left_out * root(sketch.energy[0])
        doubt = self.slope_doubt * sketch.energy[0] + 1e-30
        slope = jnp.clip(
            quotient(sketch.agreement + doubt, sketch.power + doubt), 0, self.steepest_slope
        )
        keep = 1 - learn / self.slope_span
        recorded = sketch._replace(
            pending=sketch.pending.at[context.position % context.sizes.patch].set(vector),
            agreement=keep * sketch.agreement + learn * guess * vector[0],
            power=keep * sketch.power + learn * guess**2,
        )
        return recorded, slope * guess

    def _fold(self, sketch: Sketch, context: Context) -> Sketch:
        """Folds the finished patch in."""
        (rank, parts, signals), channels = sketch.rows.shape, context.sizes.channels
        keep = 1 - len(sketch.pending) / self.span
        energy = keep * sketch.energy + (sketch.pending**2).sum(0)
        inverse_norm = inverse_root(energy)

        def by_series(x: Array) -> Array:
            x = x.reshape(len(x), parts, -1, channels).transpose(2, 0, 1, 3)
            return x.reshape(*x.shape[:2], -1)

        def by_signal(x: Array) -> Float[Array, "rank parts signals"]:
            x = x.reshape(-1, rank, parts, channels).transpose(1, 2, 0, 3)
            return x.reshape(-1, parts, signals)

        stack = jnp.concatenate([keep**0.5 * sketch.rows, sketch.pending]) * inverse_norm
        strengths, rows = _principal_rows(by_series(stack))
        cut = strengths[:, -rank - 1, None] if strengths.shape[1] > rank else 0.0
        strengths, rows = strengths[:, -rank:], rows[:, -rank:]
        rows *= root((strengths - cut) / (strengths + 1e-9))[..., None]
        strengths -= cut

        active = jnp.maximum(by_series(inverse_norm[None] > 0).sum(2), 1)
        unexplained = jnp.maximum(1 - strengths.sum(1, keepdims=True) / active, 0)
        seen = jnp.minimum(context.position, self.span)
        ridge = unexplained + (1 + self.ridge_per_channel * active) / seen
        return sketch._replace(
            rows=by_signal(rows) * root(energy),
            energy=energy,
            directions=by_signal(rows / jnp.sqrt(strengths + ridge)[..., None]),
        )


@jax.custom_jvp
def _eigh(matrix: Float[Array, "size size"]) -> tuple[Float[Array, "size"], Array]:
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


@_eigh.defjvp
def _eigh_slopes(given: tuple, change: tuple) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """JAX's own rule divides by zero where eigenvalues tie, though their vectors matter alike."""
    values, vectors = _eigh(*given)
    turned, gaps = vectors.T @ change[0] @ vectors, values - values[:, None]
    inverse = gaps / (gaps**2 + (1e-5 * values[-1]) ** 2 + 1e-30)
    return (values, vectors), (jnp.diagonal(turned), vectors @ (inverse * turned))


def _principal_rows(
    stack: Float[Array, "series rows columns"],
) -> tuple[Float[Array, "series fewer"], Float[Array, "series fewer columns"]]:
    """Squared singular values, ascending, and the right singular vectors scaled by their roots."""
    wide = stack.shape[2] > stack.shape[1]
    side = stack if wide else stack.mT
    # A batched LAPACK call waits on XLA's own threads, so two at once deadlock a 2-core machine.
    strengths, vectors = jax.lax.map(_eigh, side @ side.mT)
    strengths = jnp.maximum(strengths, 0)
    return strengths, vectors.mT @ stack if wide else vectors.mT * root(strengths)[..., None]
