"""Builds a baseline by name."""

from filterfm_jax.research.baselines import kalmannet
from filterfm_jax.research.baselines.base import Baseline, Setting
from filterfm_jax.research.baselines.fmukf import FMUKF
from filterfm_jax.research.baselines.llama import Llama
from filterfm_jax.research.baselines.llmfilter import LLMFilter
from filterfm_jax.research.baselines.mestimator import MEstimator
from filterfm_jax.research.baselines.protran import ProTran
from filterfm_jax.research.baselines.rnnyyf import RNNYYF
from filterfm_jax.research.baselines.rstatenet import RStateNet

_PLAIN: dict[str, type[Baseline]] = {
    "mestimator": MEstimator,
    "rstatenet": RStateNet,
    "protran": ProTran,
    "kalmannet": kalmannet.KalmanNet,
    "rnnyyf": RNNYYF,
    "fmukf": FMUKF,
}


def build(setting: Setting) -> Baseline:
    name = setting.config.name
    if name == "kalmannet" and kalmannet.too_wide(setting.system.model):
        raise ValueError(f"KalmanNet takes at most {kalmannet.MAX_STATES} states or channels.")
    if name == "llmfilter":
        return LLMFilter(setting, Llama.find(setting.config.backbone))
    return _PLAIN[name](setting)
