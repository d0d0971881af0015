"""What the caller knows of each channel, as the core takes it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from filterfm_jax.interface.arrays import Numbers

MOST_TONES = 4


class Traits(NamedTuple):
    """A `max_rate` of NaN is unknown, and so is a frequency of zero.

    `outliers` is one where they are expected, and minus one where they are to be kept.
    """

    wraps: Bool[Numbers, "channels"]
    max_rate: Float[Numbers, "channels"]
    on_change: Bool[Numbers, "channels"]
    outliers: Float[Numbers, "channels"]
    bandwidth: Float[Numbers, "channels"]
    steadiness: Float[Numbers, "channels"]
    tones: Float[Numbers, "channels tones"]

    @classmethod
    def plain(cls, channels: int) -> "Traits":
        no, zero = np.zeros(channels, bool), np.zeros(channels, np.float32)
        return cls(no, zero + np.nan, no, zero, zero, zero, np.tile(zero[:, None], MOST_TONES))

    def table(self) -> Float[np.ndarray, "channels traits"]:
        return np.column_stack(self).astype(np.float32)
