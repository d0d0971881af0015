"""The in-context yardstick: recursive least squares on 24 lags, told the true noise level."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, Float

from filterfm_jax.filters.model_free import ChannelEstimate, ChannelFilter, Scalar

_LAGS = 24
_FORGET = 0.998
_RIDGE = 30.0


class _Memory(NamedTuple):
    """In units of the noise. The last regressor is the intercept."""

    weights: Float[Array, "regressors"]
    precision: Float[Array, "regressors regressors"]
    lags: Float[Array, "regressors"]
    variance: Scalar
    taken: Scalar


def _start(_: Array) -> _Memory:
    weights = jnp.zeros(_LAGS + 1).at[:4].set(jnp.array([0.4, 0.3, 0.2, 0.1]))
    eye = jnp.eye(_LAGS + 1)
    return _Memory(weights, eye / _RIDGE, eye[-1], jnp.array(2.0, float), jnp.zeros(()))


def _advance(settings: Array, memory: _Memory, y: Scalar) -> tuple[_Memory, ChannelEstimate]:
    (noise_std,), (weights, precision, lags, variance, taken) = settings, memory
    present, expected = jnp.isfinite(y), weights @ lags
    error = jnp.where(present, y / noise_std - expected, 0)
    spread = precision @ lags
    gain = present * spread / (_FORGET + lags @ spread)
    precision = (precision - jnp.outer(gain, spread)) / jnp.where(present, _FORGET, 1)
    later = _Memory(
        weights + gain * error,
        (precision + precision.T) / 2,
        jnp.concatenate([(expected + error)[None], lags[:-2], lags[-1:]]),
        variance + present * (error**2 - variance) / jnp.minimum(taken + 5, 300),
        taken + present,
    )
    trust = 1 - 1 / jnp.maximum(variance, 1)
    value, doubt = expected + trust * error, jnp.where(present, trust, trust * variance)
    return later, ChannelEstimate(
        value=noise_std * value,
        deviation=noise_std * jnp.sqrt(doubt),
        rate=noise_std * (later.weights @ later.lags - value),
        surprise=(y / noise_std - expected) / jnp.sqrt(variance),
    )


def autoregression(noise_std: npt.ArrayLike) -> ChannelFilter:
    """Moves each reading towards its prediction, by the share of the error that is noise.

    Args:
        noise_std: The standard deviation of the noise, as one number or one for each channel.

    Returns:
        A filter with `init`, `step` and `filter`.

    Raises:
        ValueError: `noise_std` is not positive and finite.

    Examples:
        >>> baseline = ffm.filters.autoregression(0.2)
    """
    settings = np.reshape(np.asarray(noise_std, float), (-1, 1))
    if not (np.isfinite(settings) & (settings > 0)).all():
        raise ValueError(f"noise_std must be positive and finite, but is {noise_std!r}.")
    return ChannelFilter(settings, _start, _advance)
