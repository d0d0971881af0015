"""SOAP (Vyas and others, 2024): Adam, run in the eigenvectors of each kernel's gradients."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PyTree

Kernels = Float[Array, "kernels inputs outputs"]
Squares = Float[Array, "kernels size size"]

MOMENTUM, MEMORY = 0.95, 0.99
_REFRESH_EVERY = 10
_FIRST_REFRESHES = 3


class _Side(NamedTuple):
    """The gradients' second moments along one axis of the kernels, and their eigenvectors."""

    moments: Squares
    basis: Squares

    @classmethod
    def start(cls, count: int, size: int) -> "_Side":
        return cls(jnp.zeros((count, size, size)), jnp.tile(jnp.eye(size), (count, 1, 1)))

    def after(self, gradient: Kernels, refresh: Array) -> "_Side":
        moments = MEMORY * self.moments + (1 - MEMORY) * gradient @ gradient.mT

        def iterated() -> Squares:
            # One step of power iteration. The small share of the old basis keeps it of full rank.
            trace = jnp.trace(moments, axis1=1, axis2=2)[:, None, None]
            return jnp.linalg.qr(moments / (trace + 1e-30) @ self.basis + 1e-8 * self.basis)[0]

        return _Side(moments, jax.lax.cond(refresh, iterated, lambda: self.basis))


class _Stack(NamedTuple):
    mean: Kernels
    square: Kernels
    rows: _Side
    columns: _Side


def _start(kernels: Kernels) -> _Stack:
    count, *sizes = kernels.shape
    rows, columns = (_Side.start(count, size) for size in sizes)
    return _Stack(jnp.zeros_like(kernels), jnp.zeros_like(kernels), rows, columns)


def _step(gradient: Kernels, stack: _Stack, count: Int[Array, ""]) -> tuple[Kernels, _Stack]:
    left, right = stack.rows.basis, stack.columns.basis
    mean = MOMENTUM * stack.mean + (1 - MOMENTUM) * gradient
    square = MEMORY * stack.square + (1 - MEMORY) * (left.mT @ gradient @ right) ** 2
    size = jnp.sqrt(square / (1 - MEMORY**count)) + 1e-10
    direction = left @ (left.mT @ mean @ right / (1 - MOMENTUM**count) / size) @ right.mT
    refresh = (count % _REFRESH_EVERY == 0) | (count <= _FIRST_REFRESHES)
    sides = stack.rows.after(gradient, refresh), stack.columns.after(gradient.mT, refresh)
    return direction, _Stack(mean, square, *sides)


def scale_by_soap() -> optax.GradientTransformation:
    """Like `optax.scale_by_adam`, for a tree whose leaves are stacks of kernels."""

    def init(params: PyTree) -> optax.OptState:
        return jnp.zeros((), jnp.int32), [_start(x) for x in jax.tree.leaves(params)]

    def update(updates: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        (leaves, structure), count = jax.tree.flatten(updates), state[0] + 1
        found = [_step(x, stack, count) for x, stack in zip(leaves, state[1], strict=True)]
        directions, stacks = zip(*found, strict=True)
        return jax.tree.unflatten(structure, directions), (count, list(stacks))

    return optax.GradientTransformation(init, update)
