"""The loss that the shipped weights train on: D.6's terms, on any kind of statistics."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from filterfm_jax.paper import losses, network
from filterfm_jax.paper.config import STATISTICS, PaperConfig
from filterfm_jax.paper.normalisation import running

LARGEST_TARGET = 10.0
"""Running statistics of the first few readings can put the state absurdly many deviations away."""
_FLOOR = 0.01  # An error under about 1% of a state's deviation is as good as none.


class Example(NamedTuple):
    """One trajectory, normalised unless its `kind`, a place in `STATISTICS`, is running.

    NaN is a missing reading or an unknown state. The rest is as in `network.apply`.
    """

    readings: Float[Array, "steps channels"]
    states: Float[Array, "steps states"]
    readings_valid: Bool[Array, "channels"]
    states_valid: Bool[Array, "states"]
    kind: Int[Array, ""]
    numbers: Int[Array, "places"] | None = None


def relative_loss(
    config: PaperConfig,
    params: network.Params,
    example: Example,
    prior_weight: float = 0.5,
    huber_weight: float = 1.0,
    huber_delta: float = 0.1,
) -> Float[Array, ""]:
    """The mean over states of the log of each one's loss, so that 1% counts the same on all."""
    readings, truth, unit = example.readings, example.states, jnp.ones(example.states.shape)
    if readings.shape == truth.shape:
        so_far = running(readings, config.max_crest)
        is_running = example.kind == STATISTICS.index("running")
        readings, truth = (jnp.where(is_running, so_far.apply(x), x) for x in (readings, truth))
        # A running deviation changes, so its steps are brought to one unit.
        unit = jnp.where(is_running, so_far.std / jnp.maximum(so_far.std[-1:], 1e-30), 1)
    valid, states = example.readings_valid, truth.shape[1]
    quantiles = network.apply(
        config, params, readings, valid, states, example.numbers, kind=example.kind
    )
    known = jnp.isfinite(truth) & (unit > 0)
    largest = jnp.where(example.kind == STATISTICS.index("running"), LARGEST_TARGET, jnp.inf)
    truth = jnp.where(known, truth, 0).clip(-largest, largest)
    terms = losses.terms(quantiles, truth, huber_delta)
    total = terms["posterior"] + huber_weight * terms["huber"]
    total += prior_weight * config.prior_to_posterior * terms["prior"]
    each = jnp.log(losses.masked_mean(total * unit, known, 0) + _FLOOR)
    return losses.masked_mean(each, example.states_valid & known.any(0))
