"""The paper's model as a `Model`: its `filter`, and the stage that carries its streams."""

import dataclasses

import numpy as np
import numpy.typing as npt
from jaxtyping import PyTree

from filterfm_jax.interface import pytrees
from filterfm_jax.interface.arrays import namespace
from filterfm_jax.interface.estimate import Estimate
from filterfm_jax.model.model import Model
from filterfm_jax.paper import inference, windows
from filterfm_jax.paper.config import PaperConfig
from filterfm_jax.paper.network import Params
from filterfm_jax.stages.protocol import Answer, Rows, Start, State


class PaperModel(Model):
    """Only `filter` takes statistics. The other methods run on running ones."""

    @property
    def config(self) -> PaperConfig:
        config = super().config
        assert isinstance(config, PaperConfig)
        return config

    def filter(  # type: ignore[override]
        self,
        y: npt.ArrayLike,
        *,
        state_mean: npt.ArrayLike | None = None,
        state_std: npt.ArrayLike | None = None,
        reading_mean: npt.ArrayLike | None = None,
        reading_std: npt.ArrayLike | None = None,
        **told: PyTree,
    ) -> Estimate:
        """See `filterfm_jax.paper.filter`. On running statistics it takes `bounds` and `health`."""
        given = {"state_mean": state_mean, "state_std": state_std}
        given |= {"reading_mean": reading_mean, "reading_std": reading_std}
        if not told:
            return inference.filter(self.config, self.params, y, **given)
        if any(x is not None for x in given.values()):
            raise ValueError(f"With statistics, the paper's model does not support {min(told)}.")
        return super().filter(y, **told)


_STATIC = [x.name for x in dataclasses.fields(Model) if x.name not in ("params", "physics")]
pytrees.register(PaperModel, ["params", "physics"], _STATIC)


@dataclasses.dataclass(frozen=True, eq=False)
class Window:
    """Keeps the rows of the window in hand, and evaluates all of it again at every call.

    Readings are kept as offsets from the first, which is in two float32 halves.
    """

    config: PaperConfig
    params: Params
    channels: int

    def init(self, start: Start) -> State:
        empty = np.full((len(start.period), self.config.window, self.channels), np.nan, np.float32)
        return {
            "position": np.zeros(len(empty), np.float32),
            "readings": empty,
            "origin": empty[:, :2],
        }

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        config, xp, steps = self.config, namespace(self.params, state, rows), rows.y.shape[1]
        inference.check_running(config)
        present = xp.isfinite(rows.y)
        y = xp.where(present, rows.y, np.nan)
        first = xp.take_along_axis(y, present.argmax(1)[:, None], 1)
        halves = xp.concatenate([first, first - first.astype(np.float32)], 1).astype(np.float32)
        origin = xp.where(xp.isnan(state["origin"][:, :1]), halves, state["origin"])

        # The kept rows, then the new ones, then empty ones.
        position = xp.asarray(state["position"])[:, None].astype(np.int32)
        slots = np.arange(2 * config.window + steps)[None]
        places = xp.where(slots < position, slots, slots - position + config.window)
        parts = state["readings"], y - origin[:, :1] - origin[:, 1:], np.nan * first
        joined = xp.concatenate(parts, 1)
        joined = xp.take_along_axis(joined, places.clip(max=config.window + steps)[..., None], 1)

        wanted, hop = position + np.arange(steps)[None], windows.hop(config)
        found = windows.estimate(config, self.params, joined, wanted, (steps + hop - 2) // hop + 1)
        levels = found.value, found.lower, found.upper
        value, lower, upper = (x + origin[:, 1:] + origin[:, :1] for x in levels)
        rest = found.rate, found.surprise, found.acceleration, found.noise, xp.zeros_like(y)
        last = windows.window_of(config, wanted[:, -1:])
        kept = windows.cut(config, joined, last, bridge_gaps=True)[:, 0]
        return state | {
            "position": (position + steps - last * hop)[:, 0].astype(np.float32),
            "readings": kept.astype(np.float32),
            "origin": origin,
        }, Answer(value, lower, upper, *rest)
