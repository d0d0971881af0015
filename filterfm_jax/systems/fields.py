"""The vector fields of Appendix B.1."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Vector = Float[Array, "states"]


def _at(x: Vector, offset: int) -> Vector:
    """Element i of the result is x[i + offset], on a ring."""
    return jnp.roll(x, -offset)


def _laplacian(x: Vector) -> Vector:
    return _at(x, 1) - 2 * x + _at(x, -1)


def tracking(x: Vector) -> Vector:
    return jnp.concatenate([x[2:], jnp.zeros(2)])


def pendulum(x: Vector) -> Vector:
    """A double pendulum with unit masses and lengths; each angle is followed by its rate."""
    angle1, rate1, angle2, rate2 = x
    sin, cos = jnp.sin(angle2 - angle1), jnp.cos(angle2 - angle1)
    pull1, pull2 = 9.8 * jnp.sin(angle1), 9.8 * jnp.sin(angle2)
    torque1 = rate1**2 * sin * cos + pull2 * cos + rate2**2 * sin - 2 * pull1
    torque2 = -(rate2**2) * sin * cos + 2 * pull1 * cos - 2 * rate1**2 * sin - 2 * pull2
    return jnp.stack([rate1, torque1 / (1 + sin**2), rate2, torque2 / (1 + sin**2)])


def selkov(x: Vector) -> Vector:
    reaction = (0.08 + x[0] ** 2) * x[1]
    return jnp.stack([reaction - x[0], 0.6 - reaction])


def oscillator(x: Vector) -> Vector:
    a, b = x**3
    return jnp.stack([2 * b - 0.1 * a, -2 * a - 0.1 * b])


def hopf(x: Vector) -> Vector:
    return (0.5 - x[0] ** 2 - x[1] ** 2) * x + jnp.stack([x[1], -x[0]])


def lorenz96(x: Vector) -> Vector:
    return (_at(x, 1) - _at(x, -2)) * _at(x, -1) - x + 8


def vl20(x: Vector) -> Vector:
    flow, heat = jnp.split(x, 2)
    return jnp.concatenate(
        [
            (_at(flow, 1) - _at(flow, -2)) * _at(flow, -1) - flow - heat + 10,
            _at(flow, 1) * _at(heat, 2) - _at(flow, -1) * _at(heat, -2) + flow - heat,
        ]
    )


def lorenz_uv(x: Vector) -> Vector:
    """Slow advection is mirrored relative to Lorenz's own model, as the paper prints it."""
    slow, fast = x[:8], x[8:]
    return jnp.concatenate(
        [
            (_at(slow, -1) - _at(slow, 2)) * _at(slow, 1) - slow + 20 - fast.reshape(8, 4).sum(1),
            100 * (_at(fast, -1) - _at(fast, 2)) * _at(fast, 1) - 10 * fast + jnp.repeat(slow, 4),
        ]
    )


def vanderpol(x: Vector) -> Vector:
    q, v = jnp.split(x, 2)
    return jnp.concatenate([v, 2 * (1 - q**2) * v - q + 0.15 * _laplacian(q)])


def rossler(x: Vector) -> Vector:
    a, b, c = x.reshape(-1, 3).T
    return jnp.stack([0.08 * _laplacian(a) - b - c, a + 0.2 * b, 0.2 + c * (a - 5.7)], 1).ravel()


def duffing(x: Vector) -> Vector:
    q, v = jnp.split(x, 2)
    return jnp.concatenate([v, q - q**3 - 0.22 * v + 0.18 * _laplacian(q)])


def burgers(u: Vector) -> Vector:
    forcing = 0.12 * np.sin(2 * np.pi * np.arange(len(u)) / len(u))
    return -u * (_at(u, 1) - _at(u, -1)) / 2 + 0.08 * _laplacian(u) + forcing


def fitzhugh_nagumo(x: Vector) -> Vector:
    u, v = jnp.split(x, 2)
    return jnp.concatenate(
        [
            u - u**3 / 3 - v + 0.7 + 0.08 * _laplacian(u),
            0.08 * (u + 0.7 - 0.8 * v) + 0.02 * _laplacian(v),
        ]
    )


def cubic(x: Vector) -> Vector:
    return -0.5 * x + jnp.cos(x) + 0.1 * jnp.append(x[1:], 0.0)
