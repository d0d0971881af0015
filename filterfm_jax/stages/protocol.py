"""What goes into a stage, what comes out, and the two calls between."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float

from filterfm_jax.interface.arrays import Numbers, namespace
from filterfm_jax.interface.estimate import BAND_DEVIATIONS, Estimate
from filterfm_jax.interface.traits import Traits
from filterfm_jax.store.tensors import Arrays

State = dict
"""The arrays of a whole chain, by name, each with the series as its first axis."""


class Rows(NamedTuple):
    """Checked, and as a rule [series, steps]. NaN is one period in `dt`, and an unknown noise."""

    y: Float[Numbers, "*rows channels"]
    dt: Float[Numbers, "*rows"]
    noise_std: Float[Numbers, "*rows channels"]
    inputs: Float[Numbers, "*rows inputs"]

    def at(self, *index: int | slice | np.ndarray | None) -> "Rows":
        return Rows._make([x[index] for x in self])

    def of_channels(self, channels: Sequence[int]) -> "Rows":
        y, noise_std = (x[..., np.array(channels)] for x in (self.y, self.noise_std))
        return self._replace(y=y, noise_std=noise_std)


class Start(NamedTuple):
    """How some series begin. A `period` of NaN is to be found from the intervals.

    `steps` is the length of a whole record, whose last state nobody will see; a stream has none.
    """

    period: Float[Numbers, "series"]
    steps: int | None = None
    even: bool = False
    traced: bool = False


class Answer(NamedTuple):
    """In the order of the core's `ffm_field`. Levels are absolute, and times the caller's.

    Attributes:
        rejected: From zero, for a reading that counts or none, to one for an outlier.
        repeat: One where the reading equals the one before. This and the rest may be left out.
        prior: The estimate before the row's readings.
        prior_width: That of its band, or zero where there is no prior yet.
        rate_reach: From the rate to either edge of its band.
        noise_time: The noise's correlation time; that between readings, if it is white.
        tones: What was taken off the reading for them.
        fault: A place in `estimate.VERDICTS`.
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
    rate_reach: Numbers | None = None
    noise_time: Numbers | None = None
    tones: Numbers | None = None
    period: Numbers | None = None
    fault: Numbers | None = None

    def estimate(self) -> Estimate:
        reach = np.nan if self.rate_reach is None else self.rate_reach
        return Estimate(*self[:7], self.rate - reach, self.rate + reach, self.fault)

    def mapped(self, function: Callable[..., Numbers], *others: "Answer") -> "Answer":
        fields = zip(self, *others, strict=True)
        return Answer._make([None if x[0] is None else function(*x) for x in fields])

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
        y = y if self.tones is None else y - self.tones
        return self._replace(
            value=xp.where(where, y, self.value),
            lower=xp.where(where, y - reach, self.lower),
            upper=xp.where(where, y + reach, self.upper),
            rejected=xp.where(where, 0, self.rejected),
        )


CORE_FIELDS = Answer._fields[:-1]
PUBLIC_FIELDS = (*Answer._fields[:8], "rate_reach", "fault")
PER_CHANNEL = ("surprise", "noise", "rejected", "repeat", "noise_time", "tones", "period", "fault")
"""The other fields of an `Answer` have a column for each state."""


@runtime_checkable
class Stage(Protocol):
    """A frozen dataclass around any stages within it. It works on the host, and when traced."""

    def init(self, start: Start) -> State: ...

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        """Takes a block of rows. Entries of `state` that are not its own pass through."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Innermost(abc.ABC):
    """A stage that runs pretrained weights. Its one entry in a state, `name`, is opaque."""

    traits: Traits
    inputs: int
    name: str
    warm_start: Numbers | None = None

    @abc.abstractmethod
    def init(self, start: Start) -> State: ...

    @abc.abstractmethod
    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]: ...

    @abc.abstractmethod
    def named(self, memory: object) -> Arrays:
        """One stream's entry, as the arrays that are stored."""

    @abc.abstractmethod
    def restored(self, parts: Arrays) -> object: ...

    @abc.abstractmethod
    def rehearsed(self, rows: Rows) -> np.ndarray:
        """A warm start: the state after those rows of one series, made ready for a new stream."""

    def owned(self, memory: object) -> object:
        """The entry in a form that may be moved on in place."""
        return memory


class Arbitration(NamedTuple):
    """How an adapted answer earns its share beside the plain one. Evidence is in noise variances.

    Attributes:
        habit: The evidence that `first_share` counts as.
        pooling: The evidence that the share of all the channels counts as, for each of them.
        caution: That share is lowered by so many standard errors.
        far_apart: Priors that differ by more deviations of the noise count no more for it.
        favour: A factor on each regression's share. Anything under twice the best share still
            gains, and the second regression falls short on coupled channels.
    """

    first_share: float = 0.8
    habit: float = 3.0
    pooling: float = 30.0
    caution: float = 1.0
    far_apart: float = 1.5
    favour: tuple[float, float] = (1.2, 1.7)


class Streaming(abc.ABC):
    """A streaming model's weights, of any release."""

    arbitration = Arbitration()

    @functools.cached_property
    def parameters(self) -> Arrays | None:
        """As the C core takes them, if it has this model's predictors."""
        return None

    @functools.cached_property
    def in_c(self) -> bool:
        return False

    @abc.abstractmethod
    def stage(self, traits: Traits, inputs: int, name: str = "core") -> Innermost: ...
