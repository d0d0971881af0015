"""The streaming model, `v4`. docs/model-card.md has the budget of the shipped weights.

Variants: `:micro` is the small size, `:gpu` is wider and longer, and `:smoke` checks the pipeline.
To go on from the shipped weights, pass `--config.init_from=v4` and another `--config.seed`.
"""

import dataclasses

from ml_collections import ConfigDict

from configs.recipe import choose
from filterfm_jax.core.config import MICRO, CoreConfig
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.systems.everyday.streams import EverydaySize


def v4() -> TrainConfig:
    """Muon diverges at three times this rate."""
    return TrainConfig(
        preset="core",
        model=CoreConfig(),
        data=EverydaySize(),
        batch_size=96,
        window=200,
        shard_steps=48,
        shards_kept=16,
        steps=40_000,
        optimizer="muon",
        learning_rate=4e-3,
        final_learning_rate=2e-5,
        schedule="linear",
        warmup_steps=60,
        weight_decay=0.02,
        validate_every=2000,
        validation_batches=100,
        checkpoint_every=1000,
        log_every=100,
    )


def micro() -> TrainConfig:
    return dataclasses.replace(v4(), model=MICRO)


def gpu() -> TrainConfig:
    model = CoreConfig(encoder=(256, 128), hidden=128)
    return dataclasses.replace(v4(), model=model, steps=200_000, learning_rate=2e-3)


def smoke() -> TrainConfig:
    return dataclasses.replace(
        v4(),
        model=CoreConfig(encoder=(16,), hidden=16),
        data=EverydaySize(systems=("selkov", "hopf"), runs=32),
        batch_size=16,
        shard_steps=20,
        shards_kept=2,
        steps=200,
        validate_every=100,
        validation_batches=4,
        checkpoint_every=50,
        log_every=10,
    )


def get_config(variant: str = "") -> ConfigDict:
    return choose({"": v4, "v4": v4, "micro": micro, "gpu": gpu, "smoke": smoke}, variant)
