"""The paper's network at its smallest, for tests of what surrounds it. `tests/paper` has it whole.

Compiling takes time for each block, whatever its width.
"""

import functools

import jax
import numpy as np

from filterfm_jax import paper

FEW_BLOCKS = {
    "summary_layers": 1,
    "patch_blocks": 1,
    "intra_blocks": 1,
    "variable_interaction": False,
    "intra_interaction": False,
    "cross_scale": False,
}


@functools.cache
def shapes(config):
    return jax.eval_shape(lambda key: paper.init_params(config, key), jax.random.key(0))


def random_params(config):
    """The network's own initialisers would each be compiled."""
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: rng.normal(0, 0.4, x.shape).astype(np.float32), shapes(config))
