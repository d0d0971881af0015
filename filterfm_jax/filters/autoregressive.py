"""The in-context yardstick: recursive least squares on 24 lags, told the true noise level."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from filterfm_jax.contract import scan_steps

_LAGS = 24
_FORGET = 0.998
_RIDGE = 30.0


def _channel(z: Float[Array, "steps"]) -> Float[Array, "steps"]:
    """Filters readings that have unit noise. The last regressor is the intercept."""

    def step(state: tuple[Array, ...], reading: Array, count: Array) -> tuple[tuple, Array]:
        weights, precision, lags, variance = state
        error = reading - weights @ lags
        spread = precision @ lags
        gain = spread / (_FORGET + lags @ spread)
        precision = (precision - jnp.outer(gain, spread)) / _FORGET
        state = (
            weights + gain * error,
            (precision + precision.T) / 2,
            jnp.concatenate([reading[None], lags[:-2], lags[-1:]]),
            variance + (error**2 - variance) / jnp.minimum(count + 5, 300),
        )
        return state, reading - error / jnp.maximum(variance, 1)

    weights = jnp.zeros(_LAGS + 1).at[:4].set(jnp.array([0.4, 0.3, 0.2, 0.1]))
    start = weights, jnp.eye(_LAGS + 1) / _RIDGE, jnp.eye(_LAGS + 1)[-1], jnp.array(2.0, z.dtype)
    return scan_steps(step, start, z, jnp.arange(len(z)))[1]


def autoregression(
    y: Float[ArrayLike, "steps channels"], noise_std: Float[ArrayLike, "#channels"]
) -> Float[np.ndarray, "steps channels"]:
    """Moves each reading towards its prediction, by the share of the error that is noise."""
    readings = np.asarray(y, float)
    with jax.enable_x64(True):  # Plain recursive least squares is unstable in float32.
        filtered = np.asarray(
            jax.vmap(_channel, 1, 1)(jnp.array((readings - readings[0]) / noise_std))
        )
    return filtered * noise_std + readings[0]
