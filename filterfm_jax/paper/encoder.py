"""The paper's two-level observation encoder (Section 4.1, D.1 to D.4)."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from filterfm_jax.paper.attention import AttentionBlock
from filterfm_jax.paper.layers import EMBEDDING_INIT, Layer, rematerialised, softmax
from filterfm_jax.paper.prototypes import PrototypeInteraction
from filterfm_jax.paper.retrieve import Retrieve, own_channel

Steps = Float[Array, "patches channels positions width"]
Patches = Float[Array, "patches channels width"]
Valid = Bool[Array, "channels"]

CHANNEL_FREQUENCIES = np.concatenate([np.zeros(8), np.pi * np.linspace(0.08, 0.97, 12) ** 1.5])
"""In radians per channel. The zeros leave room for the positions' sinusoids."""


class PatchSummary(Layer):
    """D.2: raw features, attentive pooling and the last token, summed and normalised."""

    @nn.compact
    def __call__(self, tokens: Steps, raw: Float[Array, "patches channels positions 4"]) -> Patches:
        config = self.config
        for index in range(config.summary_layers):
            tokens = rematerialised(AttentionBlock, config)(config, name=f"layer{index}")(tokens)
        query = self.param("pool_query", EMBEDDING_INIT, (config.width,)).astype(tokens.dtype)
        kernel, _ = self.weights("pool_key")  # Its bias moves every logit alike.
        weights = softmax((tokens * (kernel @ query)).sum(-1) * config.width**-0.5)
        # The weights sum to one, so projecting after pooling equals pooling the projections.
        pooled = self.dense((weights[..., None] * tokens).sum(2), "pool_value")
        flat = self.dense(raw.reshape(*raw.shape[:2], -1), "raw")
        return self.norm(flat + pooled + self.dense(tokens[:, :, -1], "last"), "norm")


class PatchBlock(Layer):
    """Temporal, then variable interaction between patch summaries."""

    @nn.compact
    def __call__(self, x: Patches, valid: Valid) -> Patches:
        x = AttentionBlock(self.config, name="temporal")(x.swapaxes(0, 1)).swapaxes(0, 1)
        if self.config.variable_interaction:
            x = PrototypeInteraction(self.config, name="variables")(x, valid)
        return x


class IntraBlock(Layer):
    """Temporal interaction within a patch, a read of the history (Eq. 7), variable interaction."""

    @nn.compact
    def __call__(self, x: Steps, history: Patches, valid: Valid) -> Steps:
        config = self.config
        if config.intra_interaction:
            x = AttentionBlock(config, name="temporal")(x)
        if config.cross_scale:
            queries = x.reshape(len(x), -1, config.width)
            bias = own_channel(config.own_channel, len(valid), valid).repeat(x.shape[2], axis=0)
            x = Retrieve(config, name="history")(queries, history, valid, bias).reshape(x.shape)
        if config.intra_interaction and config.variable_interaction:
            mixed = PrototypeInteraction(config, name="variables")(x.swapaxes(1, 2), valid)
            x = mixed.swapaxes(1, 2)
        return x


class Encoder(Layer):
    """Normalised readings to local memory, one vector per step and channel."""

    @nn.compact
    def __call__(
        self,
        readings: Float[Array, "steps channels"],
        valid: Valid,
        when: Float[Array, "patches positions width"],
        numbers: Int[Array, "channels"] | slice,
    ) -> Float[Array, "steps channels width"]:
        config = self.config
        (steps, channels), length = readings.shape, config.patch_length
        present = valid & jnp.isfinite(readings)
        time = jnp.arange(steps)[:, None]
        features = jnp.broadcast_arrays(
            jnp.where(present, readings, 0),
            present,
            time % length / max(length - 1, 1),
            time / max(config.window - 1, 1),
        )
        raw = jnp.stack(features, -1).reshape(-1, length, channels, 4).swapaxes(1, 2)
        identity = self.table("channel", config.max_channels, CHANNEL_FREQUENCIES)[numbers, None]
        tokens = self.mlp(raw, "embed") + (identity + when[:, None]).astype(config.dtype)

        history = jnp.zeros_like(tokens[:, :, 0])
        if config.cross_scale or not config.intra_embeddings:
            history = PatchSummary(config, name="summary")(tokens, raw)
            for index in range(config.patch_blocks):
                block = rematerialised(PatchBlock, config)(config, name=f"patch{index}")
                history = block(history, valid)
            # A summary includes its patch's later steps, so only the next patch may read it.
            start = self.table("start", config.max_channels)[None, numbers]
            history = jnp.concatenate([start.astype(history.dtype), history[:-1]])

        if config.intra_embeddings:
            for index in range(config.intra_blocks):
                intra = rematerialised(IntraBlock, config)(config, name=f"intra{index}")
                tokens = intra(tokens, history, valid)
        else:
            tokens = jnp.broadcast_to(history[:, :, None], tokens.shape)
        return tokens.swapaxes(1, 2).reshape(steps, channels, config.width)
