"""What a training run will cost, said before any data is made."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from experiments.timing.flops import matmul_flops, peak_flops
from filterfm_jax import paper
from filterfm_jax.paper.network import Params
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.research.training.task import Task
from filterfm_jax.systems import benchmarks, composites
from filterfm_jax.systems.corpus import CorpusSize
from filterfm_jax.systems.mixture import Mixture

_SHARE_OF_PEAK = 0.4  # What `experiments.runtime` asks of the paper's step.
_FLOW_STATES = 4
_LONG = 6 * 3600
_SUITED = (
    "No GPU was found. These suit a CPU: configs/finetune.py (5 minutes, from the shipped "
    "weights), configs/main.py:cpu (a reduced model, an hour) and any config's :smoke."
)


def _channels_per_step(config: TrainConfig) -> float:
    """On average, with the padding."""
    size = config.data
    if isinstance(size, Mixture):
        return config.batch_size * size.channels_per_row
    if config.channel_sample or not isinstance(size, CorpusSize):
        return config.batch_size * (config.channel_sample or min(config.buckets))
    per_system, flows, mixed = size.counts("train")
    sizes = [(benchmarks.get(name).model.num_states, 1.0 * per_system) for name in size.systems]
    sizes += [(dim, mixed / len(composites.DIMENSIONS)) for dim in composites.DIMENSIONS]
    dims, counts = zip(*sizes, (_FLOW_STATES, flows), strict=True)
    padded = [min((width for width in config.buckets if width >= x), default=x) for x in dims]
    return config.batch_size * float(np.average(padded, weights=counts))


def _seconds_of_arithmetic(config: TrainConfig, network: paper.PaperConfig, steps: int) -> float:
    channels = max(round(_channels_per_step(config) / config.batch_size), 1)
    readings, valid = jnp.ones((network.window, channels)), jnp.ones(channels, bool)

    def forward(params: Params) -> Array:
        return paper.apply(network, params, readings, valid, channels).posterior

    shapes = jax.eval_shape(lambda: paper.init_params(network, jax.random.key(0)))
    # The backward pass takes two products for each one of the forward pass.
    flops = 3 * matmul_flops(forward, shapes) * config.batch_size * steps
    devices = 1 if jax.default_backend() == "cpu" else jax.device_count()
    return flops / (_SHARE_OF_PEAK * devices * peak_flops(network.dtype))


def _spoken(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 1):.0f} seconds"


def forecast(config: TrainConfig, task: Task) -> str:
    """For the paper's model, from its arithmetic and this machine's rate, to a factor of two."""
    seconds, steps = float(config.max_seconds or np.inf), task.total_steps - config.first_step
    if isinstance(config.model, paper.PaperConfig):
        seconds = min(seconds, _seconds_of_arithmetic(config, config.model, steps))
    if seconds == np.inf:
        return f"This run has {steps:,} steps; the progress bar will show the time that they take."
    said = f"This run will train for about {_spoken(seconds)} in all, and compile for some minutes."
    return f"{said} {_SUITED}" if seconds > _LONG and jax.default_backend() == "cpu" else said
