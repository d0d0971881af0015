"""Checks a model's settings by building its config, which loads JAX."""

import json

from filterfm_jax.store.description import Description
from filterfm_jax.store.settings import from_dict

LEARNED = (
    *("num_channels", "num_inputs", "num_states", "channel_names", "input_names", "state_names"),
    *("period", "adapter_width", "drift_span"),
)
"""The settings that adapting and fine-tuning add."""


def config_of(described: Description) -> object:
    """For an adapted or fine-tuned model, it is that of the pretrained weights within."""
    if described.preset == "paper":
        from filterfm_jax.paper.config import PaperConfig

        return from_dict(PaperConfig, json.loads(described.text))
    if described.is_legacy:
        from filterfm_jax.legacy.network.config import config_of as legacy_config

        return legacy_config(described)
    from filterfm_jax.core.config import CoreConfig

    return CoreConfig.from_dict({k: x for k, x in described.settings.items() if k not in LEARNED})


def checked(described: Description) -> Description:
    """With every setting spelled out, as it is when stored."""
    spelled = Description.of(config_of(described))
    if spelled.preset == described.preset:
        return spelled
    return Description(described.preset, json.dumps(described.settings | spelled.settings))
