"""Frozen dataclasses from the plain values that JSON and ConfigDicts hold."""

import typing
from collections.abc import Mapping
from typing import TypeVar

Settings = TypeVar("Settings")


def from_dict(kind: type[Settings], values: Mapping[str, object]) -> Settings:
    """Lists become tuples. A field whose class has its own `from_dict` is built by that."""
    kinds = typing.get_type_hints(kind)
    if unknown := sorted(set(values) - set(kinds)):
        raise ValueError(f"{kind.__name__} has no setting {unknown[0]}.")

    def built(name: str, value: object) -> object:
        if isinstance(value, Mapping):
            own = getattr(kinds[name], "from_dict", None)
            return own(value) if own else from_dict(kinds[name], value)
        return tuple(built(name, x) for x in value) if isinstance(value, list | tuple) else value

    return kind(**{name: built(name, value) for name, value in values.items()})


def replaced(config: Settings, changes: Mapping[str, object]) -> Settings:
    """Like `dataclasses.replace`, for names that are only known at run time."""
    return from_dict(type(config), {**vars(config), **changes})
