"""Tables 8 to 11. Variants: `:cpu` has three points of 8 minutes per sweep; `:smoke`."""

import dataclasses

from ml_collections import ConfigDict

from configs import main
from configs.recipe import choose
from experiments.studies.settings import Scaling
from filterfm_jax.research.training.config import TrainConfig
from filterfm_jax.store.settings import replaced
from filterfm_jax.systems.corpus import CorpusSize
from filterfm_jax.systems.long_flows import LongSize


def _on(config: TrainConfig, data: LongSize, batch_size: int, **changes: object) -> TrainConfig:
    return replaced(
        dataclasses.replace(
            config, preset="scaling", data=data, buckets=(6,), batch_size=batch_size
        ),
        changes,
    )


def full() -> Scaling:
    """The paper does not give these runs' batch size."""
    systems = (164, 328, 656, 1312, 2623, 5245, 10_490, 20_980)
    return Scaling(
        base=_on(main.full(), LongSize(), 64, epochs=10),
        zero_shot=CorpusSize(),
        diversity=tuple((count, 128 >> index) for index, count in enumerate(systems)),
        capacity=(*((width, 4, 0) for width in (96, 128, 192, 256, 336)), (336, 6, 1)),
        trajectories=(20_471, 40_845, 81_239, 160_304, 235_557, 301_873),
        seeds=3,
    )


def cpu() -> Scaling:
    data = LongSize(systems=96, per_system=16, trajectories=1536, steps=1000, held_out=96)
    length = {"max_seconds": 480, "epochs": 1000, "validate_every": 300}
    return Scaling(
        base=_on(main.cpu(), data, 4, channel_sample=0, **length),
        zero_shot=CorpusSize(zero_shot=914),
        diversity=((32, 48), (96, 16), (1536, 1)),
        capacity=((8, 4, 0), (16, 4, 0), (32, 4, 0)),
        trajectories=(96, 384, 1536),
    )


def smoke() -> Scaling:
    data = LongSize(systems=4, per_system=4, trajectories=16, steps=300, held_out=4, max_founders=3)
    return Scaling(
        base=_on(main.smoke(), data, 2, steps=20, validate_every=20),
        zero_shot=CorpusSize(zero_shot_systems=4, zero_shot=8, max_founders=3),
        diversity=(),
        capacity=(),
        trajectories=(4, 8, 16),
    )


def get_config(variant: str = "") -> ConfigDict:
    return choose({"": full, "cpu": cpu, "smoke": smoke}, variant)
