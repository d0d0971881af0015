import flax.linen as nn
import jax
import numpy as np

from filterfm_jax.research.training.clipping import gradients_clipped


def test_a_steep_window_is_cut_to_the_limit_and_the_others_keep_their_gradient():
    params = {"kernel": np.eye(2, dtype="f"), "bias": np.zeros(2, "f")}
    x, slopes = np.eye(2, dtype="f"), np.array([[0.3, -0.4], [3e9, 4e9]], "f")

    def loss(params):
        with gradients_clipped(10.0):
            return (slopes * nn.Dense(2).apply({"params": params}, x)).sum()

    value, gradient = jax.value_and_grad(loss)(params)
    np.testing.assert_allclose(value, 4e9, rtol=1e-6)
    np.testing.assert_allclose(gradient["kernel"], [[0.3, -0.4], [6, 8]], rtol=1e-5)
