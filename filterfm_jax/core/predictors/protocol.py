"""What a predictor is told, and the calls that it answers.

Levels are offsets from the origin, in the channel's own unit: see `intake`. Predictors count rows,
and not time. A row that a regular clock has dropped reaches them as an empty one.
"""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar, Generic, NamedTuple, TypeVar

import jax
from jaxtyping import Array, Float, Int

from filterfm_jax.core.inputs import Inputs
from filterfm_jax.core.intake import Flags, PerChannel
from filterfm_jax.store.settings import from_dict

PATCH = 16  # Costly work is done once in so many rows, each kind at a phase of its own.

Columns = Float[Array, "channels _"]
State = TypeVar("State")


class Sizes(NamedTuple):
    """`estimates` counts those of the predictors that come before this one in the list."""

    channels: int
    inputs: int
    estimates: int


class Context(NamedTuple):
    """What is known before a row's readings.

    Attributes:
        trend: The trend filters' prediction, which is the answer of a predictor that has none.
        scale: The usual size of an innovation, and `usual_change` that between two readings.
        readings: How many the channel has had, up to a limit.
        mean: The running mean of the readings, and `variance` their variance.
        baseline: A quicker running mean.
        phase: The row's place in its patch.
    """

    trend: PerChannel
    scale: PerChannel
    readings: PerChannel
    usual_change: PerChannel
    mean: PerChannel
    variance: PerChannel
    baseline: PerChannel
    awake: Flags
    inputs: Inputs
    phase: Int[Array, ""]

    def at_phase(self, phase: int, work: Callable[[State], State], state: State) -> State:
        return jax.lax.cond(self.phase == phase, work, lambda kept: kept, state)


class Reading(NamedTuple):
    """A row's readings, made safe to learn from.

    Attributes:
        fresh: Whether there is a new one. It is `trusted` if some predictor came near it.
        value: The reading, drawn in if it is wild. Where there is none, it is `blend`.
        raw: The same, but drawn in only from very far away.
        blend: All the predictions, weighted by their scores.
        innovation: `value - blend`, scaled to what it would be after a usual interval.
        relative_noise: The noise's variance over the usual, by the caller's hint.
        origin_step: How far the origin moves after this row. Subtract it from any stored level.
    """

    fresh: Flags
    trusted: Flags
    value: PerChannel
    raw: PerChannel
    blend: PerChannel
    innovation: PerChannel
    relative_noise: PerChannel
    origin_step: PerChannel


@dataclasses.dataclass(frozen=True)
class Predictor(abc.ABC, Generic[State]):
    """A frozen dataclass of pure functions. Its name and fields are its entry in `config.json`.

    Each of its estimates is scored against the readings, and offered to the network.
    """

    predictions: ClassVar[int] = 0
    features: ClassVar[int] = 0
    regressions: ClassVar[int] = 0

    name: str = dataclasses.field(default="", init=False, repr=False)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = cls.__name__

    @abc.abstractmethod
    def init(self, sizes: Sizes) -> State:
        """A pytree of float32 arrays whose first axes are of one length, or None."""

    def predict(self, state: State, context: Context) -> tuple[State, Columns]:
        """Gives its `predictions` of the row from earlier ones, and then any `features`."""
        raise NotImplementedError

    def regress(
        self, state: State, context: Context, reading: Reading, estimates: Columns
    ) -> tuple[State, Columns]:
        """Gives its `regressions`, which may use the readings of the row's other channels.

        `estimates` are those of the predictors before it in the list.
        """
        raise NotImplementedError

    def update(self, state: State, context: Context, reading: Reading) -> State:
        """It is called on every row, whether or not the row has a reading."""
        return state


def _descendants(kind: type) -> Iterator[type[Predictor]]:
    children: list[type] = kind.__subclasses__()
    for child in children:
        yield child
        yield from _descendants(child)


def from_entry(entry: Mapping[str, object]) -> Predictor:
    """An entry can name a class that the program has defined, but can never import one."""
    kinds, fields = {kind.name: kind for kind in _descendants(Predictor)}, dict(entry)
    if (name := str(fields.pop("name"))) not in kinds:
        raise ValueError(
            f"There is no predictor {name!r}; import the module that defines it, or upgrade "
            f"filterfm_jax. These are known: {', '.join(sorted(kinds))}."
        )
    return from_dict(kinds[name], fields)
