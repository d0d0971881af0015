"""Drives the experts and the streaming network together: by whole patches, or row by row."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from filterfm_jax.contract import BAND_DEVIATIONS, scan_steps
from filterfm_jax.network.config import StreamingConfig
from filterfm_jax.network.experts import field, panel
from filterfm_jax.network.experts.gauge import Reading
from filterfm_jax.network.experts.panel import Evidence
from filterfm_jax.network.streaming import Decoder, LocalEncoder, PatchEncoder, Readout
from filterfm_jax.network.tokens import Tokens, tokenise

Params = dict[str, Any]
Field = Float[Array, "steps lanes"]

# The row counter only has to tell early from late and keep its phase, so it never overflows.
_CYCLES_COUNTED = 32


class Carry(NamedTuple):
    """Everything that a batch of streams remembers. Lanes are series x channels."""

    position: Int[Array, ""]
    panel: panel.Panel
    local: Array
    caches: Float[Array, "blocks lanes window 2*width"]
    history: Float[Array, "lanes width"]
    plan: Float[Array, "plan lanes"]


class Output(NamedTuple):
    """Results in the readings' units. Quantiles are offsets from `origin + residue`.

    `origin` is NaN before a channel's first reading. `scale` is zero until it first changes.
    `rate` is per period.
    """

    origin: Field
    residue: Field
    posterior: Float[Array, "3 steps lanes"]
    prior: Float[Array, "3 steps lanes"]
    rate: Field
    noise_std: Field
    prior_noise_std: Field
    surprise: Field
    scale: Field


@dataclasses.dataclass(frozen=True)
class Stream:
    """The streaming preset for series of `channels` channels, as pure functions."""

    config: StreamingConfig
    channels: int

    def init(self, wraps: Bool[Array, "lanes"]) -> Carry:
        config, lanes = self.config, len(wraps)
        pair = 2 * config.width
        local = (config.width,) if config.mixer == "recurrent" else (config.patch_length, pair)
        return Carry(
            position=jnp.zeros((), jnp.int32),
            panel=panel.init(wraps, self.channels, config.patch_length, config.muted_experts),
            local=jnp.zeros((lanes, *local), jnp.float32),
            caches=jnp.zeros((config.patch_blocks, lanes, config.patch_window, pair), jnp.float32),
            history=jnp.zeros((lanes, config.width), jnp.float32),
            plan=jnp.zeros((4 + panel.TEMPORAL, lanes), jnp.float32),
        )

    def init_params(self, key: PRNGKeyArray) -> Params:
        config, keys = self.config, jax.random.split(key, 3)

        def first_row() -> tuple[Carry, Tokens, Array, Array]:
            carry = self.init(jnp.zeros(self.channels, bool))
            row = Reading(*jnp.ones((4, self.channels), jnp.float32))
            _, evidence = self._consult(carry.panel, row, carry.position)
            tokens, active = self._tokens(jax.tree.map(lambda x: x[None], evidence))
            return carry, tokens, active, carry.history[None]

        carry, tokens, active, x = jax.eval_shape(first_row)
        where = carry.position, active
        variables = {
            "local": LocalEncoder(config).lazy_init(keys[0], tokens, carry.local, *where),
            "decoder": Decoder(config).lazy_init(keys[1], x, x, tokens, carry.plan),
        }
        if config.cross_scale:
            variables["patch"] = PatchEncoder(config).lazy_init(keys[2], x, carry.caches, *where)
        return {name: dict(part["params"]) for name, part in variables.items()}

    def patches(self, params: Params, carry: Carry, rows: Reading) -> tuple[Carry, Output]:
        """Filters a whole number of patches, starting at a patch's first row."""
        length = self.config.patch_length

        def patch(experts: panel.Panel, readings: Reading, end: Array) -> tuple[Any, Evidence]:
            positions = end + jnp.arange(-length, 0, dtype=jnp.int32)
            experts, evidence = scan_steps(self._consult, experts, readings, positions)
            return panel.refresh(experts, end, self.channels), evidence

        by_patch = jax.tree.map(lambda x: x.reshape(-1, length, x.shape[-1]), rows)
        ends = carry.position + length * (1 + jnp.arange(len(by_patch.value), dtype=jnp.int32))
        experts, evidence = scan_steps(patch, carry.panel, by_patch, ends)
        evidence = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), evidence)

        tokens, active = self._tokens(evidence)
        local, mixer = self._apply(LocalEncoder, params["local"])(
            tokens, carry.local, carry.position, active
        )
        last = slice(length - 1, None, length)
        summaries, caches = self._summarise(params, carry, local[last], active[last])
        history = jnp.concatenate([carry.history[None], summaries[:-1]])
        readout, plan = self._apply(Decoder, params["decoder"])(local, history, tokens, carry.plan)
        carry = Carry(self._bounded(ends[-1]), experts, mixer, caches, summaries[-1], plan)
        return carry, _in_reading_units(evidence, tokens, readout)

    def step(self, params: Params, carry: Carry, row: Reading) -> tuple[Carry, Output]:
        """Filters one row. The output keeps a steps axis of length one."""
        length = self.config.patch_length
        slot, position = carry.position % length, carry.position + 1
        experts, evidence = self._consult(carry.panel, row, carry.position)
        evidence = jax.tree.map(lambda x: x[None], evidence)
        tokens, active = self._tokens(evidence)
        local, mixer = self._apply(LocalEncoder, params["local"])(
            tokens, carry.local, carry.position, active
        )
        readout, plan = self._apply(Decoder, params["decoder"])(
            local, carry.history[None], tokens, carry.plan
        )

        def close_patch() -> tuple[panel.Panel, Array, Array]:
            summaries, caches = self._summarise(params, carry, local, active)
            return panel.refresh(experts, position, self.channels), caches, summaries[0]

        experts, caches, history = jax.lax.cond(
            slot == length - 1, close_patch, lambda: (experts, carry.caches, carry.history)
        )
        carry = Carry(self._bounded(position), experts, mixer, caches, history, plan)
        return carry, _in_reading_units(evidence, tokens, readout)

    def _consult(self, experts: panel.Panel, row: Reading, position: Array) -> tuple[Any, Evidence]:
        return panel.step(experts, row, position, self.channels, self.config.muted_experts)

    def _apply(self, module: Any, params: Params) -> Any:
        def run(*arguments: Any) -> Any:
            return module(self.config).apply({"params": params}, *arguments)

        return jax.checkpoint(run) if self.config.remat else run

    def _tokens(self, evidence: Evidence) -> tuple[Tokens, Array]:
        active = (evidence.unit > 0).reshape(len(evidence.unit), -1, self.channels)
        return tokenise(evidence, self.config.muted_experts), active

    def _summarise(
        self, params: Params, carry: Carry, local: Array, active: Array
    ) -> tuple[Array, Array]:
        if not self.config.cross_scale:
            return jnp.zeros(local.shape, jnp.float32), carry.caches
        done = carry.position // self.config.patch_length
        summaries, caches = self._apply(PatchEncoder, params["patch"])(
            local, carry.caches, done, active
        )
        return summaries.astype(jnp.float32), caches

    def _bounded(self, position: Array) -> Array:
        cycle = self.config.patch_length * field.REPLAYED
        return jnp.minimum(position, _CYCLES_COUNTED * cycle + position % cycle)


