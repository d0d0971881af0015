"""What the network sees. Each feature is free of units, and of about unit size."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.core.arithmetic import squashed, within
from filterfm_jax.core.bank import Channels, Findings
from filterfm_jax.core.config import CoreConfig
from filterfm_jax.core.intake import PerChannel, Sample
from filterfm_jax.core.jumps import JUMP_FEATURES
from filterfm_jax.core.network import MISS_GAIN
from filterfm_jax.core.predictors.cross_channel_regression import LARGEST_GROUP
from filterfm_jax.core.predictors.protocol import Columns
from filterfm_jax.core.predictors.trend_filters import TRENDS
from filterfm_jax.core.spectrum import SPECTRUM_FEATURES

SAMPLE_FEATURES = 37
POOLED_FEATURES = TRENDS + 4
FAST_SCORE_GAIN = 2.0
SLOW_SCORE_GAIN = 10.0


def count(config: CoreConfig) -> int:
    own = sum(predictor.features for predictor in config.predictors)
    shared = SAMPLE_FEATURES + JUMP_FEATURES + SPECTRUM_FEATURES
    return 3 * config.estimates + shared + own + config.pooled * POOLED_FEATURES


def of_estimates(
    scores: Float[Array, "channels 2 estimates"],
    predictions: int,
    x: Sample,
    found: Findings,
    scale: PerChannel,
) -> tuple[Float[Array, "channels 3 estimates"], Float[Array, "channels 2"]]:
    """Each estimate's miss, and its scores against the best prediction's, which are given too."""
    target = jnp.where(x.fresh, x.step, found.blend)
    misses = (target[:, None] - found.estimates) / (scale * found.growth)[:, None]
    logs = jnp.log(scores + 0.01)
    best = logs[..., :predictions].min(2)
    behind = jnp.array([[FAST_SCORE_GAIN], [SLOW_SCORE_GAIN]]) * (logs - best[..., None])
    return MISS_GAIN * squashed(jnp.concatenate([misses[:, None], behind], 1)), best


def of_sample(
    c: Channels, x: Sample, found: Findings, dt: PerChannel, best: Float[Array, "channels 2"]
) -> Columns:
    intake, gate, verdict, scale = c.intake, c.gate, found.verdict, c.gate.scale(x)
    miss, change = verdict.miss / scale / found.growth, x.change / scale
    middle, span = (gate.high + gate.low) / 2, gate.high - gate.low + scale
    sizes = [
        1 + intake.run,
        found.elapsed + 0.05,
        dt + 0.02,
        intake.rows_per_reading.clip(1),
        found.growth**2,
        (1 + gate.readings) / 100,
        *((size / scale + 0.02) ** 2 for size in (gate.fast, gate.slow, x.usual_change)),
        (gate.high - gate.low) / scale / 30 + 0.02,
        (1 + gate.wild_run) ** 2,
        jnp.where(x.hint < 0, 1, (x.hint / scale).clip(0.05, 100) ** 4),
        x.relative_noise,
    ]
    signed_sizes = [miss, jnp.abs(miss), change, jnp.abs(change)]
    rest = [
        *(x.fresh, x.repeat, intake.hold > 0, 2 * intake.repeats, intake.coarse),
        *(3 * intake.turning, c.trends.even, verdict.wild, verdict.shift, 3 * gate.echo),
        *(squashed(6 * c.moments.skew), best, x.hint >= 0),
        *(c.told.outliers.clip(0), (-c.told.outliers).clip(0), c.told.on_change),
        *(within(2 * (found.blend - level) / span, 3.0) for level in (middle, x.step)),
    ]
    logs = within(jnp.log(jnp.stack(sizes, 1)) / 2, 6.0)
    return jnp.column_stack([logs, MISS_GAIN * squashed(jnp.stack(signed_sizes, 1)), *rest])


def of_series(slow: Columns, x: Sample, found: Findings, scale: PerChannel, inputs: int) -> Columns:
    """What the other channels show: which trend filters suit them, and whether they jumped too."""
    awake, others = jnp.maximum(x.awake.sum(), 1), jnp.maximum(x.fresh.sum() - x.fresh, 1)
    scores, wild = slow[:, :TRENDS], found.verdict.wild
    miss = MISS_GAIN * squashed(jnp.abs(found.verdict.miss) / scale / found.growth)
    return jnp.column_stack(
        [
            (x.awake[:, None] * scores).sum(0) / awake - scores,
            (miss.sum() - miss) / others,
            2 * (wild.sum() - wild) / others,
            jnp.full_like(miss, jnp.log(jnp.minimum(awake, LARGEST_GROUP)) / 2),
            jnp.full_like(miss, inputs > 0),
        ]
    )
