"""Errors and coverage, as the paper's Appendix C defines them."""

from collections.abc import Iterable

import numpy as np
import numpy.typing as npt

from filterfm_jax.interface.estimate import Estimate


def rmse(
    estimate: npt.ArrayLike, truth: npt.ArrayLike, axis: int | tuple[int, ...] | None = None
) -> np.ndarray:
    """Pooled over `axis`, or over everything. A NaN estimate gives NaN; it is never dropped."""
    errors = np.asarray(estimate, float) - np.asarray(truth)
    return np.asarray(np.sqrt(np.mean(errors**2, axis=axis)))


def normalised_rmse(estimate: npt.ArrayLike, truth: npt.ArrayLike) -> np.ndarray:
    """One error per [steps, channels] series, with each channel in its own true deviation."""
    truth = np.asarray(truth)
    spread = np.maximum(np.std(truth, axis=-2, keepdims=True), 1e-6)
    return rmse(np.asarray(estimate) / spread, truth / spread, axis=(-2, -1))


def coverage(estimate: Estimate, truth: npt.ArrayLike) -> float:
    """The share of true values inside the 80% band."""
    truth = np.asarray(truth)
    return float(np.mean((estimate.lower <= truth) & (truth <= estimate.upper)))


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))
