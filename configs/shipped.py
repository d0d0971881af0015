"""The recipe of the shipped `paper` and `paper-oracle`; docs/paper-training.md explains it.

Plain, it carries on from the shipped `paper`. The stages from scratch are the variants from
`:samples` to `:final`, in the order of this file, and `:oracle` turns causal weights into the
paper's protocol. `:gpu` trains a wider network from scratch, and has only been tried on a CPU.
"""

import dataclasses
from collections.abc import Mapping

from ml_collections import ConfigDict

from configs.recipe import choose
from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.store.settings import replaced
from filterfm_jax.systems.mixture import Mixture

NETWORK = PaperConfig(
    width=64,
    ffn_width=128,
    heads=2,
    slots=4,
    summary_layers=1,
    patch_blocks=4,
    reconstruction_blocks=3,
    gate_bias=-1.0,
    activation="relu",
    dropout=0.0,
    normalisation="mixed",
    own_channel=3.0,
    neighbours=True,
    max_crest=4.0,
    sinusoids=True,
)
_UNLIMITED = 10_000_000  # Steps, in a run that its time ends.
# Percent of the steps, in the early and the late stages. Those with most to gain have the most.
_WEIGHTS = {
    "tracking": (3.0, 3.0),
    "pendulum": (12.0, 6.0),
    "selkov": (1.0, 1.5),
    "oscillator": (1.0, 1.5),
    "hopf": (1.0, 1.5),
    "lorenz96": (5.0, 9.0),
    "vl20": (5.0, 7.0),
    "lorenz_uv40": (8.0, 7.0),
    "vanderpol64": (11.0, 7.0),
    "rossler96": (4.0, 6.0),
    "duffing64": (3.5, 5.0),
    "burgers64": (3.0, 6.0),
    "fhn64": (3.5, 5.0),
    "cubic100": (4.0, 5.0),
}


def _after(last: TrainConfig, data: Mapping[str, object], **changes: object) -> TrainConfig:
    return replaced(last, {"data": replaced(last.data, data), **changes})


def samples() -> TrainConfig:
    """From scratch, on at most 16 of a system's channels at a time."""
    return TrainConfig(
        preset="mixture",
        model=dataclasses.replace(
            NETWORK, reconstruction_blocks=1, neighbours=False, max_crest=0.0
        ),
        data=Mixture(
            systems=tuple(_WEIGHTS),
            weights=tuple(early for early, _ in _WEIGHTS.values()),
            flow_weight=28.0,
            composite_weight=3.0,
            walk_weight=4.0,
            widths=(3, 4, 16),
            oracle_share=0.3,
            running_share=0.45,
            hidden_share=0.2,
        ),
        batch_size=1,
        steps=_UNLIMITED,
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
    return _after(
        first,
        {"widths": (3, 4, 64)},
        init_from="runs/shipped-samples/model",
        seed=1,
        max_seconds=660,
        learning_rate=first.final_learning_rate,
        final_learning_rate=0.0,
        warmup_steps=20,
    )


def longer() -> TrainConfig:
    """As `whole`, with some noisier trajectories."""
    return _after(
        whole(),
        {"noisier_share": 0.1},
        init_from="runs/shipped-whole/model",
        seed=5,
        max_seconds=4680,
        learning_rate=1.5e-3,
        warmup_steps=200,
    )


def neighbours() -> TrainConfig:
    """Adds the blocks that read other channels, and trains on 32 channels at a time."""
    shares = {"flow_weight": 21.0, "composite_weight": 5.0, "walk_weight": 3.5}
    weights = tuple(late for _, late in _WEIGHTS.values())
    return _after(
        longer(),
        {"widths": (3, 4, 32), "weights": weights, "shuffled_share": 0.08, **shares},
        model=dataclasses.replace(NETWORK, max_crest=0.0),
        init_from="runs/shipped-longer/model",
        seed=8,
        batch_size=2,
        cpu_workers=2,
        cpu_bfloat16=False,
        max_seconds=0,
        steps=3500,
        optimizer="soap",
        learning_rate=1e-3,
        final_learning_rate=6e-4,
        warmup_steps=100,
        validation_batches=24,
    )


def crest() -> TrainConfig:
    """Limits the crest factor, and has more walks and level shifts."""
    return _after(
        neighbours(),
        {"walk_weight": 6.0},
        model=NETWORK,
        init_from="runs/shipped-neighbours/model",
        seed=12,
        steps=2000,
        learning_rate=6e-4,
        final_learning_rate=2.5e-4,
        warmup_steps=40,
    )


def _widened(last: TrainConfig, init_from: str, seed: int) -> TrainConfig:
    """Lets the learning rate fall to zero, on whole systems or on 72 channels of larger ones."""
    return _after(
        last,
        {"widths": (4, 40, 72)},
        init_from=init_from,
        seed=seed,
        batch_size=1,
        cpu_workers=1,
        steps=_UNLIMITED,
        max_seconds=1080,
        learning_rate=last.final_learning_rate,
        final_learning_rate=0.0,
    )


def wide() -> TrainConfig:
    return _widened(crest(), init_from="runs/shipped-crest/model", seed=9)


def everyday() -> TrainConfig:
    """Adds everyday signals and longer gaps, and trains on 32 channels at a time again."""
    shares = {"oracle_share": 0.2, "running_share": 0.55, "noisier_share": 0.12}
    return _after(
        crest(),
        {"walk_weight": 3.0, "everyday_weight": 14.0, "gap_length": 40, **shares},
        init_from="runs/shipped-wide/model",
        seed=13,
        steps=6400,
        learning_rate=7e-4,
        final_learning_rate=2e-4,
        warmup_steps=100,
        prior_weight=0.25,
    )


def wide_again() -> TrainConfig:
    return _widened(everyday(), init_from="runs/shipped-everyday/model", seed=14)


def cycles() -> TrainConfig:
    """Adds fast cycles in noise, which the everyday signals teach a model to take for clean."""
    return _after(
        everyday(),
        {"cycle_weight": 6.0, "noisier_share": 0.15},
        init_from="runs/shipped-wide_again/model",
        seed=16,
        steps=7800,
        learning_rate=6e-4,
        final_learning_rate=1.5e-4,
    )


def wide_cycles() -> TrainConfig:
    return _widened(cycles(), init_from="runs/shipped-cycles/model", seed=17)


def rough() -> TrainConfig:
    """Adds rough cycles in little noise, whose detail the smooth ones teach a model to remove."""
    return _after(
        cycles(),
        {"everyday_weight": 12.0, "cycle_weight": 5.0, "rough_cycle_weight": 5.0},
        init_from="runs/shipped-wide_cycles/model",
        seed=19,
        steps=5400,
        learning_rate=5e-4,
        final_learning_rate=1.2e-4,
    )


def final() -> TrainConfig:
    widened = _widened(rough(), init_from="runs/shipped-rough/model", seed=20)
    return dataclasses.replace(widened, max_seconds=2100)


def oracle() -> TrainConfig:
    return _after(final(), {"oracle_share": 1.0, "running_share": 0.0}, init_from="paper", seed=21)


def onward() -> TrainConfig:
    """Give every further run a `seed` of its own, or it will see the same batches."""
    return _after(final(), {}, init_from="paper", seed=22, max_seconds=4 * 3600, learning_rate=5e-4)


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
    stages = samples, whole, longer, neighbours, crest, wide, everyday, wide_again, cycles
    named = *stages, wide_cycles, rough, final, oracle, gpu
    return choose({"": onward, **{recipe.__name__: recipe for recipe in named}}, variant)
