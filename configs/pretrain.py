"""The shipped weights, in two steps: the first network, and then the post-filter above it.

    python -m experiments.train --config=configs/pretrain.py
    python -m experiments.train --config=configs/pretrain.py:v3 --config.init_from=FOLDER

The first step alone, also `:v2`, makes `v2`, which `:v3` builds on by default. `:gpu` is a wider
first network; `:smoke` checks the pipeline in about two minutes on 2 cores.
"""

import dataclasses

from ml_collections import ConfigDict

from configs.recipe import choose
from filterfm_jax.network.config import StreamingConfig
from filterfm_jax.network.streaming.finishing import Finishing
from filterfm_jax.postfilter.network import Postfilter
from filterfm_jax.predictors.autoregression import Autoregression
from filterfm_jax.predictors.centring import Centring
from filterfm_jax.predictors.config import FrontEndConfig
from filterfm_jax.predictors.cross_channel_regression import CrossChannelRegression
from filterfm_jax.predictors.inputs import InputConditioning
from filterfm_jax.predictors.joint_kalman import JointKalman
from filterfm_jax.predictors.jumps import JumpHistory
from filterfm_jax.predictors.lagged_regression import LaggedRegression
from filterfm_jax.predictors.learned_dynamics import LearnedDynamics
from filterfm_jax.predictors.learned_plant import LearnedPlant
from filterfm_jax.predictors.long_memory import LongMemory
from filterfm_jax.predictors.stacking import Stacking
from filterfm_jax.predictors.trend_filters import TrendFilters
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.settings import replaced
from filterfm_jax.systems.streams import PoolSize

# channels, steps, series per shard, share of the windows, known inputs
SHARDS = (
    (1, 4096, 24, 0.11, 0),
    (3, 192, 200, 0.22, 0),
    (3, 2048, 16, 0.12, 0),
    (64, 192, 14, 0.23, 0),
    (1, 1536, 48, 0.08, 1),
    (4, 192, 96, 0.10, 0),
    (12, 1024, 8, 0.06, 0),
    (2, 1024, 32, 0.05, 2),
    (48, 640, 4, 0.06, 0),
)


def first_network() -> TrainConfig:
    kalman = JointKalman(forcing=0.04, roughness=0.024, relevance=(0.7, 0.95), caution=20.0)
    front_end = FrontEndConfig(
        centring=Centring(patience=6),
        jumps=JumpHistory(),
        inputs=InputConditioning(),
        most_skipped=12,
        predictors=(
            TrendFilters(),
            Autoregression(free_running=True),
            LongMemory(),
            LaggedRegression(),
            LearnedPlant(),
            LearnedDynamics(kalman=kalman, every_patch=True),
            CrossChannelRegression(reach=(2.0, 6.0), lagged_from=17, phase=12),
            Stacking(),
        ),
    )
    parts = {"revision": 2, "front_end": front_end, "finishing": Finishing()}
    layers = {"cross_scale": False, "pool_width": 32, "ffn_width": 192}
    return TrainConfig(
        preset="streaming",
        model=replaced(StreamingConfig(), {**layers, **parts}),
        data=PoolSize(flow_systems=2400, flow_steps=8192),
        buckets=SHARDS,
        shards_kept=2 * len(SHARDS),
        batch_size=8,
        steps=136_292,
        restarts=(11_700, 28_100, 29_500, 59_058, 89_669, 90_585, 116_404),
        optimizer="muon",
        learning_rate=2.5e-3,
        final_learning_rate=2e-5,
        schedule="linear",
        warmup_steps=50,
        weight_decay=0.02,
        prior_weight=0.3,
        validate_every=4000,
        validation_batches=30,
        checkpoint_every=500,
        log_every=100,
    )


# channels, steps, series per shard, shards
LOGS = (
    (1, 240, 512, 36),
    (1, 960, 512, 84),
    (1, 3072, 512, 36),
    (1, 9216, 128, 12),
    (3, 192, 170, 12),
    (3, 1536, 170, 18),
    (12, 960, 42, 4),
    (64, 192, 8, 12),
)


def _first_model() -> StreamingConfig:
    model = first_network().model
    assert isinstance(model, StreamingConfig)
    return model


def postfilter() -> TrainConfig:
    return TrainConfig(
        preset="postfilter",
        model=dataclasses.replace(_first_model(), postfilter=Postfilter()),
        data=PoolSize(benchmark_trajectories=100, flow_systems=600, flow_steps=4096),
        init_from="v2",
        buckets=LOGS,
        batch_size=96,
        steps=18_000,
        optimizer="muon",
        learning_rate=3e-3,
        final_learning_rate=2e-5,
        schedule="linear",
        warmup_steps=100,
        weight_decay=0.05,
        validate_every=3000,
        validation_batches=60,
        checkpoint_every=2000,
        log_every=500,
    )


def gpu() -> TrainConfig:
    model = dataclasses.replace(_first_model(), width=192, ffn_width=512, pool_width=64)
    longer = dataclasses.replace(first_network(), steps=100_000, restarts=(), learning_rate=2e-3)
    return dataclasses.replace(longer, model=model, batch_size=16)


def smoke() -> TrainConfig:
    return dataclasses.replace(
        first_network(),
        model=dataclasses.replace(_first_model(), width=16, ffn_width=32),
        data=PoolSize(
            systems=("selkov", "hopf"),
            benchmark_trajectories=32,
            flow_systems=12,
            flow_steps=400,
            max_founders=3,
        ),
        buckets=((2, 192, 8, 1.0, 1),),
        shards_kept=2,
        shard_steps=20,
        steps=200,
        restarts=(),
        batch_size=2,
        validate_every=100,
        validation_batches=4,
        checkpoint_every=50,
        log_every=10,
    )


def get_config(variant: str = "") -> ConfigDict:
    return choose(
        {"": first_network, "v2": first_network, "v3": postfilter, "gpu": gpu, "smoke": smoke},
        variant,
    )
