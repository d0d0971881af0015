"""Predictors as entries of `config.json`. An entry can name a class, but never import one."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping

from filterfm_jax.legacy import predictors
from filterfm_jax.legacy.predictors.protocol import Predictor
from filterfm_jax.store.settings import from_dict


def _descendants(kind: type) -> Iterator[type[Predictor]]:
    children: list[type] = kind.__subclasses__()
    for child in children:
        yield child
        yield from _descendants(child)


def from_entry(entry: Mapping[str, object]) -> Predictor:
    """Finds the class among this folder's files, and whatever the program has defined itself."""
    for module in pkgutil.iter_modules(predictors.__path__):
        importlib.import_module(f"{predictors.__name__}.{module.name}")
    kinds = {kind.name: kind for kind in _descendants(Predictor)}
    fields = dict(entry)
    name = str(fields.pop("name"))
    if name not in kinds:
        raise ValueError(
            f"There is no predictor {name!r}; import the module that defines it, or upgrade "
            f"filterfm_jax. These are known: {', '.join(sorted(kinds))}."
        )
    return from_dict(kinds[name], fields)
