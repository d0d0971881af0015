"""The front end of a model: its conditioning, and its list of predictors."""

import dataclasses
from collections.abc import Mapping

from filterfm_jax.interface.requirements import require
from filterfm_jax.legacy.predictors.autoregression import Autoregression
from filterfm_jax.legacy.predictors.bank import Scoring
from filterfm_jax.legacy.predictors.catalogue import from_entry
from filterfm_jax.legacy.predictors.centring import Centring
from filterfm_jax.legacy.predictors.cross_channel_regression import CrossChannelRegression
from filterfm_jax.legacy.predictors.inputs import InputConditioning
from filterfm_jax.legacy.predictors.jumps import JumpHistory
from filterfm_jax.legacy.predictors.learned_dynamics import LearnedDynamics
from filterfm_jax.legacy.predictors.moments import RunningMoments
from filterfm_jax.legacy.predictors.nearest_neighbours import NearestNeighbours
from filterfm_jax.legacy.predictors.outlier_gate import OutlierGate
from filterfm_jax.legacy.predictors.protocol import Predictor
from filterfm_jax.legacy.predictors.trend_filters import TrendFilters
from filterfm_jax.store import settings
from filterfm_jax.store.settings import added


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrontEndConfig:
    """The network's inputs follow the order of `predictors`.

    Without `inputs` it takes no known inputs. `most_skipped` is how many dropped rows in a row the
    predictors that count rows run on through.
    """

    centring: Centring = Centring()
    gate: OutlierGate = OutlierGate()
    moments: RunningMoments = RunningMoments()
    scoring: Scoring = Scoring()
    jumps: JumpHistory | None = added(None)
    inputs: InputConditioning | None = added(None)
    most_skipped: int = added(0)
    predictors: tuple[Predictor, ...] = (
        TrendFilters(),
        Autoregression(),
        NearestNeighbours(),
        LearnedDynamics(),
        CrossChannelRegression(),
    )

    def __post_init__(self) -> None:
        # Only they say how doubt grows through a gap, which the outlier gate needs.
        trends = any(isinstance(predictor, TrendFilters) for predictor in self.predictors)
        require(trends, "predictors", "a list that includes TrendFilters", self.predictors)

    @classmethod
    def from_dict(cls, values: Mapping) -> "FrontEndConfig":
        predictors = tuple(map(from_entry, values["predictors"]))
        return settings.from_dict(cls, {**values, "predictors": predictors})
