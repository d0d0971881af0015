"""The paper's main model: Table 13's settings on Table 4's corpus, under the oracle protocol.

    python -m experiments.train --config=configs/main.py

Variants: `:colab` fits a 16 GB GPU; `:cpu` is a reduced model that trains for an hour; `:smoke`
checks the pipeline in about two minutes on 2 cores.
"""

import dataclasses
from typing import TYPE_CHECKING

from configs.recipe import choose
from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.systems.corpus import CorpusSize

if TYPE_CHECKING:
    from ml_collections import ConfigDict


def full() -> TrainConfig:
    return TrainConfig(
        preset="paper",
        model=PaperConfig(),
        data=CorpusSize(),
        buckets=(4, 10, 40, 64, 80, 100),
        cpu_workers=2,
    )


def colab() -> TrainConfig:
    # Colab's T4 has no bfloat16 units, and cuDNN's fused attention needs a newer GPU too.
    return dataclasses.replace(full(), remat=True, accumulation=2, gpu_bfloat16=False)


def cpu() -> TrainConfig:
    """docs/experiments.md gives the reasons for what differs from the paper."""
    small = PaperConfig(width=32, ffn_width=32, summary_layers=1, patch_blocks=1)
    return dataclasses.replace(
        full(),
        model=dataclasses.replace(small, activation="relu", dropout=0.0, own_channel=5.0),
        data=CorpusSize(
            benchmark_held_out=6, flow_held_out=40, composite_train=500, composite_held_out=10
        ),
        buckets=(10, 100),
        channel_sample=4,
        batch_size=6,
        epochs=100,
        max_seconds=3600,
        validate_every=2500,
        optimizer="muon",
        learning_rate=7e-3,
        schedule="linear",
        warmup_steps=50,
        cpu_workers=1,
    )


def smoke() -> TrainConfig:
    return dataclasses.replace(
        full(),
        model=PaperConfig(width=16, ffn_width=32, heads=2, patch_blocks=1, intra_blocks=1),
        data=CorpusSize(
            systems=("tracking", "selkov", "hopf"),
            benchmark_train=32,
            benchmark_held_out=4,
            flow_systems=8,
            flow_train=24,
            flow_held_out=4,
            composite_train=1,
            composite_held_out=1,
            zero_shot_systems=4,
            zero_shot=8,
            max_founders=3,
        ),
        buckets=(24,),
        epochs=2,
        learning_rate=3e-3,
        checkpoint_every=50,
        log_every=10,
        cpu_workers=1,
    )


def get_config(variant: str = "") -> "ConfigDict":
    return choose({"": full, "colab": colab, "cpu": cpu, "smoke": smoke}, variant)
