"""Makes coloured noise white: it adds what the spectrum lacks, or takes off its excess.

Predicting the next reading then ranks filters as the truth would. Nothing is lost of a signal
that lies below the frequencies that change.
"""

import operator

import numpy as np
from jaxtyping import Float
from scipy import fft, ndimage, signal

from filterfm_jax.model.smoothing.screening import held_repeats
from filterfm_jax.stages.protocol import Answer

Curve = Float[np.ndarray, "_"]
_LEAST_READINGS, _SEGMENT = 64, 48
_COLOURED = 2.2  # The noise's power at one end of the spectrum, over that at the other.
_TAKEN = 0.7  # What the causal filter takes off where it is sure, as a share of the noise.
_FLAT = 1.25  # The most that a plateau's power falls in an octave. A random walk's falls fourfold.


def _spectrum(x: Curve) -> Curve:
    """A median over segments, without steps and spikes. White noise gives its variance."""
    segments = {"nperseg": _SEGMENT, "noverlap": 3 * _SEGMENT // 4, "detrend": "linear"}
    levels = np.median(signal.spectrogram(x, window=("kaiser", 8), **segments)[2], 1) / np.log(4)
    levels[[0, 1, -1]] = levels[[2, 2, -2]]
    return ndimage.gaussian_filter1d(levels, 1.0, mode="nearest")


def _has_plateau(x: Curve, level: float) -> bool:
    """Whether the spectrum is flat for an octave, before it falls well below that level."""
    length = min(256, len(x) // 2)
    segments = {"nperseg": length, "noverlap": 3 * length // 4, "detrend": "linear"}
    power = np.median(signal.spectrogram(x, window="hann", **segments)[2], 1) / np.log(4)
    power = ndimage.uniform_filter1d(power, 5, mode="nearest")
    lower = np.arange(3, max((int(np.argmax(power[3:] < level / 4)) + 3) // 2, 3) + 1)
    return bool((power[lower] < _FLAT * power[2 * lower]).any())


def _stretched(levels: Curve, count: int) -> Curve:
    return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(levels)), levels)


def _change(y: Curve, found: Answer, seed: int) -> Curve:
    """For one channel's fresh readings, whose `noise_time` counts readings."""
    residual = (found.rejected <= 0.5) * (y - found.value)
    readings, late = found.value + residual, slice(len(y) // 3, None)
    spectrum = _spectrum(readings)
    time = np.median(np.asarray(found.noise_time)[late])
    level = np.median((found.noise**2 * np.asarray(found.noise_time))[late])
    if time > 1 and level > _COLOURED * spectrum[-4:].mean() and spectrum.any():
        # A rough signal can pass for such noise, and would be smoothed away.
        sure = residual[late].std() > _TAKEN * np.median(found.noise[late])
        if not sure and not _has_plateau(readings, level):
            return np.zeros(len(y))
        signs = np.random.default_rng(seed).choice([-1.0, 1.0], len(y))
        return fft.idct(signs * np.sqrt(_stretched(level - spectrum, len(y)).clip(0)), norm="ortho")
    valley = int(spectrum[: len(spectrum) // 2].argmin())
    if _COLOURED * time < 1.5 and spectrum[valley] > 0:
        # By the mean, since a counter's error gathers in tones that come and go.
        power = np.maximum(signal.welch(residual, nperseg=_SEGMENT)[1] / 2, spectrum[valley])
        kept = np.where(np.arange(len(power)) > valley, np.sqrt(spectrum[valley] / power), 1)
        return fft.idct(fft.dct(residual) * _stretched(kept - 1, len(y)))
    return np.zeros(len(y))


def changes(y: Float[np.ndarray, "series steps channels"], found: Answer) -> np.ndarray:
    """Zero where the model has `found` the noise white. They are the same on every run."""
    added = np.zeros_like(y)
    for series, channel in np.ndindex(len(y), y.shape[2]):
        at = series, slice(None), channel
        one, read = found.mapped(operator.itemgetter(at)), np.isfinite(y[at])
        rows = np.flatnonzero(read & ~held_repeats(y[at]))
        if len(rows) >= _LEAST_READINGS:
            one, stride = one.mapped(operator.itemgetter(rows)), np.median(np.diff(rows))
            one = one._replace(
                noise_time=np.asarray(one.noise_time) / (stride * np.asarray(one.period))
            )
            change = _change(y[at][rows], one, channel)
            added[at] = change[np.searchsorted(rows, np.arange(len(read)), "right") - 1]
    return added
