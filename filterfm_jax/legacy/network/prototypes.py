"""Prototype-based variable interaction (Eqs. 4 and 5), and its regulariser (D.6)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.interface.contract import Params
from filterfm_jax.legacy.network.attention import AttentionBlock
from filterfm_jax.legacy.network.layers import Layer, softmax

Channels = Float[Array, "*batch channels width"]
_KEYS = "prototype_keys"


class PrototypeInteraction(Layer):
    """Channels write to a few shared slots, the slots confer, and channels read them back."""

    @nn.compact
    def __call__(self, x: Channels, valid: Bool[Array, "*#batch channels"]) -> Channels:
        config = self.config
        scale = config.width**-0.5
        keys = self.param(_KEYS, nn.initializers.normal(1.0), (2, config.slots, config.width))
        normed = self.norm(x, "norm")
        logits = jnp.einsum("...d,scd->...sc", self.dense(normed, "query"), keys.astype(x.dtype))
        positive, negative = jnp.unstack(softmax(scale * logits), axis=-2)
        routing = positive - config.negative_weight * negative
        share = (valid / jnp.maximum(valid.sum(-1, keepdims=True), 1)).astype(x.dtype)
        slots = jnp.einsum(
            "...mc,...md->...cd", routing * share[..., None], self.dense(normed, "value")
        )
        slots = AttentionBlock(config, name="slots")(slots)

        logits = jnp.einsum(
            "...md,...cd->...mc", self.dense(normed, "read_query"), self.dense(slots, "read_key")
        )
        found = softmax(scale * logits) @ self.dense(slots, "read_value")
        return self.feed_forward(self.gated_add(x, normed, found))


def orthogonality_penalty(params: Params) -> Float[Array, ""]:
    """The mean over blocks of how far the prototype keys are from being mutually orthogonal."""

    def penalty(keys: Float[Array, "2 slots width"]) -> Array:
        unit = keys / jnp.linalg.norm(keys, axis=-1, keepdims=True)
        within = unit @ unit.mT - jnp.eye(keys.shape[1])
        return jnp.mean((unit[0] @ unit[1].T) ** 2) + jnp.mean(within**2)

    blocks = [leaf for path, leaf in jax.tree.leaves_with_path(params) if path[-1].key == _KEYS]
    return jnp.mean(jnp.stack([penalty(keys) for keys in blocks])) if blocks else jnp.zeros(())
