"""The terms of the paper's objective (D.6)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.paper.heads import LEVELS
from filterfm_jax.paper.network import Params, Quantiles
from filterfm_jax.paper.prototypes import KEYS


def pinball(quantiles: Float[Array, "3 *shape"], truth: Float[Array, "*shape"]) -> Array:
    """Eq. 24, averaged over the three levels."""
    error, levels = truth[None] - quantiles, jnp.array(LEVELS).reshape(3, *[1] * truth.ndim)
    return jnp.maximum(levels * error, (levels - 1) * error).mean(0)


def smooth_l1(error: Array, delta: float) -> Array:
    """The Huber loss with a slope of one in its tails."""
    size = jnp.abs(error)
    return jnp.where(size < delta, error**2 / (2 * delta), size - delta / 2)


def masked_mean(
    x: Array, mask: Bool[Array, "..."], axis: int | tuple[int, ...] | None = None
) -> Array:
    mask = jnp.broadcast_to(mask, x.shape)
    return jnp.where(mask, x, 0).sum(axis) / jnp.maximum(mask.sum(axis), 1)


def terms(
    quantiles: Quantiles, truth: Float[Array, "steps states"], huber_delta: float
) -> dict[str, Float[Array, "steps states"]]:
    """The three terms that depend on the data, for every step and state."""
    return {
        "posterior": pinball(quantiles.posterior, truth),
        "prior": pinball(quantiles.prior, truth),
        "huber": smooth_l1(truth - quantiles.posterior[1], huber_delta),
    }


def orthogonality_penalty(params: Params) -> Float[Array, ""]:
    """The mean over blocks of how far the prototype keys are from being mutually orthogonal."""

    def penalty(keys: Float[Array, "2 slots width"]) -> Array:
        unit = keys / jnp.linalg.norm(keys, axis=-1, keepdims=True)
        within = unit @ unit.mT - jnp.eye(keys.shape[1])[None]
        return jnp.mean((unit[0] @ unit[1].T) ** 2) + jnp.mean(within**2)

    blocks = [leaf for path, leaf in jax.tree.leaves_with_path(params) if path[-1].key == KEYS]
    return jnp.mean(jnp.stack([penalty(keys) for keys in blocks])) if blocks else jnp.zeros(())
