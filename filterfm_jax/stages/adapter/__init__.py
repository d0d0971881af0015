"""Turns the estimates of the channels into those of a fine-tuned model's states."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from filterfm_jax.core.clock import LONGEST_INTERVAL
from filterfm_jax.core.intake import MOST_COUNTED
from filterfm_jax.interface.arrays import Numbers, namespace
from filterfm_jax.interface.contract import Params
from filterfm_jax.interface.estimate import BAND_DEVIATIONS
from filterfm_jax.interface.precision import default_settings
from filterfm_jax.stages.adapter import network
from filterfm_jax.stages.adapter.config import AdapterConfig
from filterfm_jax.stages.adapter.fallback import anchored, faded, widened
from filterfm_jax.stages.adapter.network import Evidence
from filterfm_jax.stages.chunks import in_chunks
from filterfm_jax.stages.protocol import Answer, Rows, Stage, Start, State


def evidence_of(
    rows: Rows, answer: Answer, centre: Float[Numbers, "2 channels"], age: Numbers
) -> Evidence:
    """With the series first. `age` counts the rows before each."""
    assert answer.period is not None
    xp, (high, low), period = namespace(rows, answer, centre, age), centre, answer.period
    dt = xp.where(xp.isnan(rows.dt) | (age == 0), 1, rows.dt / period[..., 0]).clip(
        0, LONGEST_INTERVAL
    )
    reading = rows.y if answer.tones is None else rows.y - answer.tones
    deviation = (answer.upper - answer.lower) / (2 * BAND_DEVIATIONS)
    parts = (
        answer.value - high - low,
        reading - high - low,
        deviation,
        answer.rate * period,
        dt,
        age,
    )
    with np.errstate(over="ignore"):
        return Evidence._make(x.astype(np.float32) for x in parts)


@functools.partial(jax.jit, static_argnums=0)
@default_settings()
def _run(
    config: AdapterConfig, params: Params, hidden: Array, evidence: Evidence
) -> tuple[Array, Array]:
    """Gives the quantiles, as offsets from each state's centre, and then the rates per period."""
    scaling, evidence = params["scaling"], jax.tree.map(lambda x: x.swapaxes(0, 1), evidence)
    shape = hidden.shape
    hidden, drift = jnp.split(hidden.reshape(-1, shape[2]), [config.adapter_width], axis=1)
    outputs: PyTree = network.Adapter(config).apply(
        {"params": params["adapter"]}, scaling, evidence, hidden
    )
    (quantiles, rate, hidden), size = outputs, scaling["state_spread"]
    if fallback := params.get("fallback"):
        if drift.size:
            drift, quantiles = anchored(
                fallback, config.drift_span, drift.reshape(shape[:2]), evidence, quantiles
            )
        quantiles, rate = faded(fallback, evidence, quantiles, rate)
        size = fallback["residual"]
    if "taught" in params:
        quantiles = widened(params["taught"], scaling["spread"], size, evidence, quantiles)
    hidden = jnp.concatenate([hidden, drift.reshape(len(hidden), drift.size and 1)], axis=1)
    return hidden.reshape(shape), jnp.stack([*quantiles, rate], 2).swapaxes(0, 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Adapter:
    inner: Stage
    config: AdapterConfig
    params: Params

    def init(self, start: Start) -> State:
        config, series = self.config, len(start.period)
        width = config.adapter_width + (config.drift_span > 0)  # The drift comes last.
        hidden = np.zeros((series, config.num_states, width), np.float32)
        return self.inner.init(start) | {
            "adapter/hidden": hidden,
            "adapter/age": np.zeros(series, np.float32),
        }

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        state, answer = self.inner.advance(state, rows)
        scaling, age = (
            self.params["scaling"],
            state["adapter/age"][:, None] + np.arange(rows.y.shape[1])[None],
        )
        evidence = evidence_of(rows, answer, scaling["centre"], age)
        run = functools.partial(_run, self.config)
        hidden, found = in_chunks(run, self.params, state["adapter/hidden"], evidence)
        (high, low), rate = scaling["state_centre"], found[:, :, 3] / answer.period[..., :1]  # type: ignore[index]
        lower, value, upper = (found[:, :, n] + low + high for n in range(3))
        kept = {
            "adapter/hidden": hidden,
            "adapter/age": (age[:, -1] + 1).clip(max=MOST_COUNTED).astype(np.float32),
        }
        unknown = dict.fromkeys(
            ("acceleration", "rate_reach", "prior", "prior_width"), np.nan * rate
        )
        return state | kept, answer._replace(
            value=value, lower=lower, upper=upper, rate=rate, **unknown
        )
