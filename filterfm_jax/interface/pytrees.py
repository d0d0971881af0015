"""Makes a class a pytree without importing JAX, which takes longer than most bare calls."""

from collections.abc import Hashable, Sequence
from types import ModuleType
from typing import TypeVar

import wrapt

Node = TypeVar("Node")


def register(
    kind: type[Node],
    leaves: Sequence[str],
    static: Sequence[str] = (),
) -> None:
    """Takes effect when JAX is imported, or at once if it has been. Both lists name fields.

    JAX rebuilds a node around placeholders too, so that does not call its constructor.
    """

    def unflatten(fixed: tuple[Hashable, ...], children: Sequence[object]) -> Node:
        node = object.__new__(kind)
        vars(node).update(zip((*static, *leaves), (*fixed, *children), strict=True))
        return node

    def tell(jax: ModuleType) -> None:
        keys = [jax.tree_util.GetAttrKey(name) for name in leaves]

        def flatten(node: Node) -> tuple[list, tuple[Hashable, ...]]:
            fixed = tuple(getattr(node, name) for name in static)
            return [(key, getattr(node, key.name)) for key in keys], fixed

        jax.tree_util.register_pytree_with_keys(kind, flatten, unflatten)

    wrapt.register_post_import_hook(tell, "jax")
