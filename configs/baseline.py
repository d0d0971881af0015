"""One learned baseline with Table 2's settings, on the pendulum by default.

    python -m experiments.train --config=configs/baseline.py:protran

The variant is the baseline's name. `:smoke` is a short run of MEstimator.
"""

import functools

from ml_collections import ConfigDict

from configs import studies
from configs.recipe import choose
from experiments.studies.learned import training_config


def get_config(variant: str = "") -> ConfigDict:
    recipes = {
        name: functools.partial(training_config, name, ("pendulum",), studies.full().learning)
        for name in studies.LEARNED
    }
    smoke = functools.partial(training_config, "mestimator", ("selkov",), studies.smoke().learning)
    return choose({**recipes, "smoke": smoke}, variant)
