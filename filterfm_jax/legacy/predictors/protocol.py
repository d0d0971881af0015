"""What a predictor is told, what it answers, and the protocol that every one follows.

Levels are offsets from the origin, which is the last trusted reading, in the channel's own unit
(see `centring`). Variances are in that unit squared, and times are in periods.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from filterfm_jax.legacy.constants import ROWS_PER_PACE, SLOW

Signals = Float[Array, "signals"]
Flags = Bool[Array, "signals"]
Stack = Float[Array, "_ signals"]
"""Any number of values for each signal."""
State = TypeVar("State")


class Sizes(NamedTuple):
    """`lanes` counts the signals, which are all the channels of all the series, side by side.

    `patch` rows pass between refreshes. `inputs` counts the known inputs, and `predictions`
    those of all the predictors together.
    """

    lanes: int
    channels: int
    patch: int
    inputs: int = 0
    predictions: int = 0


def series_sum(x: Array, channels: int, axis: int = -1) -> Array:
    """Gives each signal, along `axis`, the sum over its series' channels."""
    axis %= x.ndim
    by_series = x.reshape(*x.shape[:axis], -1, channels, *x.shape[axis + 1 :])
    return jnp.repeat(by_series.sum(axis + 1), channels, axis=axis)


class Habits(NamedTuple):
    """What the intake found in a row, from revision 2. Times are in periods.

    Attributes:
        last: The latest reading, on this row or before, and `change` its step from the one before.
        first: Whether there was none before.
        fresh: Whether this row has one that is neither held nor `refused` for its speed.
        stride: The usual time between fresh readings.
        max_rate: The caller's, or infinity; likewise `on_change`.
    """

    last: Float[Array, "*steps signals"]
    last_residue: Float[Array, "*steps signals"]
    change: Float[Array, "*steps signals"]
    first: Bool[Array, "*steps signals"]
    fresh: Bool[Array, "*steps signals"]
    refused: Bool[Array, "*steps signals"]
    stride: Float[Array, "*steps signals"]
    max_rate: Float[Array, "*steps signals"]
    on_change: Bool[Array, "*steps signals"]

    @property
    def slow(self) -> Bool[Array, "*steps signals"]:
        return self.stride > SLOW

    @property
    def pace(self) -> Float[Array, "*steps signals"]:
        """The periods that count as one for the channel's trend filters."""
        return jnp.maximum(self.stride / ROWS_PER_PACE, 1)


class Context(NamedTuple):
    """What is known before a row's readings.

    Attributes:
        position: How many rows came before. Late in a stream only its phase is kept.
        dt: The time since the row before.
        gap: The time from the channel's last reading to the row before.
        variance: The recent variance of the innovations.
        steady_variance: The same, drawn towards its long-run value.
        baseline: A slow running level, to centre the signal on.
        taken: How many readings the channel has had, up to a limit.
        mean: The running mean of the readings.
        spread: Their running variance.
        motion: The running mean of the squared rate.
        inputs: This row's known inputs, each less its baseline and in a unit of its own.
        input_changes: Their changes since the row before, in those units.
    """

    sizes: Sizes
    position: Int[Array, ""]
    dt: Signals
    gap: Signals
    variance: Signals
    steady_variance: Signals
    baseline: Signals
    taken: Signals
    mean: Signals
    spread: Signals
    motion: Signals
    inputs: Stack
    input_changes: Stack | None = None
    habits: Habits | None = None

    @property
    def guessing(self) -> Flags | bool:
        """Whether a predictor may fill an empty row with its own guess.

        A slow sensor leaves some phases unread for good, where nothing would check the guesses.
        """
        return True if self.habits is None else ~self.habits.slow


class Reading(NamedTuple):
    """A conditioned row.

    Attributes:
        value: The reading, drawn to `blend` as far as it is doubted; `blend` where there is none.
        fresh: Whether there is a reading that is not a slow sensor's held value.
        trusted: Whether it also passed the outlier gate.
        taken: How many readings the channel has had, with this one.
        relative_noise: Its noise's variance over the usual one, by the caller's hint; else 1.
        variance: The recent variance of the innovations, with this one.
        innovation: `value - blend`, scaled to what it would be after a usual interval.
        blend: The predictions, weighted by their scores.
        rate: The predicted velocities, weighted likewise.
        origin_step: How far the origin moves after this row. Subtract it from any stored level.
        rejected: What the outlier gate took off the reading.
        predictions: Those of all the predictors.
    """

    value: Signals
    fresh: Flags
    trusted: Flags
    taken: Signals
    relative_noise: Signals
    variance: Signals
    innovation: Signals
    blend: Signals
    rate: Signals
    origin_step: Signals
    rejected: Signals
    predictions: Stack

    def averaged(self, old: Array, new: Array, span: Array | float) -> Array:
        """A running mean of the fresh readings: all of them at first, later the last `span`."""
        return old + self.fresh * (new - old) / jnp.clip(self.taken, 1, span)


