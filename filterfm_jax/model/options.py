"""Checks the optional inputs of `filter` and `step`. Traced values can only be checked in shape."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Bool

from filterfm_jax.arrays import as_floats, is_traced, namespace

MAX_CHANNELS = 100_000


def checked_count(value: int, name: str, most: int) -> int:
    if not isinstance(value, int | np.integer) or not 1 <= value <= most:
        raise ValueError(f"{name} must be a whole number from 1 to {most:,}, but is {value!r}.")
    return int(value)


def angle_mask(angles: Iterable[int], channels: int) -> Bool[np.ndarray, "channels"]:
    mask = np.zeros(channels, bool)
    try:
        mask[[operator.index(angle) for angle in angles]] = True
    except (IndexError, TypeError) as error:
        raise ValueError(
            f"angles must list channel numbers below {channels}, but is {angles!r}."
        ) from error
    return mask


def checked_period(period: Any) -> Any:
    """A positive scalar, or NaN where the first positive interval is to set it."""
    if period is None:
        return np.nan
    period = as_floats(_in_seconds(period), "period")
    if period.shape != () or not (is_traced(period) or 0 < period < np.inf):
        raise ValueError(f"period must be one positive number, but is {period}.")
    return period


def checked_dt(dt: Any) -> Any:
    """A non-negative scalar, or NaN for one period."""
    if dt is None:
        return np.nan
    dt = as_floats(_in_seconds(dt), "dt")
    if dt.shape != () or not (is_traced(dt) or 0 <= dt < np.inf):
        raise ValueError(f"dt must be one finite number that is not negative, but is {dt}.")
    return dt


def intervals(times: Any, series: int, steps: int) -> Any:
    """The time since the row before, as [series, steps]; NaN stands for one period."""
    if times is None:
        return np.broadcast_to(np.nan, (series, steps))
    xp = namespace(times)
    times = xp.asarray(times)
    if times.shape not in ((steps,), (series, steps)):
        raise ValueError(f"times must have shape ({steps},), one per row, but has {times.shape}.")
    if xp is np and times.dtype.kind in "iuMm":
        # Nanosecond clocks have more digits than float64, so they are differenced first.
        exact = times.astype(np.int64) if times.dtype.kind == "u" else times
        times = _in_seconds(exact - exact[..., :1])
    times = as_floats(times, "times")
    gaps = xp.diff(times, prepend=times[..., :1])
    if xp is np:
        for wrong, fault in ((~np.isfinite(times), "is not finite"), (gaps < 0, "goes backwards")):
            if wrong.any():
                raise ValueError(f"times {fault} at row {np.argwhere(wrong)[0, -1]}.")
    return xp.broadcast_to(gaps, (series, steps))


def noise_hint(noise_std: Any, shape: tuple[int, ...]) -> Any:
    """`noise_std` spread over readings of `shape`, with NaN for unknown."""
    hint = as_floats(np.nan if noise_std is None else noise_std, "noise_std")
    if hint.ndim > len(shape) or hint.shape != shape[len(shape) - hint.ndim :]:
        allowed = " or ".join(str(shape[start:]) for start in reversed(range(len(shape))))
        raise ValueError(f"noise_std must be a scalar or have shape {allowed}, not {hint.shape}.")
    if not is_traced(hint) and ((hint < 0) | np.isinf(hint)).any():
        raise ValueError("noise_std must be finite and not negative; use NaN where it is unknown.")
    return namespace(hint).broadcast_to(hint, shape)


def _in_seconds(duration: Any) -> Any:
    timed = getattr(duration, "dtype", np.dtype(float)).kind == "m"
    return duration / np.timedelta64(1, "s") if timed else duration
