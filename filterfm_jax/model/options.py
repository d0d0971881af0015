"""What the caller knows, or asks for, beyond the readings.

An option's kind says how it is checked, how a table's columns are named in it, and how its flag is
spelled. So arrays, frames, streams and the command all follow from `Options`.
"""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict, TypeVar

import numpy as np
import numpy.typing as npt

from filterfm_jax.interface.arrays import Numbers, as_floats, is_traced
from filterfm_jax.interface.traits import MOST_TONES, Traits
from filterfm_jax.model.checks import LARGEST, SMALLEST

Groups = tuple[tuple[int, ...], ...]
Bounds = Sequence[npt.ArrayLike | Sequence[float | None] | None] | Numbers
Default = TypeVar("Default")


class Told(TypedDict, total=False):
    """The options as the caller gives them. `Model.filter` describes each."""

    angles: Iterable[int | np.generic]
    quaternions: Iterable[Iterable[int]]
    same: Iterable[Iterable[int]]
    keep_outliers: bool
    expect_outliers: bool
    steadiness: float
    bounds: Bounds | None
    max_rate: npt.ArrayLike | None
    on_change: Iterable[int | np.generic]
    bandwidth: npt.ArrayLike | None
    tones: npt.ArrayLike | None
    health: bool


def _channels(chosen: Iterable, name: str, channels: int) -> tuple[int, ...]:
    """From channel numbers, or from one boolean per channel."""
    mask = np.zeros(channels, bool)
    try:
        given = np.array(listed := list(chosen))
        if len({isinstance(x, bool | np.bool_) for x in listed}) > 1 or given.ndim > 1:
            raise TypeError("booleans among numbers, or lists")
        mask[given if listed else []] = True
    except (IndexError, TypeError) as error:
        raise ValueError(
            f"{name} must list channel numbers below {channels}, or hold one boolean per channel, "
            f"but is {chosen!r}."
        ) from error
    return tuple(np.flatnonzero(mask).tolist())


def _groups(given: Iterable, name: str, channels: int) -> Groups:
    try:
        groups = tuple(tuple(range(channels)[operator.index(n)] for n in x) for x in given)
    except (IndexError, TypeError):
        groups = ((),)
    members, fours = [channel for group in groups for channel in group], name == "quaternions"
    if any(len(x) != 4 if fours else len(x) < 2 for x in groups) or len({*members}) < len(members):
        size, example = ("four different", "0, 1, 2, 3") if fours else ("two or more", "0, 1")
        raise ValueError(
            f"{name} must list groups of {size} channels below {channels}, as in [({example})], "
            f"with none in two groups, but is {given!r}."
        )
    return groups


def _bounds(bounds: Iterable, name: str, states: int) -> tuple[tuple[float, ...], ...]:
    """The least and the most value of each state. None and NaN are no bound."""
    try:
        least, most = (np.broadcast_to(np.array(x, float), states) for x in bounds)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be (least, most), each a number, {states} numbers or None, "
            f"but is {bounds!r}."
        ) from error
    if (wrong := (least > most) | np.isposinf(least) | np.isneginf(most)).any():
        raise ValueError(f"{name} leave no room in channel {wrong.argmax()}; give the least first.")
    least, most = np.where(np.isnan(least), -np.inf, least), np.where(np.isnan(most), np.inf, most)
    return tuple(least.tolist()), tuple(most.tolist())


def _limits(given: object, name: str, channels: int, least: float = 0) -> tuple[float, ...]:
    """Each channel's, with infinity for unknown, or nothing."""
    found = as_floats(given, name)
    if found.shape not in ((), (channels,)) or (found < least).any():
        rule = "all positive" if least else "none negative"
        raise ValueError(
            f"{name} must be one number or {channels}, {rule} and NaN for unknown, but is "
            f"{given!r}."
        )
    limits = np.broadcast_to(np.where(found <= LARGEST, found, np.inf), channels)
    return tuple(limits.tolist()) if np.isfinite(limits).any() else ()


def _frequencies(given: object, name: str, channels: int) -> tuple[float, ...]:
    found = np.atleast_1d(as_floats(given, name))
    if (
        found.ndim > 1
        or len(found) > MOST_TONES
        or not ((found >= SMALLEST) & (found <= LARGEST)).all()
    ):
        raise ValueError(
            f"{name} must list at most {MOST_TONES} positive frequencies, but is {given!r}."
        )
    return tuple(sorted(set(found.tolist())))


def _share(given: object, name: str, channels: int) -> float:
    found = as_floats(given, name)
    if found.shape != () or not 0 <= found <= 1:
        raise ValueError(f"{name} must be one number from 0 to 1, but is {given!r}.")
    return float(found)


