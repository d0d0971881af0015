"""What fine-tuning adds to the streaming preset: state queries, channel identities and mixing,
absolute values, and a head in the states' units. It reads the frozen model's estimates.
"""

from types import ModuleType
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.interface.arrays import Numbers
from filterfm_jax.stages.adapter.config import AdapterConfig

Channels = Float[Numbers, "steps series channels"]
States = Float[Numbers, "steps series states"]
Quantiles = Float[Numbers, "3 steps series states"]
Calibration = dict[str, Numbers]
"""Statistics of the user's data, and the linear map that the network corrects; see `linear`."""

_SHARED = 3  # The features that other states' tokens see.
_NEIGHBOURS = 3
_MIXES = 2
_SLOWEST_GATE = 4.6  # The recurrence's units start with memories of 2 to 100 steps.
_FURTHEST = 8.0


class Evidence(NamedTuple):
    """The frozen model's findings, as offsets from each channel's centre. NaN means none."""

    value: Channels
    reading: Channels
    deviation: Channels
    rate: Channels
    dt: Float[Numbers, "steps series"]
    age: Float[Numbers, "steps series"]


def straightened(
    value: Numbers, rate: Numbers, knee: Numbers, xp: ModuleType = jnp
) -> tuple[Numbers, Numbers, Numbers]:
    """Value and rate through a curve that turns logarithmic beyond `knee`, and the curve's slope.

    It undoes most of a sensor's power law, whose tails a linear map would blow up.
    """
    value, rate = xp.nan_to_num(value), xp.nan_to_num(rate)
    slope = 1 / xp.hypot(1, value / knee)
    return knee * xp.arcsinh(value / knee), slope * rate, slope


def linear(scaling: Calibration, evidence: Evidence) -> tuple[States, States, States]:
    """The linear estimate, as an offset from each state's centre; its deviation; its rate."""
    value, rate, slope = straightened(evidence.value, evidence.rate, scaling["knee"])
    deviation = jnp.where(jnp.isnan(evidence.value), scaling["spread"], evidence.deviation)
    # Through a gap the frozen model grows unsure, and the states with it.
    excess = jnp.maximum((slope * deviation) ** 2 - 4 * scaling["deviation"] ** 2, 0)
    with jax.default_matmul_precision("highest"):
        estimate = value @ scaling["by_value"] + rate @ scaling["by_rate"] + scaling["offset"]
        variance = scaling["residual"] ** 2 + excess @ scaling["by_value"] ** 2
        return estimate, jnp.sqrt(variance), rate @ scaling["by_value"]


def _features(scaling: Calibration, e: Evidence) -> Float[Array, "steps series channels features"]:
    reading = jnp.where(jnp.isfinite(e.reading), e.reading, e.value)
    usual = scaling["deviation"]
    features = [
        e.value / scaling["spread"],
        jnp.arcsinh((reading - e.value) / (2 * usual)),
        e.rate / scaling["pace"],
        reading / scaling["spread"],
        jnp.arcsinh(e.value / usual) / 3,
        jnp.arcsinh(reading / usual) / 3,
        jnp.log(e.deviation / usual + 0.1),
        1.0 * ~jnp.isfinite(e.reading),
    ]
    return jnp.nan_to_num(jnp.stack(features, axis=-1)).clip(-_FURTHEST, _FURTHEST)


