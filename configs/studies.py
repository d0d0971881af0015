"""What the experiments' recipes share: one comparison at each size."""

import dataclasses
from collections.abc import Callable

from ml_collections import ConfigDict

from configs import main
from configs.recipe import choose
from experiments.studies.settings import Learning, Study

EQUATIONS = ("ekf", "ukf", "enkf", "enkfi", "enkfs", "hubenkf", "sqrt_enkf", "particle")
PAPERS = ("paper_oracle", "paper_causal", "paper_fixed")
LEARNED = ("mestimator", "rstatenet", "protran", "kalmannet", "rnnyyf", "fmukf", "llmfilter")


def full() -> Study:
    return Study(paper=main.full(), methods=())


def cpu() -> Study:
    learning = Learning(
        systems=("tracking", "pendulum", "lorenz96", "vanderpol64"),
        learning_rates=(3e-4, 2e-3),
        batch_size=16,
        max_seconds=300,
        backbone="HuggingFaceTB/SmolLM2-135M-Instruct",
    )
    return Study(paper=main.cpu(), methods=(), tuning_trajectories=4, learning=learning)


def smoke() -> Study:
    return Study(
        paper=dataclasses.replace(main.smoke(), steps=40),
        methods=(),
        systems=("selkov", "hopf"),
        trajectories=4,
        tuning_trajectories=2,
        members=50,
        learning=Learning(systems=("selkov",), trajectories=32, steps=20, width_share=0.125),
        ratios=(1, 100),
    )


def variants(variant: str, changes: Callable[[str], dict]) -> ConfigDict:
    """`changes` gives an experiment's own settings for a variant."""
    sizes = {"": full, "cpu": cpu, "shipped": cpu, "smoke": smoke}
    recipes = {
        name: lambda name=name: dataclasses.replace(sizes[name](), **changes(name))
        for name in sizes
    }
    return choose(recipes, variant)
