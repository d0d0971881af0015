"""Checks the inputs of `filter` and `step`. Traced values can only be checked in shape."""

import datetime
import warnings
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from filterfm_jax.interface.arrays import Numbers, as_floats, is_traced, namespace
from filterfm_jax.tables import durations

MAX_CHANNELS = 100_000
MAX_INPUTS = 16
MAX_GRID = 50_000_000
_FEWEST_FRAMES, _MOST_JOINTS, _SAMPLED = 20, 1000, 200_000
# The model computes in float32, whose normal numbers span 1e-38 to 3e38, and takes differences.
SMALLEST, LARGEST = 1e-35, float(np.finfo(np.float32).max)
_RANGE = f"the model takes sizes from {SMALLEST:g} to {LARGEST:.0e}, so change the unit"


def checked_count(value: object, name: str, most: int, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise ValueError(
            f"{name} must be a whole number from {least} to {most:,}, but is {value!r}."
        )
    return int(value)


def checked_inputs(inputs: object, series: int, steps: int) -> Float[Numbers, "series steps _"]:
    if inputs is None:
        return np.zeros((series, steps, 0))
    known = as_floats(inputs, "inputs")
    batch = known[:, None] if known.ndim == 1 else known
    if batch.shape[:-1] not in ((steps,), (series, steps)):
        raise ValueError(
            f"inputs must have shape ({steps},), ({steps}, K) or ({series}, {steps}, K), with a "
            f"row for each row of readings and of a forecast, but has {known.shape}."
        )
    checked_count(batch.shape[-1], "the number of inputs", MAX_INPUTS, least=0)
    batch = namespace(batch).broadcast_to(batch, (series, steps, batch.shape[-1]))
    check_scale(batch, "Input")
    return batch


def row_of_inputs(inputs: object, count: int) -> Float[Numbers, "inputs"] | None:
    if inputs is None and not count:
        return None
    known = np.zeros(0) if inputs is None else as_floats(inputs, "inputs")
    if known.ndim > 1 or known.size != count:
        raise ValueError(
            f"This stream began with num_inputs={count}, but inputs has {known.size} values. "
            "For an input that has not changed, pass NaN."
        )
    return known.reshape(count)


def check_scale(y: Float[Numbers, "series steps channels"], name: str = "Channel") -> None:
    """Refuses a channel that float32 cannot hold. A lone huge value is merely no reading."""
    if not isinstance(y, np.ndarray):
        return
    finite = np.isfinite(y)
    huge = (finite & ((y > LARGEST) | (y < -LARGEST))).sum(1)
    size = np.maximum(y.max(1, where=finite, initial=0), -y.min(1, where=finite, initial=0))
    wrong = (2 * huge > finite.sum(1)) | ((size > 0) & (size < SMALLEST))
    if wrong.any():
        raise ValueError(
            f"{name} {np.argwhere(wrong)[0, 1]} has values of size {size[wrong][0]:.0e}; {_RANGE}."
        )


def check_axes(y: Float[Numbers, "series steps channels"], times: object) -> None:
    """Refuses [frames, joints, coordinates], unless `times` says that the second axis is time."""
    frames, joints, size = y.shape
    if frames == joints or frames < 2:
        return
    if times is None:
        evident = isinstance(y, np.ndarray) and _runs_along_first_axis(y)
    else:
        evident = np.shape(times) == (frames,)  # type: ignore[call-overload]
    if evident:
        raise ValueError(
            f"y has shape {y.shape}, which means {frames} series of {joints} rows, but its first "
            f"axis is evidently time. For [frames, joints, coordinates], pass "
            f"y.reshape({frames}, {joints * size}), and give the results their shape back with "
            f".reshape({frames}, {joints}, {size}). If these really are {frames} series, pass "
            f"times=np.arange({joints})."
        )


def _runs_along_first_axis(y: Float[np.ndarray, "series steps channels"]) -> bool:
    """The second axis is as rough as a list of places, and the first is far smoother.

    Repeated trials of one signal also resemble each other, but neighbours no more than any two.
    """

    def size(x: np.ndarray) -> float:
        known = np.abs(x[np.isfinite(x) & (x != 0)])  # Lost joints are often written as zeros.
        return float(np.median(known)) if known.size else np.nan

    if len(y) < _FEWEST_FRAMES or not 2 <= y.shape[1] <= _MOST_JOINTS:
        return False
    sample = y[: max(_FEWEST_FRAMES, _SAMPLED // y[0].size), :, :4]
    with np.errstate(all="ignore"):
        near, apart = size(np.diff(sample, axis=0)), size(np.diff(sample, axis=1))
        bend = size(np.diff(sample, 2, axis=1)) if y.shape[1] > 2 else apart
        far = max(size(sample[lag:] - sample[:-lag]) for lag in (7, len(sample) // 2))
    places = y.shape[2] in (2, 3, 4) and len(y) > y.shape[1]
    return bend > apart / 2 and (
        (far > 2 * near and bend > 2 * near) or (places and bend > 10 * near)
    )


def warn_of_scale(y: Float[Numbers, "channels"]) -> None:
    """One row cannot show that a whole channel is out of range, and must not end a stream."""
    # For a few channels, a loop takes a tenth of the time of NumPy's calls.
    for channel, x in enumerate(y.tolist() if isinstance(y, np.ndarray) else ()):
        if not SMALLEST <= abs(x) <= LARGEST and 0 < abs(x) < np.inf:
            message = f"Channel {channel} has a reading that is too large or small; {_RANGE}."
            return warnings.warn(message, RuntimeWarning, stacklevel=4)


def times_of(y: object, times: object) -> object:
    """The given times, or else a pandas object's index of dates, durations or periods."""
    index = getattr(y, "index", None)
    timed = getattr(getattr(index, "dtype", None), "kind", "") in ("m", "M")
    return index if times is None and (timed or hasattr(index, "to_timestamp")) else times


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


def checked_dt(dt: object, name: str = "dt") -> Float[Numbers, ""] | float:
    """Not negative, or NaN for one period."""
    if dt is None:
        return np.nan
    if isinstance(dt, float) and SMALLEST <= dt <= LARGEST:
        return dt
    found = as_floats(_in_seconds(dt), name)
    if found.shape != () or not (is_traced(found) or 0 <= found < np.inf):
        raise ValueError(f"{name} must be one finite number that is not negative, but is {found}.")
    _check_size(found, name)
    return found


def checked_intervals(dt: object, steps: int) -> Float[Numbers, "steps"]:
    """One interval for all the rows, or one each."""
    if dt is None or np.ndim(dt) == 0:  # type: ignore[arg-type]
        interval = checked_dt(dt)
        return namespace(interval).broadcast_to(interval, steps)
    found = as_floats(dt if is_traced(dt) else _in_seconds(_plain_times(dt)), "dt")
    if found.shape != (steps,):
        raise ValueError(f"dt must be one number or have shape ({steps},), but has {found.shape}.")
    if not is_traced(found) and not (sound := (found >= 0) & (found < np.inf)).all():
        raise ValueError(f"dt must be finite and not negative, but is not at row {sound.argmin()}.")
    _check_size(found.max(keepdims=True), "The longest dt")
    return found


def _stamps(times: object) -> Numbers:
    return namespace(times).asarray(times) if is_traced(times) else _plain_times(times)


def _since(stamps: Numbers, start: Numbers, name: str) -> Numbers:
    """Nanosecond clocks have more digits than float64, so they are differenced first."""
    kinds = {x.dtype.kind for x in (stamps, start)}
    if len(kinds) > 1 and kinds & set("Mm"):
        raise ValueError("at and times must be of one kind: numbers, dates or durations.")
    if kinds <= set("iuMm") and not is_traced(stamps, start):
        stamps, start = (x.astype(np.int64) if x.dtype.kind == "u" else x for x in (stamps, start))
        return as_floats(_in_seconds(stamps - start), name)
    with np.errstate(invalid="ignore"):
        return as_floats(stamps, name) - as_floats(start, name)


def _check_order(clock: Numbers, name: str, read: np.ndarray | np.bool_ | bool) -> None:
    """NaN may only pad the end of a series, where nothing was `read`."""
    if not is_traced(clock):
        padding = np.logical_and.accumulate(np.isnan(clock)[:, ::-1], axis=1)[:, ::-1] & ~np.array(
            read
        )
        backwards = np.diff(clock, prepend=clock[:, :1]) < 0
        faults = (~np.isfinite(clock) & ~padding, "is not finite"), (backwards, "goes backwards")
        for wrong, fault in faults:
            if wrong.any():
                raise ValueError(f"{name} {fault} at row {np.argwhere(wrong)[0, -1]}.")


def clocks(
    times: object, at: object, y: Float[Numbers, "series steps channels"]
) -> tuple[Float[Numbers, "series steps"] | None, Float[Numbers, "series points"] | None]:
    """`times` and `at`, each counted from its series' first row."""
    if times is None and at is None:
        return None, None
    (series, steps, channels), grid = y.shape, None
    stamps = np.arange(steps) if times is None else _stamps(times)
    if stamps.shape not in ((steps,), (series, steps)):
        raise ValueError(f"times must have shape ({steps},), one per row, but has {stamps.shape}.")
    clock = _since(stamps, stamps[..., :1], "times")
    clock = namespace(clock).broadcast_to(clock, (series, steps))
    with np.errstate(invalid="ignore"):
        _check_order(clock, "times", not is_traced(y) and np.isfinite(y).any(2))
    if at is not None:
        points = _stamps(at)
        if points.shape[:-1] not in ((), (series,)) or points.ndim == 0 or points.size == 0:
            raise ValueError(f"at must have shape [G] or [B, G], but has {points.shape}.")
        checked_count(series * points.shape[-1] * channels, "the values in a grid", MAX_GRID)
        grid = _since(points, stamps[..., :1], "at")
        grid = namespace(grid).broadcast_to(grid, (series, points.shape[-1]))
        _check_order(grid, "at", False)
    return clock, grid


def frequencies(
    told: Mapping[str, object], times: object, period: object, y: Numbers | None = None
) -> dict:
    """The options, with durations as frequencies. With no `y`, a stream's times are yet to come."""
    unit, interval = durations.Unit() if y is None else durations.ROWS.with_period(period), np.nan
    if y is not None and times is not None:
        unit = durations.Unit("unit of times")
        if not is_traced(times, y):
            unit = durations.SECONDS if _stamps(times).dtype.kind in "Mm" else unit
            interval = durations.short_interval(np.diff(clocks(times, None, y)[0]))  # type: ignore[arg-type]
    return unit.told(
        told, interval if is_traced(period) else float(np.fmin(interval, checked_period(period)))
    )


def intervals(
    clock: Float[Numbers, "series steps"] | None, series: int, steps: int
) -> Float[Numbers, "series steps"]:
    """The time since the row before; NaN stands for one period."""
    if clock is None:
        return np.broadcast_to(np.nan, (series, steps))
    gaps = namespace(clock).diff(clock, prepend=clock[:, :1])
    if not is_traced(gaps):
        _check_size(np.fmax.reduce(gaps, axis=1), "The longest interval of times")
    return gaps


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
    if isinstance(duration, str) and (seconds := durations.seconds_in(duration)) is not None:
        return durations.SECONDS.interval(duration, "A duration") if seconds else seconds
    if hasattr(type(duration), "nanos"):  # A pandas offset, such as an index's `freq`.
        return getattr(duration, "nanos", np.nan) / 1e9
    if isinstance(duration, datetime.timedelta):
        return duration / datetime.timedelta(seconds=1)
    if isinstance(duration, np.ndarray | np.timedelta64) and duration.dtype.kind == "m":
        return duration / np.timedelta64(1, "s")
    return duration
