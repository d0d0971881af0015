"""The streaming preset's trained part: interchangeable channels, any length, a fixed state."""

import itertools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from filterfm_jax.legacy.constants import (
    ACCELERATION_SIGNED_GAIN,
    BELIEF_GAIN,
    FREE_GAIN,
    RATE_FREE_GAIN,
    RATE_SIGNED_GAIN,
    SIGNED_GAIN,
)
from filterfm_jax.legacy.network.attention import WindowedBlock
from filterfm_jax.legacy.network.config import StreamingConfig
from filterfm_jax.legacy.network.layers import Layer
from filterfm_jax.legacy.network.prototypes import PrototypeInteraction
from filterfm_jax.legacy.network.quantiles import ordered_quantiles
from filterfm_jax.legacy.network.recurrence import Recurrence
from filterfm_jax.legacy.network.retrieve import Retrieve
from filterfm_jax.legacy.network.streaming.tokens import PerStep, Tokens

Local = Float[Array, "steps signals width"]
Active = Bool[Array, "steps series channels"]
Together = Float[Array, "series channels channels"]
"""In training, a row packs several series. This is one where two signals share a series."""

PRIOR_SCALARS = 4
"""A plan holds the prior's free term, two widths and noise, and then its mixing weights."""


class Readout(NamedTuple):
    """The heads' outputs, as offsets from the predictors' blend in the tokens' scales.

    `belief` is the log odds that a reading which the outlier gate rejected is real.
    """

    posterior: Float[Array, "3 steps signals"]
    prior: Float[Array, "3 steps signals"]
    rate: PerStep
    log_noise: PerStep
    prior_log_noise: PerStep
    acceleration: PerStep | None = None
    belief: PerStep | None = None


class LocalEncoder(Layer):
    """The intra-patch level: embeds tokens, mixes each channel in time, and pools the channels.

    Revision 2 pools first, so that a channel also remembers what the others showed.
    """

    config: StreamingConfig

    @nn.compact
    def __call__(
        self,
        tokens: Tokens,
        carry: Array,
        position: Int[Array, ""],
        active: Active,
        together: Together | None = None,
    ) -> tuple[Local, Array]:
        config = self.config
        x = jax.nn.relu(self.dense(tokens.features.swapaxes(1, 2), "embed"))
        if config.variable_interaction and config.revision > 1:
            x = self._pooled(x, active, together)
        if config.mixer == "recurrent":
            hidden, carry = Recurrence(config, name="temporal")(x, carry)
            x += hidden
        else:
            x, carry = WindowedBlock(config, name="temporal")(x.swapaxes(0, 1), carry, position)
            x = x.swapaxes(0, 1)
        if config.variable_interaction and config.revision == 1:
            x = self._pooled(x, active, together)
        return x, carry

    @nn.nowrap
    def _pooled(self, x: Local, active: Active, together: Together | None) -> Local:
        """Eq. 4 with a single slot: all that a step can afford."""

        def summed(x: Array) -> Array:
            return x.sum(2, keepdims=True) if together is None else together @ x

        shared = jnp.tanh(self.dense(x, "pool", self.config.pool_width)).reshape(*active.shape, -1)
        count = jnp.maximum(summed(1.0 * active[..., None]), 1)
        summary = summed(shared * active[..., None]) / count
        if self.config.revision == 1:
            summary = jnp.concatenate([summary, 1 / jnp.sqrt(count)], axis=-1)
        return (x.reshape(*active.shape, -1) + self.dense(summary, "unpool")).reshape(x.shape)


class PatchEncoder(Layer):
    """The patch level: Eqs. 3 to 5 on each patch's last local token, over a fixed window."""

    config: StreamingConfig

    @nn.compact
    def __call__(
        self, x: Local, caches: Array, position: Int[Array, ""], active: Active
    ) -> tuple[Local, Array]:
        config, kept = self.config, []
        for index in range(config.patch_blocks):
            block = WindowedBlock(config, name=f"temporal{index}")
            x, cache = block(x.swapaxes(0, 1), caches[index], position)
            x = x.swapaxes(0, 1)
            kept.append(cache)
            if config.variable_interaction:
                block_input = x.reshape(*active.shape, -1)
                variables = PrototypeInteraction(config, name=f"variables{index}")
                x = variables(block_input, active).reshape(x.shape)
        return x, jnp.stack(kept)


