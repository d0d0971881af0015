"""All that the network is given about one channel on one row."""

from typing import NamedTuple

from jaxtyping import Float

from filterfm_jax.interface.arrays import Numbers, namespace

RATES = 12
ACCELERATIONS = 5
_SCALARS = 20

Scalar = Float[Numbers, "*signals"]


class Observation(NamedTuple):
    """A level x stands for `origin + origin_residue + unit * x`, and times are in strides.

    Attributes:
        stride: The usual time between the channel's readings, in the caller's unit.
        restart: One where the channel starts afresh, and otherwise zero.
        standing: One where the estimate must stay: there is no reading and no time has passed, or
            the reading is an outlier that the caller expects. In a channel that is logged on
            change, time passes only with a reading.
        fresh: One where there is a new reading. `wild` is one where that is far from `blend`.
        reading: The latest one, from this row or an earlier one.
        blend: The predictions, weighted by their scores.
        trend: The trend filters' levels after the reading, weighted likewise; so is `rate`.
        scale: The usual size of a reading's distance from `blend`.
        growth: How many times larger than usual that distance is expected to be.
        dt: The time since the row before. `elapsed` is that since the last trusted reading.
        rescale: The stride over the last row's, by which a rate has to be multiplied.
        low: The least that a prediction may be, and `high` the most.
        origin_step: How far the origin moves after this row.
        rates: The candidates for the rate; likewise `accelerations` and `levels`.
        features: Free of units. Three for each of the levels come first.
    """

    origin: Scalar
    origin_residue: Scalar
    unit: Scalar
    stride: Scalar
    restart: Scalar
    standing: Scalar
    fresh: Scalar
    wild: Scalar
    reading: Scalar
    blend: Scalar
    trend: Scalar
    rate: Scalar
    scale: Scalar
    growth: Scalar
    dt: Scalar
    elapsed: Scalar
    rescale: Scalar
    low: Scalar
    high: Scalar
    origin_step: Scalar
    rates: Float[Numbers, "*signals rates"]
    accelerations: Float[Numbers, "*signals accelerations"]
    levels: Float[Numbers, "*signals estimates"]
    features: Float[Numbers, "*signals features"]

    @classmethod
    def unpacked(cls, packed: Float[Numbers, "*signals size"], estimates: int) -> "Observation":
        edges = [_SCALARS, _SCALARS + RATES, _SCALARS + RATES + ACCELERATIONS]
        scalars, *rest = namespace(packed).split(packed, [*edges, edges[-1] + estimates], -1)
        return cls._make([*(scalars[..., n] for n in range(_SCALARS)), *rest])

    def packed(self) -> Float[Numbers, "*signals size"]:
        """As the C core writes it."""
        xp = namespace(self)
        return xp.concatenate([xp.stack(self[:_SCALARS], -1), *self[_SCALARS:]], -1)
