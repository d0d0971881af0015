"""Each kind of model behind one protocol."""

from filterfm_jax.model.engines.paper import PaperEngine
from filterfm_jax.model.engines.protocol import Engine
from filterfm_jax.model.engines.streaming import StreamingEngine
from filterfm_jax.model.engines.tuned import TunedEngine
from filterfm_jax.network.config import ModelConfig, PaperConfig, TunedConfig


def engine_for(config: ModelConfig, channels: int) -> Engine:
    if isinstance(config, PaperConfig):
        return PaperEngine(config, channels)
    if isinstance(config, TunedConfig):
        return TunedEngine(config, channels)
    return StreamingEngine(config, channels)
