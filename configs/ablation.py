"""Figure 6 and Tables 7 and 12. Variants: `:cpu` trains each model for 8 minutes; `:smoke`."""

import dataclasses

from ml_collections import ConfigDict

from configs import main, studies
from configs.recipe import choose
from experiments.studies.settings import Ablation
from filterfm_jax.systems.corpus import CorpusSize

_SWITCHES = ("intra_embeddings", "intra_interaction", "cross_scale", "variable_interaction")


def full() -> Ablation:
    return Ablation(
        paper=main.full(),
        switches=(*_SWITCHES, "prior_to_posterior"),
        prior_weights=(0.05, 0.2, 0.5, 1.5, 1.8, 2.0),
        patch_lengths=(1, 5, 10, 40),
    )


def cpu() -> Ablation:
    base = main.cpu()
    assert isinstance(base.data, CorpusSize)
    data = dataclasses.replace(base.data, zero_shot=914)
    return Ablation(
        paper=dataclasses.replace(base, data=data, max_seconds=480),
        switches=(*full().switches, "own_channel", "channel_sample"),
        prior_weights=(0.2, 2.0),
        patch_lengths=(5, 40),
    )


def smoke() -> Ablation:
    paper = studies.smoke().paper
    return Ablation(
        paper=paper, switches=("cross_scale",), prior_weights=(), patch_lengths=(), trajectories=4
    )


def get_config(variant: str = "") -> ConfigDict:
    return choose({"": full, "cpu": cpu, "smoke": smoke}, variant)
