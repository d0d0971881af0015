"""The prior-to-posterior update (Eqs. 8 and 9)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.paper.layers import Layer
from filterfm_jax.paper.retrieve import Retrieve, channel_at, neighbour, own_channel

States = Float[Array, "steps states width"]


class Reconstruction(Layer):
    """Returns the prior and posterior tokens. The direct variant has no prior of its own."""

    index: int = 0

    @nn.compact
    def __call__(
        self,
        past_query: States,
        query: States | None,
        memory: Float[Array, "steps channels width"],
        valid: Bool[Array, "channels"],
    ) -> tuple[States, States]:
        """`query` is the last block's posterior, which the prior must not see, or None."""
        config, states = self.config, past_query.shape[1]
        past_bias = bias = own_channel(config.own_channel, states, valid)
        if config.wrap_states:
            past_bias = bias = channel_at(config.own_channel, states, valid, 0)
        if config.neighbours and self.index:
            places = 2 * self.index - 2, 2 * self.index - 1
            past_bias, bias = (neighbour(config.own_channel, states, valid, x) for x in places)
        if not config.prior_to_posterior:
            query = past_query if query is None else query
            return past_query, Retrieve(config, name="evidence")(query, memory, valid, bias)
        shifted = jnp.concatenate([jnp.zeros_like(memory[:1]), memory[:-1]])
        prior = Retrieve(config, name="prior")(past_query, shifted, valid, past_bias)
        start = prior if query is None else query + (prior - past_query)
        evidence = Retrieve(config, name="evidence")(start, memory, valid, bias)
        both = jnp.concatenate([start, evidence, evidence - start], axis=-1)
        gate = jax.nn.sigmoid(self.mlp(both, "gate", bias=config.gate_bias))
        return prior, start + gate * self.mlp(both, "update")
