"""What every chain of stages promises, on either back end."""

import dataclasses

import jax
import numpy as np

from filterfm_jax.interface.estimate import mapped


def assert_close(actual, expected, atol):
    for name in ("value", "lower", "upper"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), 0, atol)
    np.testing.assert_array_equal(actual.verdict, expected.verdict)


def assert_kept(model, backend, y, inputs, folder, atol, **told):
    """Causal; the same in one call, in pieces, by steps and across a restart; and as in C."""
    plain, model = model, dataclasses.replace(model, jax_only=backend == "jax")
    blank = model.init(y.shape[1], num_inputs=0 if inputs is None else inputs.shape[1], **told)

    def filtered(y):
        """JAX would compile a record and a stream apart."""
        if backend == "jax":
            return model.advance(blank, y, inputs=inputs)[1]
        return model.filter(y, inputs=inputs, **told)

    whole, cut = filtered(y), len(y) // 2
    assert np.isfinite(whole.value[5:]).all()
    assert (whole.lower[5:] <= whole.value[5:]).all() and (whole.value <= whole.upper)[5:].all()

    other = filtered(np.concatenate([y[:cut], 9 - y[cut:]]))
    assert_close(*(mapped(lambda x: x[:cut], z) for z in (other, whole)), 1e-12)
    assert np.abs(other.value - whole.value).max() > 100 * atol

    def pushes(rows):
        return None if inputs is None else inputs[rows]

    state, first = model.advance(blank, y[:cut], inputs=pushes(slice(cut)))
    model.save_state(state, folder / "state")
    state, second = model.step(model.load_state(folder / "state"), y[cut], inputs=pushes(cut))
    third = model.advance(state, y[cut + 1 :], inputs=pushes(slice(cut + 1, None)))[1]
    assert_close(mapped(lambda *x: np.vstack(x), first, second, third), whole, atol)

    if backend == "jax":
        assert_close(plain.filter(y, inputs=inputs, **told), whole, atol)
    elif not told.get("health"):
        traced = jax.jit(lambda y, u: model.filter(y, inputs=u, **told))(y, inputs)
        assert_close(traced, whole, atol)
