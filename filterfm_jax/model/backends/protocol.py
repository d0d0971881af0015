"""What goes into a back end, what comes out, and the calls between."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float
from tqdm import tqdm

from filterfm_jax.arrays import Numbers, namespace
from filterfm_jax.constants import BAND_DEVIATIONS
from filterfm_jax.estimate import Estimate
from filterfm_jax.model.tensors import Arrays
from filterfm_jax.native.core import Buffer

Memory = Numbers | Buffer | tuple
"""One stream's state: JAX's packed vector, or the core's buffer. Each back end takes both.

An adapted model's has more parts.
"""


class Rows(NamedTuple):
    """Checked, and as a rule [series, steps]. NaN is one period in `dt`, and an unknown noise."""

    y: Float[Numbers, "*rows channels"]
    dt: Float[Numbers, "*rows"]
    noise_std: Float[Numbers, "*rows channels"]
    inputs: Float[Numbers, "*rows inputs"]

    def at(self, *index: int | slice | np.ndarray) -> "Rows":
        return Rows._make(x[index] for x in self)

    def of_channels(self, channels: Sequence[int]) -> "Rows":
        y, noise_std = (x[..., np.array(channels)] for x in (self.y, self.noise_std))
        return self._replace(y=y, noise_std=noise_std)


class Traits(NamedTuple):
    """What the caller knows of each channel, for good. A `max_rate` of NaN is unknown."""

    wraps: Bool[Numbers, "channels"]
    max_rate: Float[Numbers, "channels"]
    on_change: Bool[Numbers, "channels"]

    @classmethod
    def plain(cls, channels: int) -> "Traits":
        no = np.zeros(channels, bool)
        return cls(no, np.full(channels, np.nan, np.float32), no)

    def tiled(self, series: int) -> "Traits":
        return Traits._make(np.tile(x, series) for x in self)


class Answer(NamedTuple):
    """An `Estimate`'s fields, then those for the package's own use. Levels are absolute.

    Attributes:
        rejected: From zero, for a reading that counts or none, to one for an outlier.
        repeat: One where the reading equals the one before. This and the rest may be left out.
        prior: The estimate before the row's readings.
        prior_width: That of its band, or zero where there is no prior yet.
    """

    value: Numbers
    lower: Numbers
    upper: Numbers
    rate: Numbers
    surprise: Numbers
    acceleration: Numbers
    noise: Numbers
    rejected: Numbers
    repeat: Numbers | None = None
    prior: Numbers | None = None
    prior_width: Numbers | None = None

    def estimate(self) -> Estimate:
        return Estimate(*self[:7])

    def mapped(self, function: Callable[..., Numbers], *others: "Answer") -> "Answer":
        fields = zip(self, *others, strict=True)
        return Answer(*(None if x[0] is None else function(*x) for x in fields))  # type: ignore[arg-type]

    def accepted(self, y: Numbers) -> Bool[Numbers, "..."]:
        """Where there is a reading, and it was not taken for an outlier."""
        return namespace(self, y).isfinite(y) & (self.rejected <= 0.5)

    def refused(self, y: Numbers) -> Bool[Numbers, "..."]:
        """Where a reading broke `max_rate`, and so counted as none."""
        xp = namespace(self, y)
        return xp.isfinite(y) & xp.isnan(self.surprise) & (self.rejected > 0)

    def believing(self, y: Numbers, where: Numbers) -> "Answer":
        """With the readings themselves as the estimate, `where` they are to be believed."""
        xp, reach = namespace(self, y, where), BAND_DEVIATIONS * self.noise
        return self._replace(
            value=xp.where(where, y, self.value),
            lower=xp.where(where, y - reach, self.lower),
            upper=xp.where(where, y + reach, self.upper),
            rejected=xp.where(where, 0, self.rejected),
        )


PER_CHANNEL = ("surprise", "noise", "rejected", "repeat")
"""The other fields of an `Answer` have a column for each state."""


@runtime_checkable
class Backend(Protocol):
    """Runs one model on series of one shape. A `period` of NaN is found from the intervals."""

    @property
    def states(self) -> int: ...

    def backward(self) -> "Backend":
        """The one for rows in reverse order."""

    def check(self, steps: int, **given: object) -> None:
        """Refuses more steps than it can take, and any option it lacks that is not None."""

    def run(
        self,
        rows: Rows,
        traits: Traits,
        period: Float[Numbers, "series"],
        whole: bool = False,
        progress: tqdm | None = None,
    ) -> Answer:
        """Filters whole series. Only a `whole` answer has every field. `progress` counts rows."""

    def start(self, traits: Traits, period: Float[Numbers, ""]) -> Memory: ...

    def step(
        self,
        memory: Memory,
        y: Numbers,
        dt: Numbers | float,
        noise_std: Numbers | None,
        inputs: Numbers | None,
    ) -> tuple[Memory, Answer]:
        """One row, with no leading axes."""

    def advance(self, memory: Memory, rows: Rows) -> tuple[Memory, Answer]:
        """Any number of rows of one series."""

    def named(self, memory: Memory) -> Arrays:
        """The state's parts, under the same names and in the same order in both back ends."""

    def restored(self, parts: Arrays) -> Memory: ...


def empty_answer(rows: Rows, states: int, whole: bool) -> Answer:
    series, steps, channels = rows.y.shape
    names = Answer._fields[: None if whole else -len(Answer._field_defaults)]
    return Answer(
        *(np.empty((series, steps, channels if x in PER_CHANNEL else states)) for x in names)
    )


def on_every_core(job: Callable[[int], None], items: range) -> None:
    if len(items) == 1:
        return job(items[0])
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        list(pool.map(job, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
