"""The one network. It mixes the predictors, the reading and its own last estimate.

Every answer is a convex mixture of candidates, so no weights can make it run away. The network sees
distances in units of the noise, and never a value, so offsets and units cannot matter.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from filterfm_jax.core.arithmetic import squashed, within
from filterfm_jax.core.observation import ACCELERATIONS, RATES, Observation
from filterfm_jax.interface.arrays import Numbers

MISS_GAIN = 0.7
HEAD_GAIN = 3.0  # Lets small weights give sharp mixtures.
LEAST_WEIGHT = 1e-3
LONGEST_CARRY = 4.0  # In strides. The last estimate is carried no further along its rate.
SLOPE_GAIN = 2.0

Scalar = Float[Array, "*signals"]


class Recurrence(NamedTuple):
    """The network's last estimate and its rate, and the hidden units."""

    level: Scalar
    rate: Scalar
    hidden: Float[Array, "*signals hidden"]


class Readout(NamedTuple):
    """In the units of an `Observation`.

    Attributes:
        reach: From the level to either edge of its 80% band; likewise for the rate and the prior.
        noise: The noise's deviation, and `noise_time` its correlation time.
        belief: The log odds that the level is on the reading's side of a jump. It is for training.
        prior: The estimate before the row's reading.
        alarm: One reading in 200 should be further than this from the prior.
    """

    level: Scalar
    rate: Scalar
    acceleration: Scalar
    reach: Scalar
    rate_reach: Scalar
    noise: Scalar
    noise_time: Scalar
    belief: Scalar
    prior: Scalar
    prior_reach: Scalar
    alarm: Scalar


def mixture(logits: Float[Array, "*signals n"], candidates: Float[Array, "*signals n"]) -> Scalar:
    """The faintest weights are exactly zero, so that a wild candidate can be left out wholly."""
    lead = logits - logits.max(-1, keepdims=True)
    weights = jax.nn.relu(jnp.exp(HEAD_GAIN * lead) - LEAST_WEIGHT)
    return (weights / weights.sum(-1, keepdims=True) * candidates).sum(-1)


def _size(output: Scalar) -> Scalar:
    return jnp.exp(within(output, 14.0))


def _joined(*parts: Numbers) -> Array:
    axes = max(x.ndim for x in parts)
    return jnp.concatenate([x if x.ndim == axes else x[..., None] for x in parts], -1)


def _own_features(own: Recurrence, carried: Scalar, seen: Observation) -> Array:
    distances = [
        seen.fresh * (seen.reading - carried) / seen.growth,
        seen.reading - own.level,
        carried - seen.blend,
        4 * own.rate,
        4 * (own.rate - seen.rate),
    ]
    signed = MISS_GAIN * squashed(jnp.stack(distances, -1) / seen.scale[..., None])
    return _joined(signed, jnp.abs(signed[..., :3]))


class Network(nn.Module):
    """A perceptron of the widths in `encoder`, a gated recurrent cell, and linear heads."""

    encoder: tuple[int, ...]
    hidden: int

    @nn.compact
    def __call__(self, own: Recurrence, seen: Observation) -> tuple[Recurrence, Readout]:
        kept = jnp.asarray(1 - seen.restart)
        own = Recurrence(
            kept * own.level, kept * seen.rescale * own.rate, kept[..., None] * own.hidden
        )
        carried = (own.level + jnp.minimum(seen.dt, LONGEST_CARRY) * own.rate).clip(
            jnp.minimum(seen.low, own.level), jnp.maximum(seen.high, own.level)
        )
        prior = self._prior(own, carried, seen)

        code = seen.features
        for n, width in enumerate(self.encoder):
            code = jax.nn.relu(nn.Dense(width, name=f"encoder_{n}")(code))
        memories = np.append(np.linspace(-3.5, 1, self.hidden), np.zeros(self.hidden))
        cell = nn.Dense(2 * self.hidden, bias_init=nn.initializers.constant(memories), name="cell")
        given = _joined(code, own.hidden, _own_features(own, carried, seen))
        gate, target = jnp.split(cell(given), 2, -1)
        hidden = own.hidden + jax.nn.sigmoid(gate) * (jnp.tanh(target) - own.hidden)

        found = Readout(*self._posterior(_joined(code, hidden), own, carried, seen), *prior)
        return Recurrence(found.level - seen.origin_step, found.rate, hidden), found

    def _prior(self, own: Recurrence, carried: Scalar, seen: Observation) -> tuple[Scalar, ...]:
        """It sees nothing of this row but its time."""
        waits = jnp.log(seen.dt + 0.02) / 2, jnp.log(seen.elapsed + 0.05) / 2
        head = nn.Dense(5, kernel_init=nn.initializers.zeros, name="prior")
        out = head(_joined(own.hidden, jnp.log(seen.growth), *waits))
        level = mixture(out[..., :3], jnp.stack([seen.blend, carried, own.level], -1))
        size = seen.scale * seen.growth
        return level, size * _size(out[..., 3]), size * _size(out[..., 4] + 1.3)

    def _posterior(
        self, x: Array, own: Recurrence, carried: Scalar, seen: Observation
    ) -> tuple[Scalar, ...]:
        count = seen.levels.shape[-1]
        edges = np.cumsum([count + 2, 3, RATES + 3, ACCELERATIONS + 2, 4])
        start = np.zeros(edges[-1])
        start[count : count + 5] = 0.5, 0.3, 0, 0.1, 0.3  # The reading, itself, and good scores.
        heads = nn.Dense(
            int(edges[-1]),
            kernel_init=nn.initializers.normal(0.005),
            bias_init=nn.initializers.constant(start),
            name="heads",
        )
        logits, emphasis, by_rate, by_acceleration, sizes = jnp.split(heads(x), edges[:-1], -1)

        # A candidate's miss and its two scores count against it, by amounts that the network sets.
        miss, fast, slow = jnp.split(seen.features[..., : 3 * count], 3, -1)
        against = sum(emphasis[..., n, None] * x for n, x in enumerate((jnp.abs(miss), fast, slow)))
        logits = _joined(logits[..., :count] - against, logits[..., count:])
        levels = _joined(seen.levels, seen.reading, carried)
        level = jnp.where(seen.standing > 0, own.level, mixture(logits, levels))
        jump = jnp.abs(seen.reading - seen.blend)
        near = jnp.abs(levels - seen.reading[..., None]) < jump[..., None] / 2
        believing, doubting = (jnp.where(x, logits, -1e3).max(-1) for x in (near, ~near))

        elapsed, zero = jnp.maximum(seen.elapsed, 0.5), jnp.zeros_like(level)
        corrected = own.rate + SLOPE_GAIN * (level - carried) / elapsed
        rate = mixture(by_rate, _joined(seen.rates, zero, own.rate, corrected))
        rate = within(rate, seen.high - seen.low)
        changes = _joined(seen.accelerations, zero, (rate - own.rate) / elapsed)
        return (
            level,
            rate,
            mixture(by_acceleration, changes),
            _size(sizes[..., 0]) * seen.scale * jnp.where(seen.fresh > 0, 1, seen.growth),
            _size(sizes[..., 1] - 1) * seen.scale,
            _size(sizes[..., 2]) * seen.scale,
            _size(sizes[..., 3]),
            within(HEAD_GAIN * (believing - doubting), 100.0),
        )
