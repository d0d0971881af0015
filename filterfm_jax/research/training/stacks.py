"""Optimisers for a network of many small matrices. The paper itself trains with AdamW.

Kernels of one shape are updated as one stack, which compiles and runs far faster.
"""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PyTree

from filterfm_jax.research.training import soap

_REST = "rest"
_REST_RATE = 0.3
_NARROWEST = 16


def _groups(tree: PyTree) -> dict[str, list[int]]:
    """The places of the hidden kernels, by their shape, and of all other leaves."""
    places = collections.defaultdict(list)
    for place, (path, x) in enumerate(jax.tree.leaves_with_path(tree)):
        hidden = path[-1].key == "kernel" and min(x.shape) >= _NARROWEST
        places[str(x.shape) if hidden else _REST].append(place)
    return places


def _stacked(tree: PyTree) -> dict[str, jax.Array]:
    leaves = jax.tree.leaves(tree)
    return {
        name: jnp.concatenate([leaves[i].ravel() for i in places])
        if name == _REST
        else jnp.stack([leaves[i] for i in places])
        for name, places in _groups(tree).items()
    }


def _unstacked(stacks: dict[str, jax.Array], like: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(like)
    for name, places in _groups(like).items():
        ends = np.cumsum([leaves[i].size for i in places])[:-1]
        for place, part in zip(places, jnp.split(stacks[name].ravel(), ends), strict=True):
            leaves[place] = part.reshape(leaves[place].shape)
    return jax.tree.unflatten(structure, leaves)


def _on_stacks(inner: optax.GradientTransformation) -> optax.GradientTransformation:
    def update(
        updates: PyTree, state: optax.OptState, params: PyTree = None
    ) -> tuple[PyTree, optax.OptState]:
        changes, state = inner.update(_stacked(updates), state, _stacked(params))
        return _unstacked(changes, updates), state

    return optax.GradientTransformation(lambda params: inner.init(_stacked(params)), update)


def stacked_muon(learning_rate: float, weight_decay: float) -> optax.GradientTransformation:
    """Muon on the hidden kernels, and Adam on the rest."""
    axes = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
    muon = optax.contrib.muon(
        learning_rate,
        weight_decay=weight_decay,
        adam_b2=0.99,
        muon_weight_dimension_numbers=lambda x: {k: None if k == _REST else axes for k in x},
    )
    return _on_stacks(muon)


def stacked_soap(learning_rate: float, weight_decay: float) -> optax.GradientTransformation:
    """SOAP on the hidden kernels, and a slower Adam on the rest."""
    kernels = optax.chain(soap.scale_by_soap(), optax.add_decayed_weights(weight_decay))
    rest = optax.chain(optax.scale_by_adam(soap.MOMENTUM, soap.MEMORY), optax.scale(_REST_RATE))
    both = optax.partition(
        {"kernels": kernels, _REST: rest}, lambda x: {k: k if k == _REST else "kernels" for k in x}
    )
    return _on_stacks(optax.chain(both, optax.scale(-learning_rate)))
