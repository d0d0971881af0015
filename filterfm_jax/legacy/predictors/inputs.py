"""Conditions the known inputs: holds them through gaps, and frees them of offsets and units."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.legacy.constants import LARGEST_STEP
from filterfm_jax.legacy.predictors.arithmetic import quotient
from filterfm_jax.legacy.predictors.protocol import Signals

PerInput = Float[Array, "inputs signals"]


class InputState(NamedTuple):
    """`level` is the input less its own baseline, in `unit`, which is its first change.

    `power` is the running mean of its squared changes, and `activity` the latest ones over that.
    """

    last: PerInput
    last_residue: PerInput
    unit: PerInput
    level: PerInput
    power: PerInput
    activity: Signals


@dataclasses.dataclass(frozen=True, kw_only=True)
class InputConditioning:
    """Every signal of a series gets the same inputs.

    Attributes:
        span: The rows over which an input's usual change is measured.
        stir_kept: How much of a sudden change still counts a row later.
        excuse: The outlier gate's squared threshold grows by `activity`, up to this factor, since a
            sudden input explains a sudden reading.
    """

    span: float = 200.0
    stir_kept: float = 0.6
    excuse: float = 50.0

    def init(self, inputs: int, signals: int) -> InputState:
        zero = jnp.zeros((inputs, signals), jnp.float32)
        return InputState(zero + jnp.nan, zero, zero, zero, zero, jnp.zeros(signals, jnp.float32))

    def update(
        self, state: InputState, inputs: PerInput, residues: PerInput, dt: Signals, bandwidth: float
    ) -> tuple[InputState, PerInput]:
        """Also gives their changes.

        The channels lose a baseline of the same `bandwidth`, which keeps a linear relation.
        """
        present = jnp.isfinite(inputs)
        change = (inputs - state.last) + (residues - state.last_residue)
        change = jnp.where(present & jnp.isfinite(state.last), change, 0)
        unit = jnp.where(state.unit == 0, jnp.abs(change), state.unit)
        change = jnp.clip(change / jnp.where(unit > 0, unit, 1), -LARGEST_STEP, LARGEST_STEP)
        power = state.power + (change**2 - state.power) / self.span
        sudden = jnp.max(quotient(change**2, power + 1e-20), axis=0, initial=0)
        return InputState(
            last=jnp.where(present, inputs, state.last),
            last_residue=jnp.where(present, residues, state.last_residue),
            unit=unit,
            level=state.level * jnp.exp(-bandwidth * dt) + change,
            power=power,
            activity=jnp.maximum(self.stir_kept * state.activity, sudden),
        ), change

    def slack(self, state: InputState) -> Signals:
        return jnp.clip(state.activity / 4, 1, self.excuse)
