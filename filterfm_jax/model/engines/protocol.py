"""What `Model` needs from a kind of model, and the few flat arrays in which calls travel.

Passing 70 small arrays to XLA costs more than a step does, so a state is packed into one vector,
and a `Sample` or `Results` is stacked along a new first axis.
"""

import abc
import contextlib
import functools
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from filterfm_jax.arrays import Numbers, is_traced
from filterfm_jax.contract import Params
from filterfm_jax.model.backends.protocol import PER_CHANNEL, Answer, Traits
from filterfm_jax.predictors.centring import Sample
from filterfm_jax.predictors.protocol import Lanes

Packed = Float[Array, "size"]
"""Booleans, and integers below 2**24, survive packing exactly."""
State = TypeVar("State")


class Results(NamedTuple):
    """Levels are offsets from `origin + residue`, which is NaN before a channel's first reading.

    `prior_width` is that of the prior's band, and zero where there is no prior yet. Where states
    and channels differ in number, a series has a lane for each of the more numerous.
    """

    origin: Numbers
    residue: Numbers
    lower: Numbers
    value: Numbers
    upper: Numbers
    rate: Numbers
    surprise: Numbers
    noise_std: Numbers
    prior: Numbers
    prior_width: Numbers
    acceleration: Numbers
    rejected: Numbers
    repeat: Numbers

    def absolute(self, level: Numbers) -> Numbers:
        """Adds the origin: in float64 on the host, so that a large offset costs no precision."""
        found = _widened(level)
        found += self.residue
        found += self.origin
        return found

    def answer(self, states: int, channels: int) -> Answer:
        unread = 0 * self.origin  # NaN, like the levels, before a channel's first reading.
        found = Answer(
            value=self.absolute(self.value),
            lower=self.absolute(self.lower),
            upper=self.absolute(self.upper),
            rate=_widened(self.rate + unread),
            surprise=_widened(self.surprise),
            acceleration=_widened(self.acceleration + unread),
            noise=_widened(self.noise_std),
            rejected=_widened(self.rejected),
            repeat=_widened(self.repeat),
            prior=self.absolute(self.prior),
            prior_width=_widened(self.prior_width),
        )
        if states == channels:
            return found
        parts = zip(Answer._fields, found, strict=True)
        return Answer(*(x[..., : channels if k in PER_CHANNEL else states] for k, x in parts))  # type: ignore[index]


def _widened(x: Numbers) -> Numbers:
    return x.astype(np.float64) if isinstance(x, np.ndarray) else x


@contextlib.contextmanager
def default_settings() -> Iterator[None]:
    """Traces in full float32, which a GPU would cut to TF32, and with NumPy's rules."""
    with (
        jax.enable_x64(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
    ):
        yield


def stacked_sample(
    y: Float[Numbers, "*shape"],
    dt: Numbers | float,
    noise_std: Numbers | float,
    inputs: Numbers | None = None,
) -> Float[Numbers, "parts *shape"]:
    """Splits float64 readings into two halves. Each input follows, and then their low halves."""
    known = [] if inputs is None else [inputs[..., n, None] for n in range(inputs.shape[-1])]
    with np.errstate(invalid="ignore", over="ignore"):
        value, high = y.astype(np.float32), [x.astype(np.float32) for x in known]
        low = [x - half for x, half in zip(known, high, strict=True)]
        parts = value, y - value, dt, noise_std, *high, *low
        if is_traced(parts):
            return jnp.stack(jnp.broadcast_arrays(*parts), dtype=np.float32)
        # NumPy's own broadcasting and stacking are slow enough to show in a stream's step.
        stacked = np.empty((len(parts), *y.shape), np.float32)
        for index, part in enumerate(parts):
            stacked[index] = part
    return stacked


def _sample(stacked: Float[Array, "parts steps lanes"]) -> Sample:
    high, low = jnp.split(stacked[4:].swapaxes(0, 1), 2, axis=1)
    return (
        Sample(*stacked[:4])._replace(inputs=high, input_residues=low)
        if high.size
        else Sample(*stacked[:4])
    )


class Engine(abc.ABC, Generic[State]):
    """Subclasses are frozen dataclasses, so that they can be static arguments."""

    channels: int

    @property
    def states(self) -> int:
        """How many states it estimates per series."""
        return self.channels

    @abc.abstractmethod
    def check(self, steps: int, **given: object) -> None:
        """Refuses more steps than it can take, and any option it lacks that is not None."""

    @abc.abstractmethod
    def init(self, traits: Traits, period: Lanes) -> State:
        """Lanes are series x channels. A `period` of NaN is to be found from the intervals."""

    @abc.abstractmethod
    def chunk_length(self, lanes: int) -> int: ...

    @abc.abstractmethod
    def rows_taken(self, packed: Numbers) -> int:
        """Late in a stream, only its phase is right."""

    @abc.abstractmethod
    def starts_chunk(self, rows_taken: int) -> bool: ...

    def check_length(self, packed: Numbers) -> None:
        """Refuses a stream that has had more steps than it can take."""

    @abc.abstractmethod
    def advance(self, params: Params, state: State, rows: Sample) -> tuple[State, Results]:
        """Takes one row, or `chunk_length` of them where it `starts_chunk`."""

    @functools.partial(jax.jit, static_argnums=0)
    @default_settings()
    def start(self, traits: Traits, period: Lanes | np.ndarray) -> Packed:
        return ravel_pytree(self.init(traits, jnp.asarray(period)))[0]

    @functools.partial(jax.jit, static_argnums=(0, 2))
    @default_settings()
    def unpack(self, packed: Packed, lanes: int) -> State:
        blank = self.init(Traits.plain(lanes), jnp.zeros(lanes))
        return ravel_pytree(blank)[1](packed)

    @functools.partial(jax.jit, static_argnums=0)
    @default_settings()
    def run(
        self, params: Params, packed: Packed, rows: Float[Array, "parts steps lanes"]
    ) -> tuple[Packed, Float[Array, "results steps _"]]:
        state, results = self.advance(params, self.unpack(packed, rows.shape[2]), _sample(rows))
        return ravel_pytree(state)[0], jnp.stack(results)
