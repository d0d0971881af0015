"""Runs a fine-tuned model: the streaming preset, then the adapter on what it found."""

import dataclasses
from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from filterfm_jax.constants import BAND_DEVIATIONS
from filterfm_jax.contract import Params
from filterfm_jax.model.backends.protocol import Traits
from filterfm_jax.model.engines.protocol import Results
from filterfm_jax.model.engines.streaming import Clocked, StreamingEngine
from filterfm_jax.network.config import TunedConfig
from filterfm_jax.network.streaming.adapter import Evidence, adapter_for
from filterfm_jax.network.streaming.fallback import anchored, faded, widened
from filterfm_jax.predictors.centring import Sample
from filterfm_jax.predictors.protocol import Lanes


@dataclasses.dataclass(frozen=True)
class TunedEngine(StreamingEngine):
    config: TunedConfig

    def __post_init__(self) -> None:
        config = self.config
        if self.channels != config.num_channels:
            names = f" ({', '.join(config.channel_names)})" if config.channel_names else ""
            raise ValueError(
                f"This model was fine-tuned on {config.num_channels} channels{names}, "
                f"but was given {self.channels}."
            )

    @property
    def states(self) -> int:
        return self.config.num_states

    def check(self, steps: int, **given: object) -> None:
        for name in ("angles", "quaternions", "same", "keep_outliers", "smoothing"):
            if given.get(name) is not None:
                raise ValueError(f"A fine-tuned model does not support {name}.")
        super().check(steps, **given)

    def init(self, traits: Traits, period: Lanes) -> Clocked:
        tokens = len(traits.wraps) // self.channels * self.states
        width = self.config.adapter_width + (self.config.drift_span > 0)  # The drift comes last.
        hidden = jnp.zeros((tokens, width), jnp.float32)
        return super().init(traits, period)._replace(adapter=hidden)

    def refine(
        self,
        params: Params,
        hidden: Array | None,
        results: Results,
        rows: Sample,
        age: Int[Array, "steps 1"],
    ) -> tuple[Array | None, Results]:
        scaling, steps = params["scaling"], len(age)
        found, rows = jax.tree.map(lambda x: x.reshape(steps, -1, self.channels), (results, rows))
        high, low = scaling["centre"]
        evidence = Evidence(
            value=(found.origin - high) + (found.residue - low) + found.value,
            reading=(rows.value - high) + (rows.residue - low),
            deviation=(found.upper - found.lower) / (2 * BAND_DEVIATIONS),
            rate=found.rate,
            dt=rows.dt[..., 0],
            age=jnp.broadcast_to(age, rows.dt.shape[:2]),
        )
        hidden, drift = jnp.split(cast(Array, hidden), [self.config.adapter_width], axis=1)
        outputs: PyTree = adapter_for(self.config).apply(
            {"params": params["adapter"]}, scaling, evidence, hidden
        )
        quantiles, rate, hidden = outputs
        size = scaling["state_spread"]
        if fallback := params.get("fallback"):
            if drift.size:
                given = self.config.drift_span, drift.reshape(-1, self.states), evidence, quantiles
                drift, quantiles = anchored(fallback, *given)
            quantiles, rate = faded(fallback, evidence, quantiles, rate)
            size = fallback["residual"]
        if "taught" in params:
            quantiles = widened(params["taught"], scaling["spread"], size, evidence, quantiles)
        hidden = jnp.concatenate([hidden, drift.reshape(len(hidden), drift.size and 1)], axis=1)
        lower, value, upper = quantiles
        origin, residue = jnp.broadcast_to(scaling["state_centre"][:, None, None], (2, *rate.shape))
        found = found._replace(
            origin=origin,
            residue=residue,
            lower=lower,
            value=value,
            upper=upper,
            rate=rate,
            acceleration=jnp.full_like(rate, jnp.nan),
        )

        def as_lanes(x: Float[Array, "steps series columns"]) -> Float[Array, "steps lanes"]:
            spare = max(self.states, self.channels) - x.shape[2]
            return jnp.pad(x, ((0, 0), (0, 0), (0, spare))).reshape(steps, -1)

        return hidden, jax.tree.map(as_lanes, found)
