"""Each kind of model behind one protocol."""

from filterfm_jax.model.engines.paper import PaperEngine
from filterfm_jax.model.engines.protocol import Engine
from filterfm_jax.model.engines.streaming import StreamingEngine
from filterfm_jax.model.engines.tuned import TunedEngine
from filterfm_jax.network.config import ModelConfig, PaperConfig, StreamingConfig, TunedConfig


def engine_for(config: ModelConfig, channels: int, inputs: int = 0) -> Engine:
    takes_inputs = type(config) is StreamingConfig and config.front_end.inputs
    if inputs and not takes_inputs:
        raise ValueError('This model takes no inputs. The shipped weights "v2" do.')
    if isinstance(config, PaperConfig):
        return PaperEngine(config, channels)
    if isinstance(config, TunedConfig):
        return TunedEngine(config, channels)
    return StreamingEngine(config, channels, inputs)
