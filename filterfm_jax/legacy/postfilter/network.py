"""Judges the evidence of one row: which slower estimates to mix in, and how sure to be."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.requirements import require
from filterfm_jax.legacy.postfilter.evidence import (
    BLOCK,
    MIDDLE,
    READING,
    SLOWEST,
    Analysis,
    Evidence,
    Heard,
)
from filterfm_jax.legacy.predictors.arithmetic import between, ratio

FEATURES, OUTPUTS = 8 * BLOCK, 4 * BLOCK
Scalar = Float[Array, "*rows"]


class Tokens(NamedTuple):
    """All but `features` are in the evidence's unit, and per stride.

    Attributes:
        offsets: Each trend filter's level, rate and acceleration, less the first network's.
        sizes: The first network's two sides and its noise, then the signal's spread, and the most
            that noise can explain.
    """

    features: Float[Array, "*rows 128"]
    offsets: Float[Array, "*rows 3 16"]
    sizes: Float[Array, "*rows 5"]


class Verdict(NamedTuple):
    """In the tokens' units. The first three are corrections, and `noise_time` counts readings."""

    level: Scalar
    rate: Scalar
    acceleration: Scalar
    below: Scalar
    above: Scalar
    rate_reach: Scalar
    noise: Scalar
    noise_time: Scalar


def _log(a: Array, b: Array) -> Array:
    return jnp.log(ratio(a, b).clip(1e-4, 1e4))


def _relative(a: Array, b: Array) -> Array:
    return jnp.sign(a) * ratio(jnp.abs(a), b)


def _squashed(x: Array) -> Array:
    return jnp.sign(x) * jnp.log1p(jnp.abs(x).clip(max=1e3))


def tokenise(state: Evidence, row: Heard) -> Tokens:
    """For one row of signals."""
    unit, trends, stride = state.unit, state.trends, row.stride
    rate, acceleration = row.rate * stride, row.acceleration * stride * stride
    motion = trends.level, trends.velocity * stride - rate
    offsets = _relative(
        jnp.stack([*motion, trends.acceleration * stride * stride - acceleration]), unit
    )
    misses = jnp.maximum(state.misses, unit / 100)
    sizes = row.below, row.above, row.noise, state.misses[SLOWEST], misses[MIDDLE]
    logs = [*sizes[:3], row.roughness, *state.tallies[:3], row.hint + (row.hint == 0) * unit]
    signed = [row.residual, row.innovation, rate, acceleration, row.motion]
    scalars = [
        *(_log(x, unit) / 2 for x in logs),
        *(_squashed(_relative(x, unit)) for x in signed),
        *(_squashed(offsets[1, n]) for n in (7, 9, 13)),
        *(_squashed(jnp.abs(_relative(x, row.noise))) for x in signed[:3]),
        *(jnp.log1p(x) / 3 for x in (state.count, state.since, 1e3 * state.jumps)),
        *(jnp.log1p(x) / 2 for x in (state.elapsed / stride, stride - 1)),
        *(jnp.log(trends.ll[n].clip(1e-4, 1e4)) / 3 for n in (2, MIDDLE)),
        3 * state.tallies[3],
        8 / (state.count + 4),
        row.rejected,
        row.repeats,
        1.0 * row.fresh,
        1.0 * (row.hint > 0),
    ]
    blocks = [
        _squashed(_relative(trends.level, misses[MIDDLE])),
        _log(misses, unit),
        2 * _log(jnp.maximum(state.recent, misses / 100), misses),
        _relative(state.bias, misses).clip(-4, 4),
        jnp.log(state.bands.clip(1e-4, 1e4)) / 1.5 + 1.5,
        2 * jnp.log(state.peaks.clip(0.5) / 1.6),
        jnp.stack(scalars),
    ]
    return Tokens(
        jnp.concatenate(blocks).T, offsets.transpose(2, 0, 1), ratio(jnp.stack(sizes), unit).T
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Postfilter:
    """A perceptron with `depth` hidden layers.

    Attributes:
        leash: The estimate goes at most so many usual misses beyond the reading and the first one.
        least_gate: A smaller correction is none, so that a clean signal is left exactly as it is.
    """

    analysis: Analysis = Analysis()
    width: int = 96
    depth: int = 3
    leash: float = 4.0
    least_gate: float = 0.12

    def __post_init__(self) -> None:
        require(self.width > 0 and self.width % BLOCK == 0, "width", "a multiple of 16", self.width)
        require(1 <= self.depth <= 4, "depth", "from 1 to 4", self.depth)

    def init_params(self, key: PRNGKeyArray) -> Params:
        sizes, found = [FEATURES, *[self.width] * self.depth, OUTPUTS], {}
        for n, own in enumerate(jax.random.split(key, self.depth + 1)):
            gain = (0.01 if n == self.depth else 2) / sizes[n]
            kernel = gain**0.5 * jax.random.normal(own, sizes[n : n + 2], jnp.float32)
            found[f"layer_{n}"] = {"kernel": kernel, "bias": jnp.zeros(sizes[n + 1], jnp.float32)}
        return found

    def judge(self, params: Params, tokens: Tokens, training: bool = False) -> Verdict:
        x = tokens.features
        for n in range(self.depth + 1):
            layer = params[f"layer_{n}"]
            x = (jax.nn.relu(x) if n else x) @ layer["kernel"] + layer["bias"]
        odds, signed, motion_odds, heads = jnp.split(x, 4, -1)
        heads, sizes = jnp.moveaxis(heads, -1, 0), jnp.moveaxis(tokens.sizes, -1, 0)
        gates = jax.nn.sigmoid(2 * heads[:3] - 2)
        if not training:
            gates = jnp.minimum(gates, (2 * (gates - self.least_gate / 2)).clip(0))
        weights = jax.nn.softmax(2 * odds) * (1 + signed), *[jax.nn.softmax(2 * motion_odds)] * 2
        level, rate, acceleration = (
            gates[n] * (weights[n] * tokens.offsets[..., n, :]).sum(-1) for n in range(3)
        )
        gains, (below, above, noise, spread, usual) = jnp.exp(heads[3:].clip(-12, 8)), sizes
        return Verdict(
            level=between(level, 0, tokens.offsets[..., 0, READING], self.leash * usual),
            rate=rate,
            acceleration=acceleration,
            below=gains[0] * below + gains[1] ** 2 / 20 + gains[2] ** 2 * spread / 400,
            above=gains[3] * above + gains[4] ** 2 / 20 + gains[5] ** 2 * spread / 400,
            rate_reach=gains[6] * (below + above) / 6
            + gains[7] ** 2 / 50
            + gains[8] * spread / 1e3,
            noise=gains[9] * noise + gains[10] ** 2 / 50,
            noise_time=gains[11],
        )
