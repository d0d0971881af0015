"""Brings a stored record of any earlier format up to the present one."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Record = TypeVar("Record")


def upgraded(
    record: Record,
    version: object,
    migrations: Sequence[Callable[[Record], Record]],
    source: object,
) -> Record:
    """`migrations[n]` takes version n + 1 to the next, so the newest is their number plus one."""
    if not str(version).isdecimal() or int(str(version)) < 1:
        raise ValueError(f"{source} is damaged: its format version is {version!r}.")
    number, newest = int(str(version)), len(migrations) + 1
    if number > newest:
        raise ValueError(
            f"{source} has format version {number}, but this filterfm_jax reads up to version "
            f"{newest}; upgrade it."
        )
    for migrate in migrations[number - 1 :]:
        record = migrate(record)
    return record
