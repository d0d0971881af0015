"""SOAP, against Adam."""

import jax
import numpy as np
import optax

from filterfm_jax.research.training import soap
from filterfm_jax.research.training.stacks import stacked_soap


def test_it_is_adam_while_the_gradients_keep_to_the_axes():
    ours, adam = soap.scale_by_soap(), optax.scale_by_adam(soap.MOMENTUM, soap.MEMORY)
    diagonals = np.random.default_rng(0).normal(size=(25, 2, 3, 1)).astype(np.float32)
    gradients = jax.device_put(diagonals * np.eye(3, 4)[None])

    def directions(rule):
        return jax.lax.scan(
            lambda s, g: rule.update(g, s)[::-1], rule.init(gradients[0]), gradients
        )[1]

    np.testing.assert_allclose(directions(ours), directions(adam), atol=1e-4)


def test_it_gains_on_adam_in_a_badly_conditioned_regression():
    rng = np.random.default_rng(0)
    turn, truth = np.linalg.qr(rng.normal(size=(16, 16)))[0], rng.normal(size=(16, 16)) / 4
    inputs = (rng.normal(size=(400, 32, 16)) * np.geomspace(1, 0.01, 16)) @ turn

    def missed(rule):
        def step(carry, x):
            slopes = jax.grad(lambda p: ((x @ (p["kernel"] - truth) + p["bias"][None]) ** 2).mean())
            changes, state = rule.update(slopes(carry[0]), carry[1], carry[0])
            return (optax.apply_updates(carry[0], changes), state), None

        start = {"kernel": np.zeros((16, 16), "f"), "bias": np.zeros(16, "f")}
        (found, _), _ = jax.lax.scan(step, (start, rule.init(start)), inputs)
        return np.linalg.norm(found["kernel"] - truth) / np.linalg.norm(truth)

    rates = 1e-2, 3e-2, 1e-1
    ours = min(missed(stacked_soap(rate, 0.0)) for rate in rates)
    assert ours < 0.8 * min(missed(optax.adam(rate)) for rate in rates)