KINDS = {
    "share": _share,
    "switch": lambda given, name, channels: bool(given),
    "channels": _channels,
    "groups": _groups,
    "bounds": _bounds,
    "speeds": _limits,
    "frequencies": functools.partial(_limits, least=SMALLEST),
    "lines": _frequencies,
}


def _option(default: Default, kind: str, help: str) -> Default:
    return dataclasses.field(default=default, metadata={"kind": kind, "help": help})


@dataclasses.dataclass(frozen=True)
class Options:
    """Checked, and static under `jit`. An option that is not in use is false."""

    channels: int
    inputs: int = 0
    angles: tuple[int, ...] = _option(
        (), "channels", "columns that wrap around after a full turn, each with its unit"
    )
    quaternions: Groups = _option(
        (), "groups", "four columns that hold one rotation; repeat the flag for each"
    )
    same: Groups = _option(
        (), "groups", "sensors of one quantity, to be fused; name the best one first"
    )
    keep_outliers: bool = _option(False, "switch", "believe every reading, even a lone spike")
    expect_outliers: bool = _option(
        False, "switch", "the sensor has false spikes, so doubt even the first jump"
    )
    steadiness: float = _option(
        0.0, "share", "from 0, for the least error, to 1, for the least jitter and most lag"
    )
    bounds: tuple[tuple[float, ...], ...] = _option(
        (), "bounds", "the least and the most that a column can be; either may be left out"
    )
    max_rate: tuple[float, ...] = _option(
        (), "speeds", "the fastest possible change per second, or per unit of a clock with no unit"
    )
    on_change: tuple[int, ...] = _option(
        (), "channels", "columns that are logged only when they change"
    )
    bandwidth: tuple[float, ...] = _option(
        (), "frequencies", "remove all that is faster than this, such as 5Hz or one cycle in 7D"
    )
    tones: tuple[float, ...] = _option(
        (), "lines", "remove these frequencies and their harmonics, such as 50Hz"
    )
    health: bool = _option(
        False, "switch", "add NAME_fault, and NAME_health: 1 good, 3 suspect or 4 failed"
    )

    @classmethod
    def checked(
        cls, channels: int, states: int, inputs: int, told: Mapping[str, object]
    ) -> "Options":
        found = {}
        for name, given in told.items():
            if name not in OPTIONS:
                raise TypeError(f"There is no option {name!r}; these exist: {', '.join(OPTIONS)}.")
            if is_traced(given):
                raise TypeError(f"{name} must be static under jit.")
            if given is not None:
                kind = OPTIONS[name]["kind"]
                found[name] = KINDS[kind](given, name, states if kind == "bounds" else channels)  # type: ignore[operator]
        return cls(channels, inputs, **found)

    def __post_init__(self) -> None:
        if self.keep_outliers and self.expect_outliers:
            raise ValueError("keep_outliers and expect_outliers contradict each other.")
        rotating, fused = ({n for group in x for n in group} for x in (self.quaternions, self.same))
        if rotating & {*self.angles}:
            raise ValueError("quaternions must list groups of channels that are not angles.")
        if fused & rotating:
            raise ValueError("same must list groups of channels that are in no quaternion.")
        if any(len({n in self.angles for n in group}) > 1 for group in self.same):
            raise ValueError("In each group of same, every channel must be an angle, or none.")
        if fused & {*self.on_change}:
            raise ValueError("A channel that is logged on_change cannot be in a group of same.")

    @property
    def used(self) -> list[str]:
        return [name for name in ("inputs", *OPTIONS) if getattr(self, name)]

    def traits(self, channels: Sequence[int]) -> Traits:
        def limits(given: tuple[float, ...], unknown: float) -> np.ndarray:
            found = np.array(given or [np.inf] * self.channels, np.float32)[list(channels)]
            return np.where(found < np.inf, found, unknown)

        wraps, on_change = (np.isin(channels, x) for x in (self.angles, self.on_change))
        tones = np.pad(np.array(self.tones, np.float32), (0, MOST_TONES - len(self.tones)))
        return Traits(
            wraps=wraps,
            max_rate=limits(self.max_rate, np.nan),
            on_change=on_change,
            outliers=np.float32(np.where(on_change | self.keep_outliers, -1, self.expect_outliers)),  # type: ignore[arg-type]
            bandwidth=limits(self.bandwidth, 0),
            steadiness=np.full(len(wraps), self.steadiness, np.float32),
            tones=np.tile(tones, (len(wraps), 1)),
        )


OPTIONS = {x.name: x.metadata for x in dataclasses.fields(Options) if x.metadata}
