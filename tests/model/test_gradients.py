"""Derivatives come from JAX, and are checked against differences of the C core's answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from filterfm_jax.interface.contract import scan_steps
from filterfm_jax.model.options import Options
from filterfm_jax.stages.core import compiled
from filterfm_jax.stages.protocol import Rows

pytestmark = pytest.mark.slow

RNG, ROWS = np.random.default_rng(0), np.arange(70)[:, None]
Y = 3 * np.sin(ROWS * [0.1, 0.3] + 1) + 0.5 * RNG.normal(size=(70, 2))
Y[30:33, 0], Y[50, 1] = np.nan, 30
INPUTS, SHARES = RNG.normal(size=(14, 1)).repeat(5, 0), RNG.normal(size=Y.shape)
HINT, STEP = np.array([0.5, np.nan]), 2e-4


def assert_matches_differences(gradient, total):
    """Rounding blurs a small nudge and a large one may cross a threshold, so either can match."""
    nudges = np.eye(Y.size).reshape(-1, *Y.shape)

    def slopes(most):
        shifts = np.linspace(-most, most, 21)  # A line through many averages the rounding out.
        return np.polyfit(shifts, [[total(Y + h * x) for x in nudges] for h in shifts], 1)[0]

    differences = np.array([slopes(STEP), slopes(10 * STEP)])
    assert np.median(np.abs(differences)) > 0.1
    assert np.isclose(np.ravel(gradient), differences, rtol=0.05, atol=0.05).any(0).mean() > 0.9


def test_the_gradient_of_a_call_with_times_matches_differences(micro):
    times = np.cumsum(1 + (ROWS[:, 0] % 11 == 10))

    def total(y, noise_std=HINT):
        found = micro.filter(y, times=times, noise_std=noise_std)
        return (SHARES * (found.value + found.upper)).sum()

    by_reading, by_hint = jax.jit(jax.grad(total, (0, 1)))(Y, HINT)
    assert_matches_differences(by_reading, total)
    shifts = STEP * np.linspace(-5, 5, 41)  # Rounding makes one difference uncertain.
    slope = np.polyfit(shifts, [total(Y, HINT + x) for x in shifts], 1)[0]
    assert np.asarray(by_hint) == pytest.approx([slope, 0], rel=0.05, abs=0.05)


@pytest.fixture(scope="module")
def gradients(model):
    """Of the default model, by its weights and by its rows. Options compile nothing here."""

    @jax.jit
    @jax.grad
    def of(given, traits):
        params, y, hint, inputs = given
        rows = Rows(y, jnp.full(len(y), np.nan), hint, inputs).at(None)
        core = compiled.Compiled.of(model.description.settings, params, 2, 1)
        found = core.traced(traits, True, params, np.full(1, np.nan), None, rows)[1]
        return jnp.nansum(SHARES * (found.value + found.upper + found.rate))

    def run(y=Y, hint=HINT, inputs=INPUTS, **told):
        traits = Options.checked(2, 2, 1, told).traits([0, 1])
        rows = (np.float32(x) for x in (y, np.broadcast_to(hint, y.shape), inputs))
        return of((model.params, *rows), jax.tree.map(np.float32, traits))

    return run


def test_the_gradient_through_every_predictor_matches_differences(model, gradients):
    def total(y):
        found = model.filter(y, noise_std=HINT, inputs=INPUTS)
        return (SHARES * (found.value + found.upper + found.rate)).sum()

    assert_matches_differences(gradients()[1], total)


HARD = {
    "constant": {"y": np.ones(Y.shape), "inputs": np.ones(INPUTS.shape)},
    "unread": {"y": Y * [1, np.nan], "inputs": np.nan * INPUTS},
    "late": {"y": np.where(ROWS < 20, np.nan, Y)},
    "noiseless": {"y": ROWS * [1.0, 0.5], "hint": 0},
    "twins": {"y": Y[:, [0, 0]]},
    "held": {"y": Y[ROWS[:, 0] // 4 * 4]},
    "one step": {"y": np.broadcast_to(ROWS > 40, Y.shape)},
    "a huge glitch": {"y": np.where(ROWS == 40, 1e12, Y)},
    "tiny": {"y": 1e-30 * Y, "hint": 1e-30 * HINT, "inputs": 1e-30 * INPUTS},
    "huge": {"y": 1e25 * Y, "hint": 1e25 * HINT, "inputs": 1e25 * INPUTS},
    "frequencies": {"bandwidth": [0.1, np.nan], "tones": [0.2]},
    "preferences": {"steadiness": 0.7, "expect_outliers": True},
    "traits": {"angles": [0], "max_rate": 2, "on_change": [1]},
}


@pytest.mark.parametrize("name", HARD)
def test_gradients_are_finite(gradients, name):
    found = gradients(**HARD[name])
    spoilt = [path for path, x in jax.tree.leaves_with_path(found) if not np.isfinite(x).all()]
    assert not spoilt
    assert np.any(found[1])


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
