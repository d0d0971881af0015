"""What the caller knows of each channel, as the core takes it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from filterfm_jax.arrays import Numbers
from filterfm_jax.constants import MOST_TONES


class Traits(NamedTuple):
    """A `max_rate` of NaN is unknown, and so is a frequency of zero."""

    wraps: Bool[Numbers, "channels"]
    max_rate: Float[Numbers, "channels"]
    on_change: Bool[Numbers, "channels"]
    bandwidth: Float[Numbers, "channels"]
    tones: Float[Numbers, "channels tones"]

    @classmethod
    def plain(cls, channels: int) -> "Traits":
        no, zero = np.zeros(channels, bool), np.zeros((channels, MOST_TONES), np.float32)
        return cls(no, zero[:, 0] + np.nan, no, zero[:, 0], zero)

    def tiled(self, series: int) -> "Traits":
        return Traits._make(np.concatenate([x] * series) for x in self)