class Recurrence(nn.Module):
    """A GRU whose input projections are made for all steps at once, outside the loop."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "steps tokens width"], hidden: Float[Array, "tokens width"]
    ) -> tuple[Float[Array, "tokens width"], Float[Array, "steps tokens width"]]:
        width = x.shape[-1]
        kernel = self.param("recurrent", nn.initializers.orthogonal(), (width, 3 * width))
        slowness = jnp.linspace(0.0, _SLOWEST_GATE, width, dtype=jnp.float32)

        def step(hidden: Array, drive: Array) -> tuple[Array, Array]:
            reset, gate, candidate = jnp.split(drive, 3, axis=-1)
            by_reset, by_gate, by_candidate = jnp.split(hidden @ kernel, 3, axis=-1)
            candidate = jnp.tanh(candidate + jax.nn.sigmoid(reset + by_reset) * by_candidate)
            hidden += jax.nn.sigmoid(gate + by_gate - slowness + 1) * (candidate - hidden)
            return hidden, hidden

        return jax.lax.scan(step, hidden, _dense(x, 3 * width, "input"))


def _dense(x: Array, width: int, name: str) -> Array:
    """On CPUs the gradients of a plain matrix product take a third less time."""
    return nn.Dense(width, name=name)(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], width)


class Adapter(nn.Module):
    """One token per state. All share a recurrence, so a lattice of like states learns as one."""

    config: AdapterConfig

    def _perceptron(self, x: Array, name: str) -> Array:
        inner = getattr(jax.nn, self.config.activation)(_dense(x, x.shape[-1], f"{name}_in"))
        return _dense(inner, x.shape[-1], f"{name}_out")

    @nn.compact
    def __call__(
        self, scaling: Calibration, evidence: Evidence, hidden: Float[Array, "tokens width"]
    ) -> tuple[Quantiles, States, Array]:
        """Returns quantiles as offsets from each state's centre, rates per period, and `hidden`."""
        states, channels, width = (
            self.config.num_states,
            self.config.num_channels,
            self.config.adapter_width,
        )
        features = _features(scaling, evidence)
        shared, (steps, series) = features[..., :_SHARED], evidence.dt.shape
        estimate, deviation, rate = linear(scaling, evidence)

        small = nn.initializers.normal(0.3 * channels**-0.5)
        mixing = self.param("mixing", small, (channels, states * _MIXES))
        mixed = (shared.swapaxes(2, 3).reshape(-1, channels) @ mixing).reshape(
            steps, series, _SHARED, states, _MIXES
        )
        parts = [
            jnp.moveaxis(mixed, 2, 3).reshape(steps, series, states, -1),
            (estimate / scaling["state_spread"]).clip(-_FURTHEST, _FURTHEST)[..., None],
        ]
        if states == channels:  # Columns that sit side by side often belong together.
            shifts = {shift % channels for shift in range(-_NEIGHBOURS, _NEIGHBOURS + 1)} - {0}
            parts += [features, *(jnp.roll(shared, shift, axis=2) for shift in sorted(shifts))]
        clock = [jnp.log1p(evidence.dt), *(jnp.exp(-evidence.age / span) for span in (2, 8, 40))]
        seen = features if channels <= 16 else shared / 4
        everything = jnp.concatenate([seen.reshape(steps, series, -1), jnp.stack(clock, -1)], -1)
        x = _dense(jnp.concatenate(parts, axis=-1), width, "own")
        x += _dense(everything, width, "everything")[:, :, None]
        x += self.param("identity", nn.initializers.normal(0.1), (states, width))
        x = jax.nn.relu(x.reshape(steps, -1, width))
        x += self._perceptron(x, "before")  # A layer norm would hide the size of absolute values.
        hidden, remembered = Recurrence(name="temporal")(x, hidden)
        x += remembered
        x += self._perceptron(x, "after")
        head = nn.Dense(4, kernel_init=nn.initializers.zeros, name="head")
        outputs = head(x.reshape(-1, width)).reshape(steps, series, states, 4)
        median, below, above, free_rate = jnp.unstack(outputs, axis=-1)
        # softplus(0.96) is a Gaussian's 0.9 quantile, so it starts as the linear estimate's band.
        below, above = (jax.nn.softplus(0.96 + 2 * side) for side in (below, above))
        band = jnp.stack([-below, 0 * median, above])
        quantiles = median + scaling["stretch"] * band
        return estimate + deviation * quantiles, rate + scaling["state_pace"] * free_rate, hidden
