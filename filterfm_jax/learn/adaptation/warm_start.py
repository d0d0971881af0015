"""A start for new streams, at which the predictors have already learned the user's system.

They rehearse on the smoothed record with its residuals' signs drawn afresh. On the readings
themselves they would learn the noise by heart, and double the error on the very same log.
"""

import numpy as np
from jaxtyping import Float

from filterfm_jax.interface.traits import Traits
from filterfm_jax.model.weights import Weights
from filterfm_jax.stages.protocol import Answer, Rows

_ROWS = 8192  # Twice what the long memory holds.
_SILENCE = 1000.0  # In periods.
_RESIDUAL = 0.8  # The smoothed record has kept a part of the noise.


def warm_start(
    base: Weights, runs: list[Rows], smoothed: list[Answer], rng: np.random.Generator
) -> Float[np.ndarray, "size"]:
    """The state of a stream after the latest rows and a long silence."""
    parts = []
    for rows, found in zip(runs, smoothed, strict=True):
        signs = rng.choice([-_RESIDUAL, _RESIDUAL], rows.y.shape)
        parts.append(rows._replace(y=found.value + signs * (rows.y - found.value)))
        silence = Rows._make(np.full_like(x[:1], np.nan) for x in rows)
        parts.append(silence._replace(dt=np.full(1, _SILENCE)))
    joined = Rows._make(np.concatenate(x) for x in zip(*parts, strict=True))
    rows = Rows._make(x[None, -_ROWS:] for x in joined)
    return base.core.stage(Traits.plain(rows.y.shape[2]), rows.inputs.shape[2]).rehearsed(rows)
