"""The options that work above the back ends, on whole records and on streams alike."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypedDict

import numpy as np

from filterfm_jax.arrays import Numbers, namespace, with_columns
from filterfm_jax.model import options
from filterfm_jax.model import quaternions as rotations
from filterfm_jax.model.backends.protocol import PER_CHANNEL, Answer, Rows, Traits
from filterfm_jax.model.fusion import Fusion, FusionState, Groups
from filterfm_jax.model.weights import Weights

Run = Callable[[Rows], Answer]


class Told(TypedDict, total=False):
    """The options that make a `Treatment`, as the caller gives them."""

    angles: Iterable[int | np.generic]
    quaternions: Iterable[Iterable[int]]
    same: Iterable[Iterable[int]]
    keep_outliers: bool
    bounds: object
    max_rate: object
    on_change: Iterable[int | np.generic]


class Carried(NamedTuple):
    """What the options remember from row to row."""

    reference: rotations.Reference | None
    fusion: FusionState | None


@dataclasses.dataclass(frozen=True)
class Treatment:
    """Checked, and static under `jit`. `bounds` is empty, or has the least and the most values."""

    channels: int
    inputs: int = 0
    angles: tuple[int, ...] = ()
    quaternions: Groups = ()
    same: Groups = ()
    keep_outliers: bool = False
    bounds: tuple[tuple[float, ...], ...] = ()
    max_rate: tuple[float, ...] = ()
    on_change: tuple[int, ...] = ()

    @classmethod
    def checked(
        cls,
        weights: Weights,
        channels: int,
        inputs: int,
        *,
        angles: Iterable[int | np.generic] = (),
        quaternions: Iterable[Iterable[int]] = (),
        same: Iterable[Iterable[int]] = (),
        keep_outliers: bool = False,
        bounds: object = None,
        max_rate: object = None,
        on_change: Iterable[int | np.generic] = (),
    ) -> "Treatment":
        wraps = options.channel_mask(angles, channels, "angles")
        standing = options.channel_mask(on_change, channels, "on_change")
        rotating = rotations.checked(quaternions, wraps)
        states = weights.description.settings.get("num_states", channels)
        found = cls(
            channels=channels,
            inputs=inputs,
            angles=tuple(np.flatnonzero(wraps).tolist()),
            quaternions=rotating,
            same=options.checked_same(same, wraps, rotating),
            keep_outliers=bool(keep_outliers),
            bounds=options.checked_bounds(bounds, states),
            max_rate=options.checked_max_rate(max_rate, channels),
            on_change=tuple(np.flatnonzero(standing).tolist()),
        )
        if standing[found.fusion.sensors].any():
            raise ValueError("A channel that is logged on_change cannot be in a group of same.")
        if found.same and weights.description.preset == "adapted":
            raise ValueError("An adapted model does not support same.")
        asked = {
            name: x or None for name, x in dataclasses.asdict(found).items() if name != "channels"
        }
        weights.backend_for(len(found.filtered), inputs).check(0, **asked | {"bounds": None})
        return found

    @functools.cached_property
    def is_plain(self) -> bool:
        return not (self.quaternions or self.same or self.keep_outliers or self.bounds)

    @functools.cached_property
    def fusion(self) -> Fusion:
        return Fusion(self.same, self.angles)

    @functools.cached_property
    def filtered(self) -> list[int]:
        """The channels that the model estimates. A group goes by its first."""
        merged = {channel for group in self.same for channel in group[1:]}
        return [channel for channel in range(self.channels) if channel not in merged]

    def traits(self, channels: list[int]) -> Traits:
        limits = np.array(self.max_rate or [np.inf] * self.channels, np.float32)[channels]
        wraps, on_change = (np.isin(channels, x) for x in (self.angles, self.on_change))
        return Traits(wraps, np.where(limits < np.inf, limits, np.nan), on_change)

    def init(self, series: int) -> Carried:
        reference = np.zeros((series, len(self.quaternions), 4), np.float32)
        return Carried(
            reference if self.quaternions else None, self.fusion.init(series) if self.same else None
        )

    def apply(
        self, carried: Carried, rows: Rows, run: Run, run_sensors: Run
    ) -> tuple[Carried, Answer]:
        """`run` estimates the `filtered` channels, and `run_sensors` those that are to be fused."""
        reference, fusion = carried
        if reference is not None:
            reference, y = rotations.aligned(rows.y, self.quaternions, reference)
            reference, rows = reference.astype(np.float32), rows._replace(y=y)
        if fusion is None:
            answer = self._believed(run(rows), rows.y)
        else:
            fusion, answer = self._fused(fusion, rows, run, run_sensors)
        return Carried(reference, fusion), self.constrained(answer)

    def constrained(self, answer: Answer) -> Answer:
        return self.bounded(rotations.normalised(answer, self.quaternions))

    def _fused(
        self, state: FusionState, rows: Rows, run: Run, run_sensors: Run
    ) -> tuple[FusionState, Answer]:
        sensors, firsts = self.fusion.sensors, [group[0] for group in self.same]
        alone = run_sensors(given := rows.of_channels(sensors))
        alone = alone._replace(
            rejected=alone.rejected * (alone.refused(given.y) | (not self.keep_outliers))
        )
        state, joined = self.fusion.fuse(state, given, alone)
        fused = rows._replace(
            y=with_columns(rows.y, firsts, joined.y),
            noise_std=with_columns(rows.noise_std, firsts, joined.noise_std),
        ).of_channels(self.filtered)
        source = {channel: group[0] for group in self.same for channel in group}
        place = {channel: index for index, channel in enumerate(self.filtered)}
        columns = np.array([place[source.get(n, n)] for n in range(self.channels)])
        answer = self._believed(run(fused), fused.y).mapped(lambda x: x[..., columns])
        own = {
            name: with_columns(x, sensors, getattr(alone, name))
            for name in PER_CHANNEL
            if (x := getattr(answer, name)) is not None
        }
        return state, self.fusion.leashed(answer._replace(**own), joined)

    def _believed(self, answer: Answer, y: Numbers) -> Answer:
        """With `keep_outliers`, a reading that was in doubt becomes the estimate."""
        if not self.keep_outliers:
            return answer
        return answer.believing(y, (answer.rejected > 0) & ~answer.refused(y))

    def bounded(self, answer: Answer) -> Answer:
        """The median and quantiles of a clipped state are the clipped ones. At a bound it rests."""
        if not self.bounds:
            return answer
        xp, (least, most) = namespace(answer), map(np.array, self.bounds)
        resting = (answer.value < least) | (answer.value > most)
        return answer._replace(
            value=answer.value.clip(least, most),
            lower=answer.lower.clip(least, most),
            upper=answer.upper.clip(least, most),
            rate=xp.where(resting, 0, answer.rate),
            acceleration=xp.where(resting, 0 * answer.acceleration, answer.acceleration),
        )
