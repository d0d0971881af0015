"""Fine-tunes the shipped `paper` on one system, whose states need not all be read.

    python -m experiments.train --config=configs/finetune.py --config.data.arrays=runs.npz
    python -m experiments.train --config=configs/finetune.py \\
        --config.data.systems="('configs.finetune:two_masses',)"

The result keeps the system's statistics, so its `filter` needs only readings. `:scratch` is the
same run from random weights.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from configs import shipped
from configs.recipe import choose
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.systems.mixture import Mixture
from filterfm_jax.systems.system import System


def _masses(x: Array) -> Array:
    first, first_speed, second, second_speed = x
    stretch = second - first
    pull = stretch + stretch**3
    drags = 0.05 * first_speed, 0.05 * second_speed
    return jnp.stack([first_speed, pull - first - drags[0], second_speed, -pull - drags[1]])


def two_masses() -> System:
    """An example that pretraining lacks: a stiffening spring, and a sensor on the first mass."""
    return System(
        name="two_masses",
        field=_masses,
        dt=0.1,
        process_var=1e-4,
        noise_var=0.01,
        initial_mean=np.zeros(4),
        initial_std=0.7,
        observe=lambda x: x[:1],
    )


def _chain(x: Array) -> Array:
    angles, rates = jnp.split(x, 2)
    twist = jnp.roll(angles, 1) + jnp.roll(angles, -1) - 2 * angles
    return jnp.concatenate([rates, 0.5 * twist - jnp.sin(angles) - 0.02 * rates])


def pendulum_ring() -> System:
    """A larger example: eight pendulums joined by springs. Only their angles are read."""
    return System(
        name="pendulum_ring",
        field=_chain,
        dt=0.1,
        process_var=1e-4,
        noise_var=0.04,
        initial_mean=np.zeros(16),
        initial_std=1.0,
        observe=lambda x: x[:8],
    )


def _flame(x: Array) -> Array:
    def curvature(u: Array) -> Array:
        return jnp.roll(u, 1) - 2 * u + jnp.roll(u, -1)

    u = x.reshape(4, 8).T.ravel()  # The points that are read come first in the state.
    left, right = jnp.roll(u, 1), jnp.roll(u, -1)
    advection = (left + u + right) * (right - left) / 6
    return -(advection + curvature(u + curvature(u))).reshape(8, 4).T.ravel()


def flame_front() -> System:
    """A chaotic example: Kuramoto and Sivashinsky's equation on 32 points, of which 8 are read."""
    return System(
        name="flame_front",
        field=_flame,
        dt=0.2,
        process_var=1e-4,
        noise_var=0.09,
        initial_mean=np.zeros(32),
        initial_std=1.0,
        observe=lambda x: x[:8],
    )


def pretrained() -> TrainConfig:
    return dataclasses.replace(
        shipped.samples(),
        model=dataclasses.replace(shipped.NETWORK, wrap_states=True),
        data=Mixture(trajectories=200, held_out=32, channels_per_row=16),
        init_from="paper",
        max_seconds=300,
        cpu_bfloat16=False,
        optimizer="soap",
        learning_rate=4e-3,
        final_learning_rate=0.0,
        warmup_steps=20,
        validate_every=200,
        validation_batches=12,
        log_every=50,
    )


def scratch() -> TrainConfig:
    return dataclasses.replace(pretrained(), init_from="")


def get_config(variant: str = "") -> ConfigDict:
    return choose({"": pretrained, "scratch": scratch}, variant)
