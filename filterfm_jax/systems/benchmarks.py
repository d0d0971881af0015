"""The 14 systems of Table 3. The paper gives no starts; docs/data.md explains these."""

import dataclasses
import functools
import pkgutil

import numpy as np
from jaxtyping import ArrayLike, Float

from filterfm_jax.systems import fields
from filterfm_jax.systems.integrate import VectorField
from filterfm_jax.systems.system import System


def _wave(size: int, cycles: int = 1) -> Float[np.ndarray, "size"]:
    return np.sin(2 * np.pi * cycles * np.arange(size) / size)


_WAVE_AT_REST = np.concatenate([_wave(32), np.zeros(32)])

# field, dt, process variance, noise variance, mean and deviation of the first state
_TABLE: dict[str, tuple[VectorField, float, float, float, ArrayLike | list[float], float]] = {
    "tracking": (fields.tracking, 0.1, 0.1, 10.0, [0.1, 0.1, 1, 1], 0.1**0.5),
    "pendulum": (fields.pendulum, 0.01, 1e-4, 0.1, np.radians([130, 0, -10, 0]), 0.1),
    "selkov": (fields.selkov, 0.01, 1e-4, 1e-3, [0.0122, 0.0218], 0.01),
    "oscillator": (fields.oscillator, 0.01, 1e-4, 1e-3, [0, -0.0175], 0.1),
    "hopf": (fields.hopf, 0.01, 1e-4, 1e-3, [0.035, 0.035], 0.1),
    "lorenz96": (fields.lorenz96, 0.01, 1e-4, 10.0, np.full(72, 8), 1.0),
    "vl20": (fields.vl20, 0.01, 1e-4, 1.0, np.full(72, 10), 1.0),
    "lorenz_uv40": (fields.lorenz_uv, 0.005, 2.5e-7, 0.1, np.eye(40)[0], 0.01),
    "vanderpol64": (fields.vanderpol, 0.03, 1.8e-5, 0.1, 0.6 * _WAVE_AT_REST, 0.1),
    "rossler96": (fields.rossler, 0.02, 1e-3, 1.0, np.zeros(96), 1.0),
    "duffing64": (fields.duffing, 0.05, 5e-5, 0.08, 0.7 * _WAVE_AT_REST, 0.2),
    "burgers64": (fields.burgers, 0.05, 1.25e-5, 0.05, _wave(64) + 0.3 * _wave(64, 2), 0.1),
    "fhn64": (fields.fitzhugh_nagumo, 0.05, 5e-5, 0.08, _WAVE_AT_REST, 0.1),
    "cubic100": (fields.cubic, 0.01, 1e-2, 1e-2, np.zeros(100), 1.0),
}

_SYSTEMS = {
    name: System(
        name=name,
        field=field,
        dt=dt,
        process_var=process_var,
        noise_var=noise_var,
        initial_mean=np.asarray(mean, float),
        initial_std=std,
        method="euler" if name in ("tracking", "cubic100") else "rk4",
    )
    for name, (field, dt, process_var, noise_var, mean, std) in _TABLE.items()
}
_SYSTEMS["cubic100"] = dataclasses.replace(
    _SYSTEMS["cubic100"], observe=lambda x: x**3, invert=np.cbrt
)


def names() -> tuple[str, ...]:
    """Lists the benchmark systems.

    Returns:
        Their names, in the paper's order.

    Examples:
        >>> len(ffm.systems.names())
        14
    """
    return tuple(_SYSTEMS)


@functools.cache
def get(name: str) -> System:
    """Finds a system by its name.

    Args:
        name: One of `names()`, or "module:factory" for a function that returns your own system.

    Returns:
        The system.

    Raises:
        ValueError: There is no such system, or the function returns something else.

    Examples:
        >>> ffm.systems.get("pendulum").model.num_states
        4
    """
    if ":" in name:
        system = pkgutil.resolve_name(name)()
        if not isinstance(system, System):
            raise ValueError(f"{name} must return a System, but returns {type(system).__name__}.")
        return system
    if name not in _SYSTEMS:
        raise ValueError(f"There is no system {name!r}; choose from {', '.join(_SYSTEMS)}.")
    return _SYSTEMS[name]
