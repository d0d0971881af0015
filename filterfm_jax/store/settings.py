"""Frozen dataclasses from the plain values that JSON and ConfigDicts hold."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import TypeVar

Settings = TypeVar("Settings")

EXECUTION = ("precision", "fused_attention", "remat")
"""The settings that say how a network is run rather than what it is."""


def added(default: Settings) -> Settings:
    """A field that came after a release, whose default keeps the earlier answers.

    At that default it is not stored, so the fingerprints of earlier models stay as they were.
    """
    return dataclasses.field(default=default, metadata={"added": True})


def to_dict(config: object, whole: bool = False) -> dict:
    """Like `dataclasses.asdict`. Unless `whole`, it leaves out added fields at their defaults."""

    def plain(value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(plain, value))
        return to_dict(value, whole) if dataclasses.is_dataclass(value) else value

    assert dataclasses.is_dataclass(config)
    return {
        field.name: plain(getattr(config, field.name))
        for field in dataclasses.fields(config)
        if whole or not field.metadata.get("added") or getattr(config, field.name) != field.default
    }


def from_dict(kind: type[Settings], values: Mapping[str, object]) -> Settings:
    """Lists become tuples. A field whose class has its own `from_dict` is built by that."""
    kinds = typing.get_type_hints(kind)
    if unknown := sorted(set(values) - set(kinds)):
        raise ValueError(f"{kind.__name__} has no setting {unknown[0]}.")

    def built(name: str, value: object) -> object:
        if isinstance(value, Mapping):
            part = (typing.get_args(kinds[name]) or [kinds[name]])[0]  # It may be optional.
            return part.from_dict(value) if hasattr(part, "from_dict") else from_dict(part, value)
        return tuple(built(name, x) for x in value) if isinstance(value, list | tuple) else value

    return kind(**{name: built(name, value) for name, value in values.items()})


def replaced(config: Settings, changes: Mapping[str, object]) -> Settings:
    """Like `dataclasses.replace`, for names that are only known at run time."""
    return from_dict(type(config), {**vars(config), **changes})


def settings_of(config: object, whole: bool = False) -> dict[str, object]:
    """What a network is, leaving out how it is run."""
    return {k: v for k, v in to_dict(config, whole).items() if k not in EXECUTION}
