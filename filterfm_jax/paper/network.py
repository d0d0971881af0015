"""The paper's network, whole."""

import dataclasses
from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from filterfm_jax.paper.config import STATISTICS, PaperConfig
from filterfm_jax.paper.encoder import CHANNEL_FREQUENCIES, Encoder
from filterfm_jax.paper.heads import QuantileHead
from filterfm_jax.paper.layers import Layer, rematerialised
from filterfm_jax.paper.reconstruction import Reconstruction

Params = dict[str, PyTree]

_POSITION_FREQUENCIES = np.geomspace(0.08, 2.0, 8)


class Quantiles(NamedTuple):
    """The 0.1, 0.5 and 0.9 quantiles of the normalised state, before and after each reading."""

    prior: Float[Array, "3 steps states"]
    posterior: Float[Array, "3 steps states"]


class PaperNetwork(Layer):
    """Normalised readings of one trajectory to quantiles of its normalised state."""

    @nn.compact
    def __call__(
        self,
        readings: Float[Array, "steps channels"],
        valid: Bool[Array, "channels"],
        states: int,
        numbers: Int[Array, "places"] | None = None,
        kind: Int[Array, ""] | int = 0,
    ) -> Quantiles:
        config = self.config
        (steps, channels), length = readings.shape, config.patch_length
        for name, size, limit in (
            ("steps", steps, config.window),
            ("channels", channels, config.max_channels),
            ("states", states, config.max_states),
        ):
            if size > limit:
                raise ValueError(f"This model takes at most {limit} {name}, but was given {size}.")
        readings = jnp.pad(readings, ((0, -steps % length), (0, 0)))

        patches = self.table("patch", config.window // length)[: len(readings) // length]
        when = patches[:, None] + self.table("position", length, _POSITION_FREQUENCIES)
        sizes = channels, states
        read, asked = (slice(size) if numbers is None else numbers[:size] for size in sizes)
        context = when
        if config.normalisation == "mixed":
            context += self.table("statistics", len(STATISTICS))[kind][None, None]
        memory = Encoder(config, name="encoder")(readings, valid, context, read)

        identity = self.table("state", config.max_states, CHANNEL_FREQUENCIES)[asked]
        identity += self.table("query", 1)
        prior = (when.reshape(-1, 1, config.width) + identity).astype(config.dtype)
        posterior, reconstruction = prior, rematerialised(Reconstruction, config)
        for index in range(config.reconstruction_blocks):
            block = reconstruction(config, index, name=f"reconstruction{index}")
            prior, posterior = block(prior, posterior if index else None, memory, valid)
        return Quantiles(
            prior=QuantileHead(config, name="prior_head")(prior)[:, :steps],
            posterior=QuantileHead(config, name="posterior_head")(posterior)[:, :steps],
        )


def init_params(config: PaperConfig, key: PRNGKeyArray) -> Params:
    """Gives random weights for a network of that size, as `apply` takes them."""
    plain = dataclasses.replace(config, fused_attention=False)
    readings = jax.ShapeDtypeStruct((config.patch_length, 1), jnp.float32)
    # Running only the initialisers, one by one, is far quicker than compiling them all.
    variables = PaperNetwork(plain).lazy_init(key, readings, jax.ShapeDtypeStruct((1,), bool), 1)
    return dict(variables["params"])


def apply(
    config: PaperConfig,
    params: Params,
    readings: Float[ArrayLike, "steps channels"],
    valid: Bool[ArrayLike, "channels"],
    states: int,
    numbers: Int[Array, "places"] | None = None,
    rngs: dict[str, PRNGKeyArray] | None = None,
    kind: Int[Array, ""] | int = 0,
) -> Quantiles:
    """The network as a pure function of one normalised trajectory, of at most `window` steps.

    Args:
        config: The sizes and switches.
        params: The weights, as nested dictionaries.
        readings: Normalised readings. NaN is a missing one.
        valid: Which channels exist; the others are padding.
        states: How many states to estimate, the paper's N.
        numbers: Which of a system's channels and states these are, if they are only some.
        rngs: A "dropout" key turns dropout on.
        kind: The place in `STATISTICS` of what normalised the readings. Only "mixed" weights ask.
    """
    params, readings, valid = jax.tree.map(jnp.asarray, (params, readings, valid))
    found = PaperNetwork(config).apply(
        {"params": params}, readings, valid, states, numbers, kind, rngs=rngs
    )
    return cast(Quantiles, found)


def deepened(params: Params, blocks: int) -> Params:
    """Weights for so many reconstruction blocks, which answer as these do until they are trained.

    A new block copies the first. It adds nothing yet, and only the bias steers what it reads.
    """

    def without(part: Params, *names: str) -> Params:
        return part | {name: jax.tree.map(np.zeros_like, part[name]) for name in names}

    block = without(params["reconstruction0"], "update_out")
    block["evidence"] = without(block["evidence"], "query")
    block["prior"] = without(block["prior"], "query", "out", "ffn_out")
    return {f"reconstruction{index}": block for index in range(blocks)} | params


def converted(params: Params, kind: str) -> Params:
    """Weights for a config of that `normalisation`, which answer on it as these do."""
    if kind == "mixed":
        return {"statistics": np.zeros((len(STATISTICS), params["query"].shape[1]), "f")} | params
    if "statistics" not in params:
        return params
    plain = {name: x for name, x in params.items() if name != "statistics"}
    channel = params["encoder"]["channel"] + params["statistics"][STATISTICS.index(kind)][None]
    return plain | {"encoder": {**params["encoder"], "channel": channel}}
