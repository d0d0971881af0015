import jax
import numpy as np
import pytest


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
