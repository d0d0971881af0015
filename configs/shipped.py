"""The recipe of the shipped `paper` and `paper-oracle`; docs/paper-model.md explains it.

Plain, it carries on from the shipped `paper`. `:samples` starts from scratch, `:whole` ends that
run on whole systems, and `:oracle` turns causal weights into the paper's protocol. `:gpu` trains
a wider network from scratch, and has only been tried on a CPU.
"""

import dataclasses

from ml_collections import ConfigDict

from configs.recipe import choose
from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.systems.mixture import Mixture

NETWORK = PaperConfig(
    width=64,
    ffn_width=128,
    heads=2,
    slots=4,
    summary_layers=1,
    patch_blocks=4,
    gate_bias=-1.0,
    activation="relu",
    dropout=0.0,
    normalisation="mixed",
    own_channel=3.0,
    sinusoids=True,
)
# Percent of the steps. The systems that were furthest from the paper's figures have the most.
_WEIGHTS = {
    "tracking": 3.0,
    "pendulum": 12.0,
    "selkov": 1.0,
    "oscillator": 1.0,
    "hopf": 1.0,
    "lorenz96": 5.0,
    "vl20": 5.0,
    "lorenz_uv40": 8.0,
    "vanderpol64": 11.0,
    "rossler96": 4.0,
    "duffing64": 3.5,
    "burgers64": 3.0,
    "fhn64": 3.5,
    "cubic100": 4.0,
}


def samples() -> TrainConfig:
    """From scratch, on at most 16 of a system's channels at a time."""
    return TrainConfig(
        preset="mixture",
        model=NETWORK,
        data=Mixture(
            systems=tuple(_WEIGHTS),
            weights=tuple(_WEIGHTS.values()),
            flow_weight=28.0,
            composite_weight=3.0,
            walk_weight=4.0,
            widths=(3, 4, 16),
            oracle_share=0.3,
            running_share=0.45,
            hidden_share=0.2,
        ),
        batch_size=1,
        steps=10_000_000,
        max_seconds=1560,
        optimizer="stacked_muon",
        learning_rate=4e-3,
        final_learning_rate=1.5e-3,
        schedule="linear",
        warmup_steps=100,
        weight_decay=0.02,
        clip_norm=3.0,
        prior_weight=0.5,
        huber_weight=1.0,
        huber_delta=0.1,
        validation_batches=100,
        log_every=100,
        cpu_bfloat16=True,
    )


def whole() -> TrainConfig:
    """On whole systems, or on 64 channels of those that have more."""
    first = samples()
    assert isinstance(first.data, Mixture)
    return dataclasses.replace(
        first,
        data=dataclasses.replace(first.data, widths=(3, 4, 64)),
        init_from="runs/shipped-samples/model",
        seed=1,
        max_seconds=660,
        learning_rate=first.final_learning_rate,
        final_learning_rate=0.0,
        warmup_steps=20,
    )


def onward() -> TrainConfig:
    """Give every further run a `seed` of its own, or it will see the same batches."""
    last = whole()
    assert isinstance(last.data, Mixture)
    return dataclasses.replace(
        last,
        data=dataclasses.replace(last.data, noisier_share=0.1),
        init_from="paper",
        seed=5,
        max_seconds=4 * 3600,
        learning_rate=1.5e-3,
        warmup_steps=200,
    )


def oracle() -> TrainConfig:
    last = whole()
    assert isinstance(last.data, Mixture)
    return dataclasses.replace(
        last,
        data=dataclasses.replace(last.data, oracle_share=1.0, running_share=0.0),
        init_from="paper",
        seed=6,
        max_seconds=360,
        learning_rate=5e-4,
    )


def gpu() -> TrainConfig:
    first = samples()
    assert isinstance(first.data, Mixture)
    data = dataclasses.replace(
        first.data,
        widths=(4, 10, 40, 72, 100),
        channels_per_row=1024,
        trajectories=4000,
        flow_systems=20_000,
    )
    network = dataclasses.replace(NETWORK, width=96, ffn_width=256, heads=3, slots=8)
    return dataclasses.replace(
        first,
        model=network,
        data=data,
        max_seconds=1000,
        learning_rate=3e-3,
        final_learning_rate=0.0,
        warmup_steps=200,
        validation_batches=20,
        checkpoint_every=2000,
        data_workers=3,
    )


def get_config(variant: str = "") -> ConfigDict:
    return choose(
        {"": onward, "samples": samples, "whole": whole, "oracle": oracle, "gpu": gpu}, variant
    )
