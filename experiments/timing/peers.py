"""This project's EKF and EnKF against cuthbert's, on the same model."""

from collections.abc import Callable, Iterator
from functools import partial

import cuthbert
import jax
import jax.numpy as jnp
import numpy as np
from cuthbert.ensemble_kalman import ensemble_kalman_filter
from cuthbert.gaussian import moments
from jaxtyping import PyTree

import filterfm_jax as ffm
from experiments.timing.stopwatch import Row, seconds


def _means(peer: cuthbert.Filter) -> Callable[[np.ndarray], jax.Array]:
    """cuthbert's prior is on the step before the first reading, so that one does not move."""

    def run(y: jax.Array) -> jax.Array:
        start, key = jax.random.split(jax.random.key(0))
        inputs = y, jnp.arange(len(y)) > 0
        return cuthbert.filter(peer, inputs, peer.init_prepare(key=start), key=key).mean[1:]

    return jax.jit(run)


def _roots(model: ffm.StateSpaceModel) -> list[jax.Array]:
    covs = model.initial_cov, model.process_cov, model.noise_cov
    return [jnp.linalg.cholesky(jnp.asarray(cov, float)) for cov in covs]


def cuthbert_ekf(model: ffm.StateSpaceModel) -> Callable[[np.ndarray], jax.Array]:
    first, process, noise = _roots(model)

    def dynamics(state: PyTree, inputs: PyTree) -> tuple:
        moves = inputs[1]
        return lambda x: (jnp.where(moves, model.transition(x), x), moves * process), state.mean

    def observation(state: PyTree, inputs: PyTree) -> tuple:
        return lambda x: (model.observe(x), noise), state.mean, inputs[0]

    mean = jnp.asarray(model.initial_mean, float)
    return _means(moments.build_filter(mean, first, dynamics, observation))


def cuthbert_enkf(model: ffm.StateSpaceModel, members: int) -> Callable[[np.ndarray], jax.Array]:
    first, process, noise = _roots(model)

    def draw(root: jax.Array, key: jax.Array) -> jax.Array:
        return jnp.diag(root) * jax.random.normal(key, (len(root),))

    def dynamics(inputs: PyTree) -> Callable[[jax.Array, jax.Array], jax.Array]:
        return lambda x, key: jnp.where(inputs[1], model.transition(x) + draw(process, key), x)

    return _means(
        ensemble_kalman_filter.build_filter(
            lambda key: model.initial_mean + draw(first, key),
            dynamics,
            lambda inputs: (model.observe, noise, inputs[0]),
            members,
        )
    )


def against_cuthbert() -> Iterator[Row]:
    for name, repeats in (("pendulum", 21), ("lorenz96", 5)):
        system = ffm.systems.get(name)
        y = np.asarray(system.simulate(jax.random.key(0), 1).observations[0])
        pairs = {
            "EKF": (ffm.filters.ekf(system.model), cuthbert_ekf(system.model)),
            "EnKF": (ffm.filters.enkf(system.model), cuthbert_enkf(system.model, 1000)),
        }
        for kind, (own, peer) in pairs.items():
            ours, theirs = seconds(partial(own.filter, y), partial(peer, y), repeats=repeats)
            detail = f"{1e3 * ours:.1f} ms against {1e3 * theirs:.1f} ms"
            yield Row(f"{kind} / cuthbert's, {name}", detail, ours / theirs, most=1)