class Prediction(NamedTuple):
    """From earlier rows alone.

    Attributes:
        levels: `num_predictions` guesses at the state. Each is scored, and offered to the network.
        velocities: The rate that goes with each level.
        relative_variances: Each level's variance over the noise's. It goes with `velocities`.
        active: Where the levels hold, for a predictor that does not always have an answer.
    """

    levels: Stack | None = None
    velocities: Stack | None = None
    relative_variances: Stack | None = None
    active: Flags | None = None

    @classmethod
    def inactive(cls, signals: int) -> "Prediction":
        """One level with no answer, from a predictor that does not apply to these streams."""
        return cls(jnp.zeros((1, signals), jnp.float32), active=jnp.zeros(signals, bool))


class Correction(NamedTuple):
    """Once the row's readings are in.

    Attributes:
        regressions: `num_regressions` estimates that use the row's other channels, but not the
            signal's own reading. They are scored like predictions.
        levels: Estimates that use the signal's own reading, and so cannot be scored.
        velocities: The prediction's velocities, updated.
        rates: Estimates of the rate, for the network to mix.
        accelerations: The acceleration that goes with each of `velocities`.
        variances: The state's variance before and after the row, or zero where it is unknown.
        features: Anything else that the network should see, free of units and of about unit size.
        active: Where `levels` and `rates` hold, as in a `Prediction`.
    """

    regressions: Stack | None = None
    levels: Stack | None = None
    velocities: Stack | None = None
    rates: Stack | None = None
    accelerations: Stack | None = None
    variances: Float[Array, "2 signals"] | None = None
    features: Stack | None = None
    active: Flags | None = None


@dataclasses.dataclass(frozen=True)
class Predictor(abc.ABC, Generic[State]):
    """A frozen dataclass of pure functions. Its name and fields are its entry in `config.json`."""

    counts_rows: ClassVar[bool] = False
    """Whether it counts rows and not time, and so has to `skip` those that were dropped."""
    vouches: ClassVar[bool] = False
    """Whether a wild reading passes the outlier gate if this predictor foresaw it."""
    extrapolates: ClassVar[bool] = False
    """Whether it may predict anything at all, and so has to be kept near the channel's record."""
    reads_neighbours: ClassVar[bool] = False
    """Whether its regressions would take a copy of the channel, noise and all, for the state."""

    name: str = dataclasses.field(default="", init=False, repr=False)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = cls.__name__

    @property
    def num_predictions(self) -> int:
        return 1

    @property
    def num_regressions(self) -> int:
        return 0

    @property
    def cycle(self) -> int:
        """The position's remainder by this stays true however long a stream runs."""
        return 1

    @property
    def scheduled(self) -> dict[int, Callable[[State, Context], State]]:
        """The costly work, by its phase. Different phases keep the slowest step short."""
        return {getattr(self, "phase", 0): self.refresh}

    @abc.abstractmethod
    def init(self, sizes: Sizes) -> State:
        """The state just after a first reading of zero: a pytree of float32 arrays."""

    @abc.abstractmethod
    def predict(self, state: State, context: Context) -> tuple[State, Prediction]: ...

    @abc.abstractmethod
    def update(self, state: State, context: Context, reading: Reading) -> tuple[State, Correction]:
        """It is called on every row, whether or not the row has a reading."""

    def skip(self, state: State, context: Context, signals: Flags) -> State:
        """Runs on by itself in `signals`, through one period that had no row."""
        return state

    def refresh(self, state: State, context: Context) -> State:
        """Costly work, done once in each patch: after a whole number of them, and `phase` rows."""
        return state

    def restart(self, state: State, sizes: Sizes, signals: Flags) -> State:
        """Forgets signals whose unit has changed. This default needs signals as the last axis."""
        return restarted(signals, self.init(sizes), state)


def restarted(signals: Flags, blank: State, state: State) -> State:
    return jax.tree.map(functools.partial(jnp.where, signals), blank, state)
