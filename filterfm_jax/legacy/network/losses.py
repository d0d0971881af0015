"""The paper's objective (D.6) and the streaming preset's."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from filterfm_jax.legacy.constants import BAND_DEVIATIONS
from filterfm_jax.legacy.network.streaming.output import Output
from filterfm_jax.legacy.network.streaming.tokens import PerStep

_ERROR_FLOOR = 0.003  # An error under about 5% of the noise is as good as none.
_ERROR_KNEE = 6.0
_LEAST_RATIO = 1e-12  # After a first change of mere rounding, the estimated noise can underflow.


def pinball(quantiles: Float[Array, "3 *shape"], truth: Float[Array, "*shape"]) -> Array:
    """Eq. 24, averaged over the three levels."""
    error, levels = truth - quantiles, jnp.array([0.1, 0.5, 0.9]).reshape(3, *[1] * truth.ndim)
    return jnp.maximum(levels * error, (levels - 1) * error).mean(0)


def smooth_l1(error: Array, delta: float) -> Array:
    """The Huber loss with a slope of one in its tails, as Appendix D.6 has it."""
    return optax.huber_loss(error, delta=delta) / delta


def masked_mean(
    x: Array, mask: Bool[Array, "..."], axis: int | tuple[int, ...] | None = None
) -> Array:
    mask = jnp.broadcast_to(mask, x.shape)
    return jnp.where(mask, x, 0).sum(axis) / jnp.maximum(mask.sum(axis), 1)


def streaming_terms(
    output: Output,
    states: PerStep,
    rates: PerStep,
    noise_std: PerStep,
    accelerations: PerStep | None = None,
) -> tuple[dict[str, Float[Array, "signals"]], Bool[Array, "signals"]]:
    """Each channel's loss terms, all free of its units, and which channels have any.

    Point errors enter as logs, so that a 1% gain counts the same on every channel. Pinball losses
    are divided by the band's own width, which weighs steps alike and leaves the optimum in place.
    """
    awake = output.scale > 0
    truth = jnp.where(awake, states - output.origin, 0)
    motion = jnp.sqrt(masked_mean(rates**2, awake, 0))
    tolerance = jnp.maximum(noise_std, 0.05 * motion) + 1e-9
    tolerance = jnp.where(noise_std > 0, tolerance, 0.05)  # Set points change by about 1.

    def deviation(quantiles: Array) -> PerStep:
        width = jax.lax.stop_gradient(quantiles[2] - quantiles[0]) / (2 * BAND_DEVIATIONS)
        return jnp.maximum(width, 0.05 * tolerance)

    def band(quantiles: Array) -> Array:
        # Bringing a far-off truth closer leaves the gradient as it is, and the logs readable.
        median, unit = jax.lax.stop_gradient(quantiles[1]), deviation(quantiles)
        near = jnp.clip(truth - median, -10 * unit, 10 * unit)
        return masked_mean(pinball(quantiles - median, near) / unit, awake, 0)

    def log_rms(miss: PerStep, unit: PerStep, steepest: float) -> Array:
        # Errors that no filter could avoid, as at a level shift, must not drown out the rest.
        error = miss / unit
        growth = 1 + (error / _ERROR_KNEE) ** 2
        mean = masked_mean(_ERROR_KNEE**2 * jnp.log(growth), awake, 0) + _ERROR_FLOOR
        # The slope for the network's own output. Unchecked, the steepest 2% of the channels would
        # make over 90% of the gradient's variance.
        slope = jnp.sqrt(masked_mean((error / growth * output.scale / unit) ** 2, awake, 0)) / mean
        share = jax.lax.stop_gradient(steepest / jnp.maximum(slope, steepest))
        return (share * jnp.log(mean) + (1 - share) * jax.lax.stop_gradient(jnp.log(mean))) / 2

    def noise(estimate: PerStep) -> Array:
        ratio = jnp.where(awake, estimate, 1) / jnp.maximum(noise_std, 0.01 * output.scale + 1e-12)
        return masked_mean(smooth_l1(jnp.log(jnp.maximum(ratio, _LEAST_RATIO)), 0.3), awake, 0)

    unit = jnp.maximum(tolerance, deviation(output.posterior))
    terms = {
        "log_error": log_rms(output.posterior[1] - truth, unit, 8.0),
        "band": band(output.posterior),
        "prior": band(output.prior),
        "rate": log_rms(output.rate - rates, motion + 0.02 * tolerance, 12.0),
        "noise": (noise(output.noise_std) + noise(output.prior_noise_std)) / 2,
    }
    if accelerations is not None and output.acceleration is not None and output.doubt is not None:
        usual = jnp.sqrt(masked_mean(accelerations**2, awake, 0)) + 0.005 * tolerance
        terms["acceleration"] = log_rms(output.acceleration - accelerations, usual, 12.0)
        odds, prediction, jump = output.doubt
        real = jnp.abs(truth - prediction - jump) < jnp.abs(truth - prediction)
        terms["belief"] = masked_mean(
            (jump != 0) * optax.sigmoid_binary_cross_entropy(odds, real), awake, 0
        )
    return terms, awake.sum(0) > 4
