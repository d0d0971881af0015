"""What every filter answers."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from filterfm_jax import pytrees
from filterfm_jax.arrays import Numbers, is_array

QUANTILES = (0.1, 0.5, 0.9)


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A filter's answer, for one step or for a sequence with time as a leading axis.

    Attributes:
        value: The estimate of the state, in its units.
        lower: The state's 0.1 quantile.
        upper: The state's 0.9 quantile.
        rate: The state's change per unit of time.
        surprise: Each reading against the prior, signed, in standard deviations; NaN where
            there was no reading.
        acceleration: The rate's change per unit of time; NaN from a filter that has none.
        noise: The estimated deviation of each channel's noise, in its units; NaN likewise.
    """

    value: Float[Numbers, "*steps states"]
    lower: Float[Numbers, "*steps states"]
    upper: Float[Numbers, "*steps states"]
    rate: Float[Numbers, "*steps states"]
    surprise: Float[Numbers, "*steps channels"]
    acceleration: Float[Numbers, "*steps states"] = None  # type: ignore[assignment]
    noise: Float[Numbers, "*steps channels"] = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        """Every estimate has all its leaves, so that any two can meet in a `cond` or a `scan`."""
        for name, like in (("acceleration", self.rate), ("noise", self.surprise)):
            if getattr(self, name) is None:
                object.__setattr__(self, name, like * np.nan if is_array(like) else like)


FIELDS = tuple(field.name for field in dataclasses.fields(Estimate))
pytrees.register(Estimate, FIELDS)


def mapped(function: Callable[..., Numbers], *estimates: Estimate) -> Estimate:
    """`jax.tree.map`, for callers that have not loaded JAX."""
    return Estimate(*(function(*(getattr(x, name) for x in estimates)) for name in FIELDS))
