"""A coarse running spectrum of the readings, which shows a bump or a floor under smooth noise.

Each band is two resonators in a row. High differences see the floor more sharply than those can.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.core.arithmetic import averaged, squashed
from filterfm_jax.core.intake import PerChannel

BANDS = 8
DIFFERENCES = 8
SPECTRUM_FEATURES = 2 * BANDS + DIFFERENCES // 2 + 1
BAND_QUALITY = 1.5
SPECTRUM_SPAN = 400.0
SPECTRUM_GROWTH = 6.0  # One reading counts for at most so many times the usual.
BAND_PERIODS = (2.6, 3.7, 5.5, 8.5, 14, 24, 45, 100)

_ANGLES = 2 * np.pi / np.array(BAND_PERIODS, np.float32)
_RADII = np.exp(-np.sin(_ANGLES / 2) / BAND_QUALITY)
_TURN, _DECAY, _GAIN = 2 * _RADII * np.cos(_ANGLES), _RADII**2, (1 - _RADII**2) / 2
_WHITENING = np.sqrt(2 / (1 - _RADII))  # White noise then has about the same size in every band.


class Spectrum(NamedTuple):
    """`first` and `second` hold each resonator's last two outputs. Sizes are in scales."""

    level: PerChannel
    differences: Float[Array, "channels differences"]
    difference_sizes: Float[Array, "channels differences"]
    first: Float[Array, "channels 2 bands"]
    second: Float[Array, "channels 2 bands"]
    sizes: Float[Array, "channels bands"]
    powers: Float[Array, "channels bands"]


def blank(channels: int) -> Spectrum:
    shapes = (), (DIFFERENCES,), (DIFFERENCES,), (2, BANDS), (2, BANDS), (BANDS,), (BANDS,)
    return Spectrum._make(jnp.zeros((channels, *shape)) for shape in shapes)


def update(s: Spectrum, level: PerChannel, scale: PerChannel, readings: PerChannel) -> Spectrum:
    now, scale, count = [level - s.level], scale[:, None], readings[:, None]
    for order in range(1, DIFFERENCES):
        now.append((now[-1] - s.differences[:, order - 1]) / 2)
    differences, rise = jnp.stack(now, 1), (now[0] + s.differences[:, 0])[:, None]
    once = _GAIN * rise + _TURN * s.first[:, 0] - _DECAY * s.first[:, 1]
    twice = _GAIN * (once - s.first[:, 1]) + _TURN * s.second[:, 0] - _DECAY * s.second[:, 1]
    size = jnp.minimum(jnp.abs(twice) * _WHITENING / scale, SPECTRUM_GROWTH * (1 + s.sizes))
    rough = jnp.minimum(jnp.abs(differences) / scale, SPECTRUM_GROWTH * (1 + s.difference_sizes))
    return Spectrum(
        level=level,
        differences=differences,
        difference_sizes=averaged(s.difference_sizes, rough, count, SPECTRUM_SPAN),
        first=jnp.stack([once, s.first[:, 0]], 1),
        second=jnp.stack([twice, s.second[:, 0]], 1),
        sizes=averaged(s.sizes, size, count, SPECTRUM_SPAN),
        powers=averaged(s.powers, size**2, count, SPECTRUM_SPAN),
    )


def features(s: Spectrum) -> Float[Array, "channels features"]:
    """Each band's size, and how bursty it is beside Gaussian noise. Then the differences' sizes."""
    sizes = s.sizes + 0.01
    bursts = squashed(5 * jnp.log((s.powers + 1.6e-4) / (1.6 * sizes**2)))
    rough = jnp.hstack([s.difference_sizes[:, :1], s.difference_sizes[:, 1::2]])
    return jnp.hstack([jnp.log(sizes), bursts, 1.5 * jnp.log(rough + 1e-3) + 1])