class Decoder(Layer):
    """Reads the delayed patch memory (Eq. 7), then mixes the candidates into quantiles.

    Each step also leaves a plan: how to mix the next step's predictions into its prior (Eq. 8).
    """

    config: StreamingConfig

    @nn.compact
    def __call__(
        self,
        local: Local,
        history: Float[Array, "patches signals width"] | None,
        tokens: Tokens,
        plan: Float[Array, "plan signals"],
    ) -> tuple[Readout, Array]:
        if self.config.cross_scale and history is not None:
            by_patch = local.reshape(len(history), -1, *local.shape[1:])
            x = Retrieve(self.config, name="history")(by_patch, history[:, None])
            x = x.reshape(local.shape)
        else:
            x = self.feed_forward(local)
        used = slice(None if self.config.signed_weights else 0)
        basis, rate_basis = tokens.basis[:, used], tokens.rate_basis[:, used]
        parts = tokens.candidates, tokens.rates, basis, rate_basis
        sizes = [*(part.shape[1] for part in parts), 5, len(plan)]
        head = nn.Dense(sum(sizes), kernel_init=nn.initializers.zeros, name="heads")
        outputs = head(x.reshape(-1, x.shape[-1]).astype(jnp.float32))
        outputs = outputs.reshape(*x.shape[:2], -1).swapaxes(1, 2)
        edges = list(itertools.accumulate(sizes[:-1]))
        mix, rate_mix, signed, rate_signed, scalars, plans = jnp.split(outputs, edges, axis=1)
        free, below, above, free_rate, log_noise = jnp.unstack(scalars, axis=1)
        free += SIGNED_GAIN * (signed * basis).sum(1)
        free_rate += RATE_SIGNED_GAIN * (rate_signed * rate_basis).sum(1)

        plans = jnp.concatenate([plan[None], plans])
        scalars, prior_mix = jnp.split(plans[:-1], [PRIOR_SCALARS], axis=1)
        prior_free, prior_below, prior_above, prior_log_noise = jnp.unstack(scalars, axis=1)
        median = _mixture(mix, tokens.candidates) + FREE_GAIN * free
        prior_median = _mixture(prior_mix, tokens.prior_candidates) + FREE_GAIN * prior_free
        readout = Readout(
            posterior=ordered_quantiles(median, below, above),
            prior=ordered_quantiles(prior_median, prior_below, prior_above),
            rate=_mixture(rate_mix, tokens.rates) + RATE_FREE_GAIN * tokens.pace * free_rate,
            log_noise=log_noise,
            prior_log_noise=prior_log_noise,
        )
        if tokens.accelerations is not None:
            size = tokens.accelerations.shape[1] + rate_basis.shape[1] + 1
            more = nn.Dense(size, kernel_init=nn.initializers.zeros, name="more_heads")
            outputs = more(x.reshape(-1, x.shape[-1]).astype(jnp.float32))
            outputs = outputs.reshape(*x.shape[:2], -1).swapaxes(1, 2)
            edges = [tokens.accelerations.shape[1], size - 1]
            mix, signed, belief = jnp.split(outputs, edges, axis=1)
            pushed = ACCELERATION_SIGNED_GAIN * tokens.pace * (signed * rate_basis).sum(1)
            acceleration = _mixture(mix, tokens.accelerations) + pushed
            readout = readout._replace(
                acceleration=acceleration, belief=BELIEF_GAIN * belief[:, 0] - 1
            )
        return readout, plans[-1]


def _mixture(logits: Array, candidates: Float[Array, "steps candidates signals"]) -> PerStep:
    # Distant candidates start with little weight, so that an untrained network is a sound filter.
    weights = jnp.exp(jnp.clip(logits, -30, 30)) / (1 + candidates**2 / 4)
    return (weights * candidates).sum(1) / weights.sum(1)
