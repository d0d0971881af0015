import jax
import jax.numpy as jnp
import numpy as np
import pytest

from filterfm_jax.contract import scan_steps


def test_gradients_are_finite_and_match_finite_differences(model):
    rng = np.random.default_rng(0)
    y = 3 * np.sin(np.arange(70)[:, None] * [0.1, 0.3] + 1) + 0.5 * rng.normal(size=(70, 2))
    y[30:33, 0], y[50, 1], weights = np.nan, 30, rng.normal(size=y.shape)

    def total(y, noise_std):
        found = model.filter(y, noise_std=noise_std)
        return (weights * (found.value + found.upper)).sum()

    hint, step = np.array([0.5, np.nan]), 2e-4
    by_reading, by_hint = map(np.asarray, jax.jit(jax.grad(total, (0, 1)))(y, hint))
    nudges = step * np.eye(y.size).reshape(-1, *y.shape)
    differences = [(total(y + d, hint) - total(y - d, hint)) / (2 * step) for d in nudges]
    assert np.linalg.norm(by_reading.ravel() - differences) < 0.05 * np.linalg.norm(differences)
    # Rounding makes one difference uncertain by 3%, so the slope is fitted to many.
    shifts = step * np.linspace(-5, 5, 41)
    slope = np.polyfit(shifts, [total(y, hint + x) for x in shifts], 1)[0]
    assert by_hint == pytest.approx([slope, 0], rel=0.05, abs=0.05)


def test_a_rematerialised_scan_keeps_only_its_states():
    def total(rows, remat):
        def step(state, row):
            return state + jnp.sin(jnp.outer(row, row) * state).sum(), state

        return scan_steps(step, 1.0, rows, remat=remat)[0]

    rows = np.random.default_rng(0).normal(0, 0.01, (200, 100)).astype(np.float32)
    plain, lean = (
        jax.jit(jax.grad(total), static_argnums=1).lower(rows, remat).compile()
        for remat in (False, True)
    )
    np.testing.assert_allclose(lean(rows), plain(rows), rtol=1e-3, atol=1e-4)
    sizes = [each.memory_analysis().temp_size_in_bytes for each in (lean, plain)]
    assert 10 * sizes[0] < sizes[1]
