"""What the streaming model's network is trained to do."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.core.network import Readout
from filterfm_jax.core.observation import Observation
from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.research.training.core_data import Targets

ByRow = Float[Numbers, "steps windows"]
ByWindow = Float[Array, "windows"]

WEIGHTS = {
    "error": 1.0,
    "harm": 1.6,
    "jumps": 0.3,
    "first_glitch": 0.6,
    "band": 0.55,
    "rate": 0.16,
    "acceleration": 0.02,
    "rate_band": 0.05,
    "noise": 0.12,
    "noise_time": 0.08,
    "prior": 0.1,
    "prior_band": 0.05,
    "alarm": 5.0,
}
_BAND_SHARE, _ALARM_SHARE = 0.8, 0.995
_BAND_EVENNESS = 0.6  # Weighs a window whose band is badly wrong more than many that are a little.
_HARM_SHARPNESS = 20.0
_HARM_KNEE = 3.0  # Beyond it the penalty grows slowly, or a few hopeless windows would rule.
_CLEAR_JUMP = 10.0  # In scales.


def _mean(x: ByRow, counted: ByRow) -> ByWindow:
    return jnp.where(counted > 0, x, 0).sum(0) / jnp.maximum(counted.sum(0), 1)


def _quantile_loss(reach: ByRow, miss: ByRow, floor: ByRow, share: float) -> ByRow:
    """Of the logarithms, so that every stream and every gap counts alike."""
    beyond = jnp.log(jnp.abs(jax.lax.stop_gradient(miss)) + floor) - jnp.log(reach + floor)
    return jnp.maximum(share * beyond, (share - 1) * beyond)


def terms(found: Readout, seen: Observation, want: Targets) -> dict[str, ByWindow]:
    """Errors are logarithms, so that a gain of 1% counts the same in every stream.

    A window's error is joined by a part of what the whole stream's should be. Without that, a quiet
    window would count as much as the one that holds nearly all of the stream's error.
    """
    scored, size, least = 1.0 * (want.size > 0), want.size, want.least[0]
    calm, floor = scored * want.calm, 0.02 * jnp.sqrt(least) / jnp.where(size > 0, size, 1)

    def squared(miss: ByRow, counted: ByRow = scored) -> ByWindow:
        return _mean((size * miss).clip(-1e9, 1e9) ** 2, counted)

    miss, rate_miss = found.level - want.level, found.rate - want.rate
    error, usual = squared(miss) + least, 0.6 * want.best[0]
    raw = jnp.maximum(_mean(want.held_error, scored), want.raw[0]) + least
    worse = jax.nn.softplus(_HARM_SHARPNESS * jnp.log(error / raw) / 2) / _HARM_SHARPNESS
    bend = squared(found.acceleration - want.acceleration, calm)
    noise = jnp.log(found.noise + floor) - jnp.log(want.noise + floor)
    alarms = _quantile_loss(found.alarm, seen.reading - found.prior, floor, _ALARM_SHARE)
    prior_miss = found.prior - want.level
    # A mixture that has settled on the wrong side of a jump has hardly any gradient of its own.
    jump = jnp.abs(seen.reading - seen.blend)
    clear = seen.wild * (jump > _CLEAR_JUMP * seen.scale)
    real = jnp.where(jnp.abs(seen.reading - want.level) < jump / 2, 1, -1)
    band = _mean(_quantile_loss(found.reach, miss, floor, _BAND_SHARE), scored)
    return {
        "error": jnp.log((error + usual) / (want.raw[0] + least + usual)),
        "harm": _HARM_KNEE * jnp.log1p(worse * (1 + 2 * worse) / _HARM_KNEE),
        "jumps": _mean(jax.nn.softplus(-real * found.belief), scored * clear),
        "first_glitch": _mean(
            jax.nn.softplus((2 * scored - 1) * found.belief), want.opening * clear
        ),
        "band": band * (1 + _BAND_EVENNESS * jnp.minimum(band, 2)),
        "rate": jnp.log((squared(rate_miss, calm) + 1e-3 * usual + 0.1 * least) / raw),
        "acceleration": jnp.log((bend + 1e-5 * usual + 1e-3 * least) / raw),
        "rate_band": _mean(
            _quantile_loss(found.rate_reach, rate_miss, floor / 9, _BAND_SHARE), calm
        ),
        "noise": _mean(jnp.abs(noise), scored),
        "noise_time": _mean(jnp.abs(jnp.log(found.noise_time / want.noise_time)), scored),
        "prior": jnp.log((squared(prior_miss, calm) + usual + least) / raw),
        "prior_band": _mean(
            _quantile_loss(found.prior_reach, prior_miss, floor, _BAND_SHARE), scored
        ),
        "alarm": _mean(alarms, calm * seen.fresh),
    }


def total(found: dict[str, ByWindow]) -> ByWindow:
    return jnp.sum(jnp.stack([WEIGHTS[name] * x for name, x in found.items()]), 0)
