"""Fixed-step integrators: diffrax's for simulation, and plain ones for the filters' hot loops."""

from collections.abc import Callable
from typing import ClassVar

import diffrax
import numpy as np
from jaxtyping import Array, Float, PyTree

VectorField = Callable[[Float[Array, "states"]], Float[Array, "states"]]


class RungeKutta4(diffrax.AbstractERK):
    """The classical fourth-order method, which diffrax does not include."""

    tableau: ClassVar[diffrax.ButcherTableau] = diffrax.ButcherTableau(
        a_lower=(np.array([0.5]), np.array([0.0, 0.5]), np.array([0.0, 0.0, 1.0])),
        b_sol=np.array([1.0, 2.0, 2.0, 1.0]) / 6,
        b_error=np.zeros(4),
        c=np.array([0.5, 0.5, 1.0]),
    )
    interpolation_cls: ClassVar[Callable[..., diffrax.AbstractLocalInterpolation]] = (
        diffrax.ThirdOrderHermitePolynomialInterpolation.from_k
    )

    def order(self, terms: PyTree) -> int:
        return 4


def diffrax_step(
    field: VectorField, x: Float[Array, "states"], dt: Float[Array, ""] | float, method: str = "rk4"
) -> Float[Array, "states"]:
    """One step of `method` ("rk4" or "euler") along an autonomous field."""
    solver: diffrax.AbstractSolver = {"rk4": RungeKutta4, "euler": diffrax.Euler}[method]()
    term: diffrax.AbstractTerm = diffrax.ODETerm(lambda t, y, args: field(y))
    memory = solver.init(term, 0.0, dt, x, None)
    return solver.step(term, 0.0, dt, x, None, memory, made_jump=False)[0]


def plain_step(
    field: VectorField, x: Float[Array, "states"], dt: float, method: str = "rk4"
) -> Float[Array, "states"]:
    """The same step as `diffrax_step`, without its stage loop, so that XLA can fuse it."""
    k1 = field(x)
    if method == "euler":
        return x + dt * k1
    k2 = field(x + dt / 2 * k1)
    k3 = field(x + dt / 2 * k2)
    k4 = field(x + dt * k3)
    return x + dt / 6 * (k1 + 2 * (k2 + k3) + k4)