def _in_reading_units(evidence: Evidence, tokens: Tokens, readout: Readout) -> Output:
    e, unit = evidence, evidence.unit
    # Until a channel changes there is no scale to learn from: only a hint can give it a band.
    hint = jnp.where((unit == 0) & jnp.isfinite(e.hint), e.hint, 0)
    hinted_band = BAND_DEVIATIONS * hint * jnp.array([-1.0, 0.0, 1.0])[:, None, None]
    prior = tokens.prior_scale * readout.prior
    prior_noise = jnp.sqrt(e.prior_variance) * jnp.exp(readout.prior_log_noise.clip(-12, 4))
    deviation = jnp.hypot((prior[2] - prior[0]) / (2 * BAND_DEVIATIONS), prior_noise)
    noise = jnp.sqrt(e.variance) * jnp.exp(readout.log_noise.clip(-12, 4))
    return Output(
        origin=e.origin,
        residue=e.residue,
        posterior=unit * (e.anchor + e.shift + tokens.scale * readout.posterior) + hinted_band,
        prior=unit * (e.anchor + prior),
        rate=unit * (e.rate + tokens.scale * readout.rate),
        noise_std=unit * noise + hint,
        prior_noise_std=unit * prior_noise,
        surprise=jnp.where(e.present, (unit > 0) * (e.innovation - prior[1]) / deviation, jnp.nan),
        scale=unit * tokens.scale,
    )
