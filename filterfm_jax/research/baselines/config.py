"""Which baseline to train, on what, and Table 2's settings for it."""

import dataclasses
from typing import NamedTuple

from filterfm_jax.interface.requirements import require, require_one_of


class Recipe(NamedTuple):
    window: int
    batch_size: int
    learning_rate: float
    epochs: int


TABLE_2 = {
    "mestimator": Recipe(40, 16, 1e-4, 50),
    "rstatenet": Recipe(40, 16, 1e-4, 50),
    "protran": Recipe(40, 16, 1e-4, 50),
    "kalmannet": Recipe(40, 1, 1e-4, 50),
    "rnnyyf": Recipe(200, 16, 4e-4, 50),
    "llmfilter": Recipe(40, 1, 1e-4, 10),
    "fmukf": Recipe(80, 16, 1e-4, 50),
}


def recipe(name: str, states: int) -> Recipe:
    if name == "fmukf":
        return TABLE_2[name]._replace(batch_size=128 if states <= 4 else 16 if states <= 72 else 4)
    return TABLE_2[name]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaselineConfig:
    """A baseline. The systems that it trains on are the run's `data.systems`.

    Attributes:
        width_share: Scales every hidden width; 1 is the paper's size.
        backbone: LLMFilter's frozen model: a name on huggingface.co, or a folder.
    """

    name: str
    width_share: float = 1.0
    backbone: str = ""

    def __post_init__(self) -> None:
        require_one_of(self, "name", tuple(TABLE_2))
        require(0 < self.width_share <= 8, "width_share", "from 0 to 8", self.width_share)
        require(self.name != "llmfilter" or bool(self.backbone), "backbone", "named", self.backbone)

    @property
    def window(self) -> int:
        return TABLE_2[self.name].window
