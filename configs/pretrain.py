"""The streaming model, `v4`, from scratch. docs/model-card.md has the shipped weights' budget.

Variants: `:micro` is the small size, and `:smoke` checks the pipeline. `:onward` and
`:micro_onward` go on from the shipped weights, as `:gpu` and `:micro_gpu` do with large batches.
Give each such run a new seed.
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
        batch_size=192,
        window=200,
        shard_steps=6,
        shards_kept=24,
        steps=20_000,
        optimizer="muon",
        learning_rate=4e-3,
        final_learning_rate=2e-5,
        schedule="linear",
        warmup_steps=60,
        weight_decay=0.02,
        validate_every=2000,
        validation_batches=50,
        checkpoint_every=500,
        log_every=100,
    )


def micro() -> TrainConfig:
    return dataclasses.replace(v4(), model=MICRO)


def onward() -> TrainConfig:
    """It keeps the last weights, since a few streams swing the validation loss too much."""
    return dataclasses.replace(
        v4(),
        init_from="v4",
        seed=40,
        steps=6_000,
        learning_rate=8e-4,
        final_learning_rate=0.0,
        validate_every=0,
    )


def micro_onward() -> TrainConfig:
    return dataclasses.replace(onward(), model=MICRO, init_from="micro", learning_rate=1.5e-3)


def gpu() -> TrainConfig:
    """Simulating the streams sets the pace, so it wants many cores. Untried on a GPU."""
    return dataclasses.replace(
        onward(),
        seed=41,
        batch_size=768,
        shard_steps=4,
        steps=1_000_000,
        max_seconds=1200,
        learning_rate=1.2e-3,
        warmup_steps=100,
        validation_batches=1,
        checkpoint_every=2000,
        data_workers=12,
    )


def micro_gpu() -> TrainConfig:
    return dataclasses.replace(gpu(), model=MICRO, init_from="micro", seed=42)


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
    recipes = v4, micro, onward, micro_onward, gpu, micro_gpu, smoke
    return choose({"": v4} | {recipe.__name__: recipe for recipe in recipes}, variant)
