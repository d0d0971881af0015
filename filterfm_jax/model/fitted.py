"""A fitted model's parts, and how they are stored. Its functions are not: they come with `load`."""

import json
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PyTree

from filterfm_jax.filters.physics import Functions, Learned
from filterfm_jax.stages.physics import Physics, precise
from filterfm_jax.store.description import Description
from filterfm_jax.store.tensors import digest, flattened

Fields = tuple[PyTree, Description, str, bool, bool, Physics]


def named(tree: PyTree) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def _outline(tree: PyTree) -> object:
    """In JSON, with zeros for leaves. Other containers than dicts, lists and tuples are named."""
    if type(tree) is dict and all(isinstance(key, str) for key in tree):
        return {"dict": {key: _outline(x) for key, x in tree.items()}}
    if type(tree) in (list, tuple):
        return {type(tree).__name__: list(map(_outline, tree))}
    return tree if tree is None else 0 if jax.tree_util.all_leaves([tree]) else type(tree).__name__


def _template(outline: object) -> PyTree:
    match outline:
        case {"dict": parts}:
            return {key: _template(x) for key, x in parts.items()}
        case {"list": parts}:
            return list(map(_template, parts))
        case {"tuple": parts}:
            return tuple(map(_template, parts))
        case str():
            raise ValueError(
                f"This model's params hold a {outline}, so load needs a tree like them as params=."
            )
    return outline


def _probe(params: PyTree, physics: Physics) -> np.ndarray:
    """What the functions give at one place, by which they are known again."""
    own, count = physics.learned, len(physics.learned.start_mean)
    place = np.asarray(own.centre + own.spread * np.linspace(0.1, 0.4, len(own.centre)))
    with precise():
        x, u, dt = map(
            jax.numpy.asarray, (place[:count], place[count + len(own.rate_var) :], own.period)
        )
        return np.append(
            physics.functions.moved(x, u, dt, params), physics.functions.sensed(x, params)
        )


def stored(params: PyTree, physics: Physics) -> dict:
    trees = {"params": params, "errors": physics.errors}
    leaves = {
        name: {str(n): x for n, x in enumerate(jax.tree.leaves(tree))}
        for name, tree in trees.items()
    }
    return leaves | {"learned": physics.learned._asdict(), "probe": _probe(params, physics)}


def fields(params: PyTree, physics: Physics, settings: dict) -> Fields:
    functions = [x for x in ("transition", "observe") if getattr(physics.functions, x)]
    settings = settings | {
        "functions": functions,
        "angles": list(physics.functions.angles),
        "params": _outline(params),
    }
    arrays = {k: x for k, x in flattened(stored(params, physics)).items() if k != "probe"}
    return (
        params,
        Description("fitted", json.dumps(settings)),
        digest(arrays, settings),
        False,
        False,
        physics,
    )


def opened(
    arrays: dict,
    settings: dict,
    transition: Callable | None,
    observe: Callable | None,
    like: PyTree,
) -> Fields:
    given = [name for name, x in (("transition", transition), ("observe", observe)) if x]
    if given != settings["functions"]:
        wanted = " and ".join(f"{name}=" for name in settings["functions"]) or "no function"
        raise ValueError(
            f"This is a fitted model. In Python, pass load {wanted}, as it was fitted with."
        )
    tree = jax.tree.structure(_template(settings["params"]) if like is None else like)
    params, errors = (
        jax.tree.unflatten(tree, [x[str(n)] for n in range(len(x))])
        for x in (arrays.get("params", {}), arrays.get("errors", {}))
    )
    physics = Physics(
        Learned(**arrays["learned"]),
        errors,
        Functions(transition, observe, tuple(settings["angles"])),
    )
    found = _probe(params, physics)
    if found.shape != arrays["probe"].shape or not np.allclose(
        found, arrays["probe"], 1e-5, 1e-9, equal_nan=True
    ):
        raise ValueError(
            "These are not the functions that the model was fitted with: they give other results."
        )
    return fields(params, physics, settings)
