"""Keeps a fine-tuned model honest where it was never taught.

Any model's band widens there. One whose sensors read its states also has a fallback: it stays as
near to them as the truth did, and hands its states back to the frozen model.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.interface.contract import scan_steps
from filterfm_jax.interface.estimate import BAND_DEVIATIONS
from filterfm_jax.stages.adapter.network import Calibration, Evidence, Quantiles, States

_TAIL = 0.01  # The share of the training rows that lies past each end of the taught range.
_FADE = 0.25  # In widths of that range.
_SETTLING_ROWS = 16
_LOOSE = 0.1  # The share of the training rows at which the truth's drift is beyond the leash.
_FURTHEST = 8.0


def taught_of(evidence: Evidence, states: Float[np.ndarray, "series steps states"]) -> Calibration:
    """The range of each channel where `states` are known."""
    values = np.asarray(evidence.value)[np.isfinite(states).any(2)]
    return {"lowest": np.nanmin(values, axis=0), "highest": np.nanmax(values, axis=0)}


def widened(
    taught: Calibration, spread: Numbers, size: Numbers, evidence: Evidence, quantiles: Quantiles
) -> Quantiles:
    """Adds an error of `size` for each `spread` by which any channel has left its range."""
    value = jnp.nan_to_num(evidence.value)
    beyond = jnp.abs(value - value.clip(taught["lowest"], taught["highest"])) / spread
    added = BAND_DEVIATIONS * size * beyond.max(2, keepdims=True).clip(max=_FURTHEST)
    return quantiles + jnp.stack([-added, 0 * added, added])


def _drift(misses: Numbers, span: float, start: Numbers) -> tuple[Array, Array]:
    """The running mean down the first axis, over the rows where it is not NaN; last and all."""

    def step(mean: Array, miss: Array) -> tuple[Array, Array]:
        mean += jnp.isfinite(miss) * (jnp.nan_to_num(miss) - mean) / span
        return mean, mean

    return scan_steps(step, jnp.asarray(start), misses)


def anchored(
    fallback: Calibration, span: float, drift: Array, evidence: Evidence, quantiles: Quantiles
) -> tuple[Array, Quantiles]:
    """Takes off any lasting departure from the sensors that the truth never showed."""
    drift, drifts = _drift(quantiles[1] - evidence.value - fallback["bias"], span, drift)
    return drift, quantiles - (drifts - drifts.clip(-fallback["leash"], fallback["leash"]))


def fallback_of(
    evidence: Evidence,
    states: Float[np.ndarray, "series steps states"],
    scaling: Calibration,
    span: float,
) -> Calibration:
    """The range of values and rates where `states` are known, and the sensors' bias there."""
    labelled = np.isfinite(states).any(2)
    motion = np.stack([np.asarray(x)[labelled] for x in (evidence.value, evidence.rate)])
    lowest, highest = np.nanquantile(motion, [_TAIL, 1 - _TAIL], axis=1)
    least = 0.1 * np.stack([scaling["spread"], scaling["pace"]])
    # The readings give the bias, since the estimates lag, and the other way when a ramp turns.
    readings = np.asarray(evidence.reading)[labelled]
    bias = np.nanmedian(states[labelled] - np.where(np.isnan(readings), motion[0], readings), 0)
    misses = np.swapaxes(states - np.asarray(evidence.value) - bias, 0, 1)
    drifts = np.asarray(_drift(misses, span, np.zeros_like(misses[0]))[1])
    found = {
        "leash": np.quantile(np.abs(drifts[labelled.T]), 1 - _LOOSE, axis=0),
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
