import jax
import jax.numpy as jnp
import numpy as np
import pytest

from filterfm_jax.legacy.network.losses import streaming_terms
from filterfm_jax.legacy.network.streaming.output import Output

ONES = jnp.ones((8, 1))


def noise_loss(estimate):
    """Of a channel whose true noise is 1."""
    band = jnp.stack([-ONES, 0 * ONES, ONES])
    fields = dict.fromkeys(Output._fields, ONES) | {"acceleration": None, "doubt": None}
    fields |= {"posterior": band, "prior": band, "repeat": ONES < 0}
    fields |= dict.fromkeys(("noise_std", "prior_noise_std"), estimate * ONES)
    return streaming_terms(Output(**fields), ONES, ONES, ONES)[0]["noise"][0]


def test_the_noise_loss_is_a_huber_loss_of_the_log_ratio():
    assert noise_loss(1.0) == 0
    for estimate in (np.e, 1 / np.e):
        assert noise_loss(estimate) == pytest.approx(1 - 0.3 / 2, rel=1e-5)


@pytest.mark.parametrize("estimate", [0.0, 1e-39, 1e-30])
def test_an_estimate_of_the_noise_that_underflows_spoils_no_gradient(estimate):
    assert np.isfinite(jax.value_and_grad(noise_loss)(estimate)).all()
