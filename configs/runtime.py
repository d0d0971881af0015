"""Speed, memory and Table 5. Variants: `:cpu`, which is the default, and `:smoke`.

The baselines, and the paper's model at full size, are timed untrained, which costs the same.
`:cpu` times the shipped `paper-oracle` in place of the full size.
"""

import dataclasses

from ml_collections import ConfigDict

from configs import main, pretrain, studies
from configs.recipe import choose
from experiments.studies.settings import TRAIN, Runtime

_PARTS = (
    "step",
    "frame",
    "core",
    "enkf",
    "compile",
    "scaling",
    "memory",
    "start",
    "jit",
    "peers",
    "pretrain",
    "main",
    "gpu-memory",
)
_METHODS = (
    "streaming",
    "trend",
    "autoregression",
    *(f"{name}_paper" for name in studies.EQUATIONS),
)


def full() -> Runtime:
    methods = (*_METHODS, "paper_oracle", *studies.LEARNED[:-1], "llmfilter_windows")
    study = dataclasses.replace(studies.full(), methods=methods, untrained=True, checkpoint=TRAIN)
    return Runtime(
        parts=(*_PARTS, "table5"),
        study=study,
        pretraining=pretrain.v4(),
        paper=main.full(),
        colab=main.colab(),
    )


def cpu() -> Runtime:
    """It leaves out LLMFilter, which needs an extra and a download."""
    methods, learning = full().study.methods[:-1], studies.cpu().learning
    study = dataclasses.replace(
        studies.cpu(),
        methods=methods,
        untrained=True,
        checkpoint="",
        trajectories=2,
        learning=dataclasses.replace(learning, trajectories=8),
    )
    return dataclasses.replace(full(), study=study)


def smoke() -> Runtime:
    methods = ("streaming", "ekf_paper", "enkf_paper", "mestimator")
    study = dataclasses.replace(studies.smoke(), methods=methods, untrained=True)
    return dataclasses.replace(full(), parts=("step", "table5"), study=study)


def get_config(variant: str = "") -> ConfigDict:
    return choose({"": full, "cpu": cpu, "smoke": smoke}, variant)
