"""The three kinds of statistics that normalise the network's inputs and outputs.

- oracle: the whole trajectory's, of the readings and of the true state, as in Section 4.1.
- fixed: a system's typical ones, known in advance, as from a simulator.
- running: those of the readings so far, which then stand for the state's too.

NumPy arrays stay NumPy's, so that large offsets are taken off in float64.
"""

from typing import NamedTuple

from jaxtyping import Float, PyTree

from filterfm_jax.interface.arrays import Numbers, namespace
from filterfm_jax.paper.config import PaperConfig

Columns = Float[Numbers, "*batch steps columns"]


class Scaling(NamedTuple):
    """A reversible normalisation of each column. With no deviation, all values are the mean."""

    mean: Float[Numbers, "*batch #steps columns"]
    std: Float[Numbers, "*batch #steps columns"]

    def apply(self, x: Numbers) -> PyTree:
        return (x - self.mean) / namespace(self).where(self.std > 0, self.std, 1)

    def undo(self, x: Numbers) -> PyTree:
        return x * self.std + self.mean


def running(readings: Columns, max_crest: float = 0.0) -> Scaling:
    """The mean and deviation of the finite readings up to each step.

    With `max_crest`, the deviation is raised until no reading so far is more than so many out.
    """
    xp = namespace(readings)
    present = xp.isfinite(readings)
    first = xp.take_along_axis(xp.where(present, readings, 0), present.argmax(-2)[..., None, :], -2)
    offsets = xp.where(present, readings - first, 0)
    count = xp.maximum(xp.cumsum(present, axis=-2), 1).astype(offsets.dtype)
    mean = xp.cumsum(offsets, axis=-2) / count
    variance = xp.cumsum(offsets**2, axis=-2) / count - mean**2
    if max_crest:
        above, below = (xp.maximum.accumulate(x, axis=x.ndim - 2) for x in (offsets, -offsets))
        variance = xp.maximum(variance, (xp.maximum(above - mean, below + mean) / max_crest) ** 2)
    varies = variance > 0  # At zero, the square root has no gradient.
    return Scaling(first + mean, varies * xp.sqrt(xp.where(varies, variance, 1)))


def whole_window(x: Columns) -> Scaling:
    """The oracle protocol's statistics: they see the future, and of the state, the truth."""
    return Scaling(*(part[..., -1:, :] for part in running(x)))


def scalings(config: PaperConfig, readings: Numbers, states: Numbers) -> tuple[Scaling, Scaling]:
    """Those of the inputs and of the outputs. Only the oracle looks at `states`."""
    if config.normalisation == "oracle":
        return whole_window(readings), whole_window(states)
    so_far = running(readings, config.max_crest)
    return so_far, so_far
