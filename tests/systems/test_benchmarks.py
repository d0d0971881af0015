import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import filterfm_jax as ffm
from filterfm_jax.evaluation.metrics import rmse
from filterfm_jax.filters.polynomial import fitted_trend
from filterfm_jax.systems import fields
from filterfm_jax.systems.integrate import diffrax_step

pytestmark = pytest.mark.slow

# States, then the raw and fitted-trend errors that an independent simulator gave.
REFERENCE = {
    "tracking": (4, 3.15, 1.151),
    "pendulum": (4, 0.315, 0.184),
    "selkov": (2, 0.0317, 0.0174),
    "oscillator": (2, 0.0317, 0.0164),
    "hopf": (2, 0.0317, 0.0169),
    "lorenz96": (72, 3.16, 1.570),
    "vl20": (72, 0.999, 0.653),
    "lorenz_uv40": (40, 0.316, 0.193),
    "vanderpol64": (64, 0.316, 0.179),
    "rossler96": (96, 0.998, 0.284),
    "duffing64": (64, 0.282, 0.111),
    "burgers64": (64, 0.223, 0.070),
    "fhn64": (64, 0.282, 0.103),
    "cubic100": (100, 0.241, 0.150),
}


@pytest.mark.parametrize("name", REFERENCE)
def test_system_agrees_with_an_independent_simulator(name):
    size, raw, trend = REFERENCE[name]
    system = ffm.systems.get(name)
    run = jax.device_get(system.simulate(jax.random.key(0), num_trajectories=20, num_steps=200))
    assert run.states.shape == run.observations.shape == (20, 200, size)
    y = np.cbrt(run.observations) if name == "cubic100" else run.observations
    assert rmse(y, run.states) == pytest.approx(raw, rel=0.05)
    filtered = fitted_trend(y.swapaxes(0, 1)).swapaxes(0, 1)
    assert rmse(filtered, run.states) == pytest.approx(trend, rel=0.1)

    predicted = jax.jit(jax.vmap(jax.vmap(system.model.transition)))(run.states[:, :-1])
    assert np.var(run.states[:, 1:] - predicted) == pytest.approx(system.process_var, rel=0.06)


def test_runge_kutta_is_fourth_order():
    def error(dt):
        x = jnp.ones(1)
        for _ in range(round(1 / dt)):
            x = diffrax_step(lambda z: z, x, dt)
        return abs(float(x[0]) - np.e)

    assert np.log2(error(0.5) / error(0.25)) == pytest.approx(4, abs=0.35)


def test_pendulum_conserves_energy():
    def energy(x):
        a, u, b, v = x
        return u**2 + v**2 / 2 + u * v * jnp.cos(a - b) - 9.8 * (2 * jnp.cos(a) + jnp.cos(b))

    x = jnp.array([2.0, -1.0, 0.3, 1.5])
    assert abs(jax.grad(energy)(x) @ fields.pendulum(x)) < 1e-4


def test_diverged_trajectories_are_redrawn_or_reported():
    fragile = ffm.System(
        name="fragile",
        field=lambda x: x**3 - x,
        dt=0.1,
        process_var=0.0,
        noise_var=1.0,
        initial_mean=np.zeros(1),
        initial_std=1.0,
    )
    states = fragile.simulate(jax.random.key(0), 50, 100).states
    assert np.abs(states).max() <= 1
    assert len(np.unique(states[:, 0])) == 50
    doomed = dataclasses.replace(fragile, initial_mean=np.full(1, 20.0))
    with pytest.raises(FloatingPointError, match="fragile kept diverging"):
        doomed.simulate(jax.random.key(0), 2, 100)


def test_unknown_system_lists_the_known():
    with pytest.raises(ValueError, match=r"lorenz63.*lorenz96"):
        ffm.systems.get("lorenz63")
