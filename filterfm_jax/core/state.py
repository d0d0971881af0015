"""All that the core remembers of one series, and the one vector that holds it.

The vector is the C core's state too, so a stream of either carries on in the other.
"""

import itertools
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from filterfm_jax.core import spectrum, tones
from filterfm_jax.core.bandwidth import LowPass
from filterfm_jax.core.bank import Bank, Channels, Moments
from filterfm_jax.core.clock import Clock
from filterfm_jax.core.config import CoreConfig
from filterfm_jax.core.gate import Gate
from filterfm_jax.core.inputs import Inputs
from filterfm_jax.core.intake import Intake, PerChannel, Told
from filterfm_jax.core.jumps import Jumps
from filterfm_jax.core.network import Recurrence
from filterfm_jax.core.predictors.protocol import Sizes
from filterfm_jax.core.predictors.trend_filters import TRENDS, Belief, Trends
from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.interface.traits import Traits

Packed = Float[Array, "size"]
Fields = TypeVar("Fields")


class Output(NamedTuple):
    """The states of the options that act after the network."""

    low_pass: LowPass
    steady: PerChannel


class State(NamedTuple):
    clock: Clock
    bank: Bank
    tones: tones.Tones | None
    network: Recurrence
    output: Output


def _zeros(kind: type[Fields], *shape: int) -> Fields:
    return kind(*[jnp.zeros(shape)] * len(kind._fields))  # type: ignore[attr-defined]


def start(config: CoreConfig, traits: Traits, inputs: int, period: Numbers | float) -> State:
    """It is all zeros, but for what the caller has told it."""
    n = len(traits.wraps)
    zero, told = jnp.zeros(n), Told._make(jnp.asarray(x, jnp.float32) for x in traits[:-1])
    channels = Channels(
        told=told._replace(max_rate=jnp.nan_to_num(told.max_rate, nan=-1)),
        intake=_zeros(Intake, n),
        gate=_zeros(Gate, n),
        jumps=_zeros(Jumps, n),
        spectrum=spectrum.blank(n),
        trends=Trends(_zeros(Belief, n, TRENDS), zero, zero, zero, zero),
        moments=Moments(zero, zero, zero, jnp.zeros((n, 2))),
    )
    before = itertools.accumulate(
        (x.predictions + x.regressions for x in config.predictors), initial=0
    )
    learned = (x.init(Sizes(n, inputs, k)) for x, k in zip(config.predictors, before, strict=False))
    scores = jnp.zeros((n, 2, config.estimates))
    return State(
        clock=_zeros(Clock)._replace(given=jnp.nan_to_num(jnp.float32(period))),
        bank=Bank(jnp.zeros(()), _zeros(Inputs, inputs), channels, scores, tuple(learned)),
        tones=tones.start(jnp.asarray(traits.tones)) if config.tones else None,
        network=Recurrence(zero, zero, jnp.zeros((n, config.hidden))),
        output=Output(_zeros(LowPass, n), zero),
    )


def _parts(state: State) -> list[list[PyTree]]:
    """Within a part, all that belongs to one channel, input or group lies together."""
    bank = state.bank
    parts = state.clock, *bank[:-1], *bank.predictors, state.tones, state.network, state.output
    return [leaves for part in parts if (leaves := jax.tree.leaves(part))]


def _shape(leaf: Array | jax.ShapeDtypeStruct) -> tuple[int, int]:
    return (leaf.shape or (1,))[0], int(np.prod(leaf.shape[1:]))


def pack(state: State) -> Packed:
    blocks = [jnp.hstack([x.reshape(_shape(x)) for x in part]) for part in _parts(state)]
    return jnp.concatenate([block.ravel() for block in blocks])


def unpack(packed: Numbers, like: State) -> State:
    leaves, first = list[Array](), 0
    for part in _parts(like):
        rows, edges = _shape(part[0])[0], np.cumsum([_shape(x)[1] for x in part])
        block = packed[first : (first := first + rows * edges[-1])].reshape(rows, edges[-1])
        columns = zip(jnp.split(block, edges[:-1], 1), part, strict=True)
        leaves += [x.reshape(leaf.shape) for x, leaf in columns]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
