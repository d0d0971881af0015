"""FilterFM as published, in Section 4 and Appendix D. docs/paper-model.md is its manual."""

from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.paper.inference import filter
from filterfm_jax.paper.network import Quantiles, apply, init_params

__all__ = ["PaperConfig", "Quantiles", "apply", "filter", "init_params"]
