"""The sizes of a streaming model. The defaults are `v4`."""

import dataclasses
from collections.abc import Mapping

from filterfm_jax.core.predictors.autoregression import Autoregression
from filterfm_jax.core.predictors.cross_channel_regression import CrossChannelRegression
from filterfm_jax.core.predictors.learned_plant import LearnedPlant
from filterfm_jax.core.predictors.long_memory import LongMemory
from filterfm_jax.core.predictors.protocol import Predictor, from_entry
from filterfm_jax.core.predictors.stacking import Stacking
from filterfm_jax.core.predictors.trend_filters import TRENDS
from filterfm_jax.core.predictors.vector_autoregression import VectorAutoregression
from filterfm_jax.interface.requirements import require, require_at_least
from filterfm_jax.store import settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class CoreConfig:
    """The trend filters are always there.

    Attributes:
        predictors: The others. Those that regress on the row's own readings come last.
        pooled: Whether a channel's features include a summary of the other channels.
        tones: Whether the state has room to remove tones.
        encoder: The widths of the network's first layers.
        hidden: The width of its recurrent cell.
    """

    predictors: tuple[Predictor, ...] = (
        Autoregression(),
        LongMemory(),
        VectorAutoregression(),
        LearnedPlant(),
        CrossChannelRegression(),
        Stacking(),
    )
    pooled: bool = True
    tones: bool = True
    encoder: tuple[int, ...] = (112, 64)
    hidden: int = 64

    def __post_init__(self) -> None:
        require_at_least(self, 1, "hidden")
        require(min(self.encoder, default=0) > 0, "encoder", "a list of widths", self.encoder)
        late = [x.regressions > 0 for x in self.predictors]
        require(late == sorted(late), "predictors", "in order, regressions last", self.predictors)

    @property
    def estimates(self) -> int:
        return TRENDS + sum(x.predictions + x.regressions for x in self.predictors)

    @classmethod
    def from_dict(cls, values: Mapping) -> "CoreConfig":
        predictors = tuple(map(from_entry, values["predictors"]))
        return settings.from_dict(cls, {**values, "predictors": predictors})


MICRO = CoreConfig(
    predictors=(Autoregression(lags=8),), pooled=False, tones=False, encoder=(48,), hidden=40
)
