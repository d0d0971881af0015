"""The whole core as one pure step: the front end, the network and the output."""

from filterfm_jax.core import front_end, output
from filterfm_jax.core.config import CoreConfig
from filterfm_jax.core.front_end import Row
from filterfm_jax.core.network import Network
from filterfm_jax.core.output import Fields
from filterfm_jax.core.state import State
from filterfm_jax.interface.contract import Params


def step(
    config: CoreConfig, even: bool, params: Params, state: State, row: Row
) -> tuple[State, Fields]:
    """`even` promises that no row is dropped."""
    state, seen, notes = front_end.observe(config, state, row, even)
    network = Network(config.encoder, config.hidden)
    own, found = network.apply({"params": params}, state.network, seen)
    return output.finish(state._replace(network=own), found, seen, notes)  # type: ignore[arg-type]
