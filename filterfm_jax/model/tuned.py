"""Runs a fine-tuned model: the streaming preset, then the adapter on what it found."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from filterfm_jax.contract import BAND_DEVIATIONS
from filterfm_jax.model.engine import LOWER, ORIGIN, RATE, RESIDUE, UPPER, VALUE, Results
from filterfm_jax.model.streaming import StreamingEngine
from filterfm_jax.network.adapter import Evidence, adapter_for
from filterfm_jax.network.config import TunedConfig
from filterfm_jax.network.experts.gauge import Reading


@dataclasses.dataclass(frozen=True)
class TunedEngine(StreamingEngine):
    config: TunedConfig

    def __post_init__(self) -> None:
        config, channels = self.config, self.stream.channels
        if channels != config.num_channels:
            names = f" ({', '.join(config.channel_names)})" if config.channel_names else ""
            raise ValueError(
                f"This model was fine-tuned on {config.num_channels} channels{names}, "
                f"but was given {channels}."
            )

    @property
    def states(self) -> int:
        return self.config.num_states

    def check(self, steps: int, **given: object) -> None:
        for name in ("angles", "smoothing"):
            if given.get(name) is not None:
                raise ValueError(f"A fine-tuned model does not support {name}.")

    def start_adapter(self, lanes: int) -> Array:
        tokens = lanes // self.stream.channels * self.states
        return jnp.zeros((tokens, self.config.adapter_width), jnp.float32)

    def refine(
        self, params: Any, hidden: Any, results: Results, rows: Reading, age: Array
    ) -> tuple[Array, Results]:
        channels, scaling, steps = self.stream.channels, params["scaling"], len(results)
        found = results.reshape(*results.shape[:2], -1, channels).swapaxes(0, 1)
        value, residue, dt, _ = (x.reshape(steps, -1, channels) for x in rows)
        high, low = scaling["centre"]
        origin = (found[ORIGIN] - high) + (found[RESIDUE] - low)
        evidence = Evidence(
            value=origin + found[VALUE],
            reading=(value - high) + (residue - low),
            deviation=(found[UPPER] - found[LOWER]) / (2 * BAND_DEVIATIONS),
            rate=found[RATE],
            dt=dt[..., 0],
            age=jnp.broadcast_to(age, dt.shape[:2]),
        )
        outputs: Any = adapter_for(self.config).apply(
            {"params": params["adapter"]}, scaling, evidence, hidden
        )
        quantiles, rate, hidden = outputs
        centre = jnp.broadcast_to(scaling["state_centre"][:, None, None], (2, *rate.shape))
        states = jnp.concatenate([centre, quantiles, rate[None]])

        def widened(x: Array) -> Float[Array, "parts steps series columns"]:
            return jnp.pad(x, [(0, 0)] * 3 + [(0, max(self.states, channels) - x.shape[3])])

        merged = jnp.concatenate([widened(states), widened(found[RATE + 1 :])])
        return hidden, merged.swapaxes(0, 1).reshape(*results.shape[:2], -1)
