"""A Wiener filter on the whole spectrum of an evenly spaced record in unit noise.

It resolves the sharp lines of tides, calendars and machines, which no short stretch can. It blurs
whatever is not stationary, and then its own stated error shows that. The numbers here were chosen
on simulated validation streams.
"""

import numpy as np
from scipy import fft, ndimage

from filterfm_jax.model.smoothing.nonlocal_wiener import BOOST, Record, principal_axes

_BINS = 2.5  # The deviation of the kernel that smooths the periodogram.
_EVEN_SHARE, _LARGEST_SHARE = 0.45, 0.9


def mixed_in(other: Record, y: Record, guide: Record, error: Record) -> Record:
    """Moves `other` towards this filter's estimate, as far as that claims to beat the guide.

    The spectrum is that of `guide`, a first estimate whose error has the deviation `error`.
    """
    axes, level = principal_axes(guide), guide.mean(0)
    noisy, clean = (fft.dct(x - level, axis=0, norm="ortho") for x in (y, guide))
    if axes is not None:
        noisy, clean = noisy @ axes, clean @ axes
    power = BOOST * ndimage.gaussian_filter1d(clean**2, _BINS, axis=0)
    gain = power / (1 + power)  # In unit noise, its mean is also the variance of the error.
    found = fft.idct(gain * noisy, axis=0, norm="ortho")
    found = level + (found if axes is None else found @ axes.T)
    seen = 1 / (1 + error**4)  # In a gap there are only the guide's values to filter.
    lead = np.log((np.mean(seen * error**2) + 1e-12) / (gain.mean() + 1e-12))
    return other + seen * np.clip(_EVEN_SHARE + lead, 0, _LARGEST_SHARE) * (found - other)
