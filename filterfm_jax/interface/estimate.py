"""What every filter answers."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from filterfm_jax.interface import pytrees
from filterfm_jax.interface.arrays import Numbers

BAND_DEVIATIONS = 1.2815515655446004  # Half the width of a Gaussian's 80% band.
VERDICTS = (
    ("", 1),
    ("", 2),
    ("", 9),
    ("spike", 3),
    ("noisy", 3),
    ("drift", 3),
    ("offset", 4),
    ("stuck", 4),
    ("bounds", 4),
)
"""Each one's fault and QARTOD code: good, unknown, missing, suspect or failed."""


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A filter's answer, for one row or for many. A field that a filter lacks is NaN.

    Attributes:
        value: The estimate of the state, which as a rule is the reading without its noise.
        lower: The lower edge of the 80% band, which is the state's 0.1 quantile.
        upper: The upper edge of that band.
        rate: The state's change per unit of time.
        surprise: How far each reading lay from what was expected, signed. About one ordinary
            reading in 200 lies beyond 3 or -3. It is NaN where there was no reading.
        acceleration: The rate's change per unit of time.
        noise: The estimated standard deviation of each channel's noise.
        rate_lower: The lower edge of the rate's 80% band.
        rate_upper: The upper edge of that band.
        verdict: With `health=True`, each reading's place in `VERDICTS`; see `health` and `fault`.
    """

    value: Float[Numbers, "*steps states"]
    lower: Float[Numbers, "*steps states"]
    upper: Float[Numbers, "*steps states"]
    rate: Float[Numbers, "*steps states"]
    surprise: Float[Numbers, "*steps channels"]
    acceleration: Float[Numbers, "*steps states"]
    noise: Float[Numbers, "*steps channels"]
    rate_lower: Float[Numbers, "*steps states"]
    rate_upper: Float[Numbers, "*steps states"]
    verdict: Float[Numbers, "*steps channels"] | None = None

    def _looked_up(self, column: int) -> np.ndarray:
        if self.verdict is None:
            raise AttributeError("This estimate has no health; pass health=True.")
        places = np.nan_to_num(self.verdict, nan=VERDICTS.index(("", 9))).astype(int)
        return np.array([x[column] for x in VERDICTS])[places]

    @property
    def health(self) -> np.ndarray:
        """Each reading's QARTOD code: 1 good, 2 unknown, 3 suspect, 4 failed or 9 missing."""
        return self._looked_up(1)

    @property
    def fault(self) -> np.ndarray:
        """The name of each reading's fault, or an empty string."""
        return self._looked_up(0)


FIELDS = tuple(field.name for field in dataclasses.fields(Estimate))
pytrees.register(Estimate, FIELDS)


def of_fields(*values: Numbers | None) -> Estimate:
    """Takes every field, in order. It is quicker than a frozen dataclass's own constructor."""
    estimate = object.__new__(Estimate)
    vars(estimate).update(zip(FIELDS, values, strict=True))
    return estimate


def of_levels(
    value: Numbers, lower: Numbers, upper: Numbers, rate: Numbers, surprise: Numbers
) -> Estimate:
    """For a filter that finds nothing more."""
    return Estimate(
        value, lower, upper, rate, surprise, *(np.nan * x for x in (rate, surprise, rate, rate))
    )


def mapped(function: Callable[..., Numbers], *estimates: Estimate) -> Estimate:
    """`jax.tree.map`, for callers that have not loaded JAX."""
    fields = zip(*(vars(x).values() for x in estimates), strict=True)
    return Estimate(*(None if x[0] is None else function(*x) for x in fields))  # type: ignore[arg-type]
