"""The paper's scaling fits: a power law above a floor (C.3.3)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike
from scipy import optimize


class PowerLaw(NamedTuple):
    """floor + scale * size ** -exponent, and the share of the variance that it explains."""

    floor: float
    scale: float
    exponent: float
    r_squared: float

    def at(self, size: ArrayLike) -> np.ndarray:
        return self.floor + self.scale * np.asarray(size, float) ** -self.exponent


def fit(points: Sequence[float], found: Sequence[float]) -> PowerLaw:
    """Least squares, with no negative floor or scale. Three points leave nothing to test it by."""
    sizes, errors = np.asarray(points, float), np.asarray(found, float)
    if len(set(sizes.tolist())) < 3:
        raise ValueError("A power law with a floor needs at least three different sizes.")

    def linear_part(exponent: float) -> tuple[np.ndarray, float]:
        terms = np.stack([np.ones_like(sizes), (sizes / sizes.min()) ** -exponent], axis=1)
        return optimize.nnls(terms, errors)

    exponent = float(optimize.minimize_scalar(lambda p: linear_part(p)[1], bounds=(0.01, 3)).x)
    (floor, scale), residual = linear_part(exponent)
    explained = 1 - residual**2 / np.sum((errors - errors.mean()) ** 2)
    return PowerLaw(
        float(floor), float(scale * sizes.min() ** exponent), exponent, float(explained)
    )
