"""Hands a fine-tuned model's states back to the frozen model where it was never taught.

Only a model whose sensors read its states has a fallback.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from filterfm_jax.constants import BAND_DEVIATIONS
from filterfm_jax.network.streaming.adapter import Calibration, Evidence, Quantiles, States

_TAIL = 0.01  # The share of the training rows that lies past each end of the taught range.
_FADE = 0.25  # In widths of that range.
_SETTLING_ROWS = 16


def fallback_of(
    evidence: Evidence, states: Float[np.ndarray, "series steps states"], scaling: Calibration
) -> Calibration:
    """The range of values and rates where `states` are known, and the sensors' bias there."""
    labelled = np.isfinite(states).any(2)
    motion = np.stack([np.asarray(x)[labelled] for x in (evidence.value, evidence.rate)])
    lowest, highest = np.nanquantile(motion, [_TAIL, 1 - _TAIL], axis=1)
    least = 0.1 * np.stack([scaling["spread"], scaling["pace"]])
    # The readings give the bias, since the estimates lag, and the other way when a ramp turns.
    readings = np.asarray(evidence.reading)[labelled]
    bias = np.nanmedian(states[labelled] - np.where(np.isnan(readings), motion[0], readings), 0)
    found = {
        "lowest": lowest,
        "highest": highest,
        "fade": _FADE * np.maximum(highest - lowest, least),
        "bias": bias,
        "residual": np.sqrt(np.nanmean((states[labelled] - motion[0] - bias) ** 2, axis=0)),
    }
    return {name: x.astype(np.float32) for name, x in found.items()}


def faded(
    fallback: Calibration, evidence: Evidence, quantiles: Quantiles, rate: States
) -> tuple[Quantiles, States]:
    """The adapter's answer inside the taught range; far outside, the frozen one less its bias."""
    read, value = jnp.isfinite(evidence.value), jnp.nan_to_num(evidence.value)
    own_rate = jnp.nan_to_num(evidence.rate)
    motion = jnp.stack([value, own_rate], axis=2)
    beyond = (motion - motion.clip(fallback["lowest"], fallback["highest"])) / fallback["fade"]
    counts = jnp.stack([read, read & (evidence.age >= _SETTLING_ROWS)[..., None]], axis=2)
    novelty = jnp.where(counts, beyond**2, 0).sum(2).mean(2, keepdims=True)
    share = read * -jnp.expm1(-novelty)

    half_width = BAND_DEVIATIONS * jnp.maximum(
        jnp.nan_to_num(evidence.deviation), fallback["residual"]
    )
    value += fallback["bias"]
    frozen = jnp.stack([value - half_width, value, value + half_width])
    return (1 - share) * quantiles + share * frozen, (1 - share) * rate + share * own_rate
