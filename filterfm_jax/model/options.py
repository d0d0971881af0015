"""Checks the inputs of `filter` and `step`. Traced values can only be checked in shape."""

import datetime
import warnings
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Float

from filterfm_jax.arrays import Numbers, as_floats, is_traced, namespace

MAX_CHANNELS = 100_000
# The model computes in float32, whose normal numbers span 1e-38 to 3e38, and takes differences.
SMALLEST, LARGEST = 1e-35, float(np.finfo(np.float32).max)
_RANGE = f"the model takes sizes from {SMALLEST:g} to {LARGEST:.0e}, so change the unit"


def checked_count(value: object, name: str, most: int) -> int:
    if not isinstance(value, int | np.integer) or not 1 <= value <= most:
        raise ValueError(f"{name} must be a whole number from 1 to {most:,}, but is {value!r}.")
    return int(value)


def angle_mask(angles: Iterable[int | np.generic], channels: int) -> Bool[np.ndarray, "channels"]:
    """From channel numbers, or from one boolean per channel."""
    mask = np.zeros(channels, bool)
    try:
        given = np.array(listed := list(angles))
        if len({isinstance(angle, bool | np.bool_) for angle in listed}) > 1 or given.ndim > 1:
            raise TypeError("booleans among numbers, or lists")
        mask[given if listed else []] = True
    except (IndexError, TypeError) as error:
        raise ValueError(
            f"angles must list channel numbers below {channels}, or hold one boolean per channel, "
            f"but is {angles!r}."
        ) from error
    return mask


def check_scale(y: Float[Numbers, "series steps channels"]) -> None:
    """Refuses a channel that float32 cannot hold. A lone huge value is merely no reading."""
    if not isinstance(y, np.ndarray):
        return
    finite = np.isfinite(y)
    huge = (finite & ((y > LARGEST) | (y < -LARGEST))).sum(1)
    size = np.maximum(y.max(1, where=finite, initial=0), -y.min(1, where=finite, initial=0))
    wrong = (2 * huge > finite.sum(1)) | ((size > 0) & (size < SMALLEST))
    if wrong.any():
        raise ValueError(
            f"Channel {np.argwhere(wrong)[0, 1]} has values of size {size[wrong][0]:.0e}; {_RANGE}."
        )


def warn_of_scale(y: Float[Numbers, "channels"]) -> None:
    """One row cannot show that a whole channel is out of range, and must not end a stream."""
    if isinstance(y, np.ndarray):
        size = np.abs(y)
        wrong = (size < SMALLEST) & (size > 0) | (size > LARGEST) & (size < np.inf)
        if wrong.any():
            message = (
                f"Channel {wrong.argmax()} has a reading that is too large or small; {_RANGE}."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)


def warn_of_index(y: object, times: object) -> None:
    index = getattr(y, "index", None)
    timed = getattr(getattr(index, "dtype", None), "kind", "") in ("m", "M")
    if times is None and (timed or hasattr(index, "to_timestamp")):
        message = "The index of times is not used: pass times=y.index, or call filter_frame."
        warnings.warn(message, stacklevel=4)


def _check_size(x: Numbers, name: str, smallest: float = SMALLEST) -> None:
    if not is_traced(x) and (wrong := (x > LARGEST) | (x > 0) & (x < smallest)).any():
        raise ValueError(f"{name} is of size {x[wrong][0]:.0e}; {_RANGE}.")


def checked_period(period: object) -> Float[Numbers, ""]:
    """Positive, or NaN where the intervals are to set it."""
    if period is None:
        return np.array(np.nan)
    found = as_floats(_in_seconds(period), "period")
    if found.shape != () or not (is_traced(found) or 0 < found < np.inf):
        raise ValueError(f"period must be one positive number, but is {found}.")
    _check_size(found, "period")
    return found


def checked_dt(dt: object) -> Float[Numbers, ""] | float:
    """Not negative, or NaN for one period."""
    if dt is None:
        return np.nan
    found = as_floats(_in_seconds(dt), "dt")
    if found.shape != () or not (is_traced(found) or 0 <= found < np.inf):
        raise ValueError(f"dt must be one finite number that is not negative, but is {found}.")
    _check_size(found, "dt")
    return found


def intervals(times: object, series: int, steps: int) -> Float[Numbers, "series steps"]:
    """The time since the row before; NaN stands for one period."""
    if times is None:
        return np.broadcast_to(np.nan, (series, steps))
    xp = namespace(times)
    stamps = _plain_times(times) if xp is np else xp.asarray(times)
    if stamps.shape not in ((steps,), (series, steps)):
        raise ValueError(f"times must have shape ({steps},), one per row, but has {stamps.shape}.")
    relative: object = stamps
    if xp is np and stamps.dtype.kind in "iuMm":
        # Nanosecond clocks have more digits than float64, so they are differenced first.
        exact = stamps.astype(np.int64) if stamps.dtype.kind == "u" else stamps
        relative = _in_seconds(exact - exact[..., :1])
    numbers = as_floats(relative, "times")
    gaps = xp.diff(numbers, prepend=numbers[..., :1])
    if xp is np:
        faults = (~np.isfinite(numbers), "is not finite"), (gaps < 0, "goes backwards")
        for wrong, fault in faults:
            if wrong.any():
                raise ValueError(f"times {fault} at row {np.argwhere(wrong)[0, -1]}.")
        _check_size(gaps.max(-1, keepdims=True), "The longest interval of times")
    return xp.broadcast_to(gaps, (series, steps))


def noise_hint(noise_std: object, shape: tuple[int, ...]) -> Numbers:
    """`noise_std` spread over readings of `shape`, with NaN for unknown."""
    hint = as_floats(np.nan if noise_std is None else noise_std, "noise_std")
    if hint.ndim > len(shape) or hint.shape != shape[len(shape) - hint.ndim :]:
        allowed = " or ".join(str(shape[start:]) for start in reversed(range(len(shape))))
        raise ValueError(f"noise_std must be a scalar or have shape {allowed}, not {hint.shape}.")
    if not is_traced(hint) and ((hint < 0) | np.isinf(hint)).any():
        raise ValueError("noise_std must be finite and not negative; use NaN where it is unknown.")
    _check_size(hint, "noise_std", smallest=0)
    return namespace(hint).broadcast_to(hint, shape)


def _plain_times(times: object) -> np.ndarray:
    """Dates and durations of any library as NumPy's. pandas gives zoned ones in UTC."""
    kind = getattr(times, "dtype", None)
    stamps = np.asarray(times, kind.base if kind is not None and hasattr(kind, "tz") else None)
    if stamps.dtype.kind != "O" or stamps.size == 0:
        return stamps
    import pandas as pd  # It is slow to import, and plain arrays do not need it.

    flat = stamps.ravel()
    match pd.api.types.infer_dtype(flat):
        case "datetime" | "date":
            flat = pd.to_datetime(flat, utc=True).tz_localize(None).to_numpy()
        case "timedelta":
            flat = pd.to_timedelta(flat).values
        case "period":
            flat = pd.PeriodIndex(flat).to_timestamp().values
    return flat.reshape(stamps.shape)


def _in_seconds(duration: object) -> object:
    if hasattr(type(duration), "nanos"):  # A pandas offset, such as an index's `freq`.
        return getattr(duration, "nanos", np.nan) / 1e9
    if isinstance(duration, datetime.timedelta):
        return duration / datetime.timedelta(seconds=1)
    if isinstance(duration, np.ndarray | np.timedelta64) and duration.dtype.kind == "m":
        return duration / np.timedelta64(1, "s")
    return duration
