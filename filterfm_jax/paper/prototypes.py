"""Prototype-based variable interaction (Eqs. 4 and 5)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.paper.attention import AttentionBlock
from filterfm_jax.paper.layers import Layer, softmax

Channels = Float[Array, "*batch channels width"]
KEYS = "prototype_keys"


class PrototypeInteraction(Layer):
    """Channels write to a few shared slots, the slots confer, and channels read them back."""

    @nn.compact
    def __call__(self, x: Channels, valid: Bool[Array, "channels"]) -> Channels:
        config = self.config
        scale = config.width**-0.5
        keys = self.param(KEYS, nn.initializers.normal(1.0), (2, config.slots, config.width))
        normed = self.norm(x, "norm")
        # Projecting the few keys gives the same logits as projecting every channel's query.
        (kernel, bias), keys = self.weights("query"), keys.reshape(-1, config.width).astype(x.dtype)
        logits = normed.reshape(-1, config.width) @ (kernel @ keys.T) + (keys @ bias)[None]
        logits = logits.reshape(*x.shape[:-1], 2, config.slots)
        positive, negative = jnp.unstack(softmax(scale * logits), axis=-2)
        routing = positive - config.negative_weight * negative
        self.sow("intermediates", "routing", routing)
        share = (valid / jnp.maximum(valid.sum(), 1)).astype(x.dtype)
        weights, (kernel, bias) = (routing * share[:, None]).mT, self.weights("value")
        slots = (weights @ normed) @ kernel + weights.sum(-1, keepdims=True) * bias
        slots = AttentionBlock(config, causal=False, name="slots")(slots)

        logits = self.matches(normed, self.dense(slots, "read_key"), "read_query")
        found = softmax(scale * logits) @ self.dense(slots, "read_value")
        return self.feed_forward(self.gated_add(x, normed, found))
